"""The one error type for bad input."""


class InputError(ValueError):
    """A file, array or option cannot be used. The message is one paragraph: the file, the record, the cause, the fix."""
