"""The output folder, and its page: report.html."""
