"""report.html: one file that opens offline. Python computes every number; the script only shows them."""

from detect_eval.report.page.document import report_html

__all__ = ["report_html"]
