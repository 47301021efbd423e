"""Areas, and the overlap of pairs of shapes. Nothing here knows about scores or matching."""
