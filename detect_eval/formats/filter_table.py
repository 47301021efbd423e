"""Moved to registry.py."""

from detect_eval.formats.registry import filtered_files

__all__ = ["filtered_files"]
