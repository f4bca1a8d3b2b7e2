"""Trained models from both of PyTorch's exporters, against ONNX Runtime.

KILN_PYTORCH names a folder that bench/export_pytorch.py has filled. What is missing is made.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from kilnrt_support import BUILD, ROOT, import_kilnrt
from onnx_models import runtime

pytestmark = pytest.mark.release
kilnrt = import_kilnrt()

PACKAGES = BUILD / "packages/pytorch"
NAMES = ["resnet50", "mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "vit", "detr", "distilbert", "whisper_encoder"]


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", NAMES)
def test_it_matches_onnx_runtime(kiln, monkeypatch, name, exporter):
    folder = Path(os.environ.get("KILN_PYTORCH", kiln.folder))
    path = folder / exporter / name / "model.onnx"
    if not path.exists():
        if not PACKAGES.exists():
            pytest.skip(f"needs tools/requirements/pytorch.txt in {PACKAGES}, as `make check-release` installs it")
        command = [sys.executable, ROOT / "bench/export_pytorch.py", folder, exporter, name]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": str(PACKAGES)}, check=True)
    monkeypatch.syspath_prepend(ROOT / "bench")
    from onnx_files import make_feeds

    session, engine = runtime.InferenceSession(path), kilnrt.build(path, device="cpu", tune="none")
    for batch, length in [(1, 40), (2, 23)]:
        feeds = make_feeds(session, batch, length)
        results = engine.predict(feeds)
        for got, want in zip(
            results if isinstance(results, list) else [results], session.run(None, feeds), strict=True
        ):
            kiln.assert_close(got, want, 1e-4)
