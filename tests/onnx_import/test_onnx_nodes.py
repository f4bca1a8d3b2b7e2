"""The node tests of the `onnx` package: nearly all pass, the others are refused by name, and none is wrong."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from kilnrt_support import BUILD, ENVIRONMENT, import_kilnrt

pytestmark = pytest.mark.frameworks
import_kilnrt()

PACKAGES = BUILD / "packages/onnx-nodes"
REFUSED_OPS = "AveragePool BitCast DequantizePacked Det Dropout ImageDecoder MaxUnpool Pack TfIdfVectorizer Unpack"


def test_node_tests():
    if not PACKAGES.exists():
        pytest.skip(f"needs tools/requirements/onnx-nodes.txt in {PACKAGES}, as `make test-frameworks` installs it")
    environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": f"{PACKAGES}:{ENVIRONMENT['PYTHONPATH']}"}
    command = [sys.executable, Path(__file__).with_name("node_tests.py")]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    results = [json.loads(line) for line in output.splitlines()]
    assert [result for result in results if result["outcome"] in ("wrong", "failed")] == []
    for result in results:
        if result["outcome"] == "refused":
            assert any(f"({op})" in result["detail"] for op in REFUSED_OPS.split()), result
    assert Counter(result["outcome"] for result in results) == {"passed": 1881, "corrected": 14, "refused": 47}
