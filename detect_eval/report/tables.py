"""The tables of the output folder."""

from detect_eval.result import Result


def table_files(result: Result) -> dict[str, bytes]:
    return {}
