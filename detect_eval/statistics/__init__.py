"""What a sample of images says about new ones."""
