"""`python -m detect_eval`."""

from detect_eval.cli import main

if __name__ == "__main__":
    main()
