"""Explain a detector's errors: which boxes they are, of what type, and where they are frequent."""
