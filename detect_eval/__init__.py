"""Evaluate object detectors."""
