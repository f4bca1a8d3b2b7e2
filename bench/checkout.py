"""The Kiln that is measured: the checkout's `build` folder, or the one that KILN_BUILD names."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("KILN_BUILD", "build")


def kiln(*words: object) -> str:
    """Runs the command quietly, and gives what it printed."""
    command = [str(word) for word in (BUILD / "kiln", *words, "--quiet")]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def import_kilnrt() -> Any:
    """The checkout's Python package over the libraries of that build, and not a copy that may be installed."""
    os.environ["KILN_LIBRARY_PATH"] = str(BUILD)
    sys.path.insert(0, str(ROOT / "python"))
    return importlib.import_module("kilnrt")
