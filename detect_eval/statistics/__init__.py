"""Confidence intervals and resampling: what a sample of images says about new ones."""
