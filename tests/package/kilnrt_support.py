"""Imports kilnrt from the checkout, over the libraries of the build folder."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("KILN_BUILD", "build")
DEMO = ROOT / "demo"
IMAGES = sorted((DEMO / "images").glob("*.png"))
EXPECTED = next(iter(np.load(DEMO / "expected.npz").values()))
ENVIRONMENT = {"KILN_LIBRARY_PATH": str(BUILD), "PYTHONPATH": str(ROOT / "python")}


def import_kilnrt():
    cache = BUILD / "CMakeCache.txt"
    if cache.exists() and re.search(r"^KILN_SANITIZE:STRING=.", cache.read_text(), re.MULTILINE):
        pytest.skip("Python cannot load a library that was built with sanitizers", allow_module_level=True)
    os.environ["KILN_LIBRARY_PATH"] = str(BUILD)
    sys.path.insert(0, str(ROOT / "python"))
    return importlib.import_module("kilnrt")


def pictures():
    from PIL import Image

    return np.stack([np.asarray(Image.open(path)) for path in IMAGES])


def samples():
    """The demo's images as its model takes them."""
    return pictures()[..., None].astype(np.float32) / 127.5 - 1


def run(*words, status=0, env=None, **options):
    """Gives what the command printed, on both streams."""
    done = subprocess.run(
        list(map(str, words)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stdout[-4000:]
    return done.stdout


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
