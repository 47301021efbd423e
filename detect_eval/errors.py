"""The one error type for bad input."""


class InputError(ValueError):
    """A file, array or option cannot be used. The message names the file, the record, the cause and the fix."""
