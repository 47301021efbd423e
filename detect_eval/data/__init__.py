"""Boxes as whole-data-set columns."""
