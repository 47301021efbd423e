"""Public detector output that is not in the repository. Tests that need it skip where it is absent."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
REAL = Path(os.environ.get("DETECT_EVAL_REAL_DATA", ROOT.parent / "shared" / "real"))
needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason="set DETECT_EVAL_REAL_DATA to the public data sets")
