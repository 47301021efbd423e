"""Choose a threshold to deploy, and say how far to trust it."""
