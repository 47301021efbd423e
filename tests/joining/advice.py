"""Read the codes and options of notes and errors, and follow their advice."""

import pytest

import detect_eval as de


def _notes(data):
    return data.diagnostics if hasattr(data, "diagnostics") else data.notes


def warnings(data):
    """The codes of the warnings of a joined data set or a result."""
    return [note.code for note in _notes(data) if note.level == "warning"]


def note(data, code):
    [found] = [each for each in _notes(data) if each.code == code]
    return found


def advice(message, count=1):
    """The first options that a note or an error suggests, as keywords."""
    return {option.name: option.value for option in message.options[:count]}


def refusal(code, function, *arguments, **options):
    """The error that the call raises, which must have this code."""
    with pytest.raises(de.InputError) as raised:
        function(*arguments, **options)
    assert raised.value.code == code, raised.value.with_flags
    return raised.value
