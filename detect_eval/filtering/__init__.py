"""Copy a predictions file or folder without the predictions that its thresholds drop."""
