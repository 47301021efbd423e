"""Ground truth and predictions as parallel arrays, with one row per box of the whole data set."""
