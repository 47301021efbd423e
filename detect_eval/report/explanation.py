"""The explanation's part of the summary and of the output folder."""

from detect_eval.result import Result


def summary_lines(result: Result) -> list[str]:
    return []


def explanation_files(result: Result) -> dict[str, bytes]:
    return {}
