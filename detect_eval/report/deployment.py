"""The deployment's part of the summary and of the output folder."""

from detect_eval.result import Result


def summary_lines(result: Result) -> list[str]:
    """Indented lines that follow the threshold's headline."""
    return []


def deployment_files(result: Result) -> dict[str, bytes]:
    return {}
