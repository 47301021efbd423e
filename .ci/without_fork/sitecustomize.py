"""On PYTHONPATH, this makes Python and its subprocesses run without fork."""

import os

del os.fork
