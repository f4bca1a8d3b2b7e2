"""Each family of ops against ONNX Runtime, with free sizes at two values of each, and with those sizes fixed."""

import numpy as np
import pytest
from kilnrt_support import import_kilnrt
from onnx_models import SIZES, run_in_onnx_runtime
from onnx_op_cases import FAMILIES, quantised

pytestmark = pytest.mark.frameworks
kilnrt = import_kilnrt()

CASES = [
    pytest.param(family, case, id=f"{family.__name__}-{index}")
    for family in FAMILIES
    for index, case in enumerate(family())
]


def assert_same(results, wanted, steps):
    results = results if isinstance(results, list) else [results]
    assert [got.shape for got in results] == [want.shape for want in wanted]
    for got, want in zip(results, wanted):
        assert (got.dtype.kind == "f") == (want.dtype.kind == "f")
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5)
        else:
            assert np.abs(got.astype(np.int64) - want).max(initial=0) <= steps
            assert not got.size or np.mean(got != want) < 0.1


@pytest.mark.parametrize(("family", "case"), CASES)
def test_it_matches_onnx_runtime(family, case, tmp_path):
    path, options = case.save(tmp_path / "model.onnx"), {"device": "cpu", "tune": "none", "threads": 1}
    free = kilnrt.build(path, **options)
    for seed, sizes in enumerate(SIZES):
        feeds = case.feeds(sizes, seed)
        wanted, steps = run_in_onnx_runtime(path, feeds), family is quantised
        assert_same(free.predict(feeds), wanted, steps)
        if all(feed.size for feed in feeds.values()):
            fixed = kilnrt.build(path, shape={name: feed.shape or "scalar" for name, feed in feeds.items()}, **options)
            assert_same(fixed.predict(feeds), wanted, steps)
