"""What every test of the command line shares: the `kiln` fixture and the marks."""

import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("KILN_BUILD", "build")
CACHE = BUILD / "CMakeCache.txt"
SANITIZED = CACHE.exists() and "KILN_SANITIZE:STRING=\n" not in CACHE.read_text()
SANITIZER_STATUS = 97  # sanitizers exit with 1 by default, which would pass for a refusal


def pytest_configure(config):
    config.addinivalue_line("markers", "frameworks: needs TensorFlow, Keras, OpenCV or ONNX; CI runs these once")
    config.addinivalue_line("markers", "release: slow; only `make check-release` runs these")


class Kiln:
    """Runs the built program in a scratch folder."""

    root = ROOT
    build = BUILD
    program = BUILD / "kiln"

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words, status=0, stdin=b"", env=None, timeout=300, memory=None):
        """Runs `kiln WORDS`, checks the exit status, and returns the process with its output as text.

        `status` may be a tuple of those allowed. `memory` caps the address space in bytes, unless a sanitizer needs
        all of it.
        """
        cap = (lambda: resource.setrlimit(resource.RLIMIT_AS, (memory, memory))) if memory and not SANITIZED else None
        sanitizers = dict.fromkeys(("ASAN_OPTIONS", "UBSAN_OPTIONS"), f"exitcode={SANITIZER_STATUS}")
        done = subprocess.run(
            [self.program, *map(str, words)],
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            timeout=timeout,
            preexec_fn=cap,
            env={**sanitizers, **os.environ, "XDG_CACHE_HOME": str(self.folder / "cache"), **(env or {})},
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        allowed = status if isinstance(status, tuple) else (status,)
        assert done.returncode in allowed, f"kiln {' '.join(map(str, words))}: status {done.returncode}\n{done.stderr}"
        return done

    def fails(self, *words, status=1, **options):
        """Returns the message of a command that must fail."""
        return self(*words, status=status, **options).stderr

    def json(self, *words, **options):
        return json.loads(self(*words, **options).stdout)

    def predict(self, model, inputs, *flags, **options):
        """Feeds a dictionary of arrays, or the lone input's array, and returns the outputs by name, in order."""
        feeds = []
        for index, (name, array) in enumerate(inputs.items() if isinstance(inputs, dict) else [(None, inputs)]):
            file = self.folder / f"feed{index}.npy"
            np.save(file, array)
            feeds.append(f"--feed={name}={file}" if name else file)
        self("run", model, *feeds, "--save", "outputs.npz", *flags, **options)
        with np.load(self.folder / "outputs.npz") as outputs:
            return dict(outputs)

    @staticmethod
    def assert_close(got, want, tolerance=1e-4):
        """The same shape, and |got - want| / |want| within the tolerance. NaN fails."""
        got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
        assert got.shape == want.shape
        assert np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-6) <= tolerance


@pytest.fixture
def kiln(tmp_path):
    assert Kiln.program.exists(), f"{Kiln.program} is not built; run `make`"
    return Kiln(tmp_path)
