"""Why the errors happen."""
