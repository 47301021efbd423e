"""`python -m detect_eval`."""

from detect_eval.cli import command

if __name__ == "__main__":
    command()
