"""Moved to record.py."""

from detect_eval.formats.record import Copies

__all__ = ["Copies"]
