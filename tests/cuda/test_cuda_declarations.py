"""Holds Kiln's own declarations of the driver and NVRTC to the CUDA toolkit's headers."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BACKEND = ROOT / "src/backends/cuda"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"

pytestmark = pytest.mark.skipif(
    not all((TOOLKIT / name).exists() for name in ("cuda.h", "nvrtc.h")),
    reason=f"no cuda.h and nvrtc.h in {TOOLKIT}; set CUDA_HOME",
)

# With this macro cuda.h declares every version of a function under its exact name. Two types are passed alike when they
# are the same size and both floats or both not, and so are the things that they point to, unless Kiln's is void.
PRELUDE = """
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <nvrtc.h>
#include <cstddef>
#include <type_traits>
#include "backends/cuda/driver/driver.h"
#include "backends/cuda/compile/nvrtc.h"

template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours>) return true;
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  else return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}
template <class... Ours, class Result, class... Theirs>
constexpr bool same_call(int (*)(Ours...), Result (*)(Theirs...)) {
  return alike<int, Result>() && (alike<Ours, Theirs>() && ...);
}
#define SAME_CALL(member, symbol, need, parameters) \\
  static_assert(same_call((int(*) parameters) nullptr, (decltype(&symbol)) nullptr), #symbol);
#define SAME_PLACE(Ours, ours, Theirs, theirs) \\
  static_assert(sizeof(Ours) == sizeof(Theirs) && offsetof(Ours, ours) == offsetof(Theirs, theirs), #theirs);
"""

LAYOUTS = {
    ("KernelNode", "CUDA_KERNEL_NODE_PARAMS_v1"): {
        "function": "func",
        "grid": "gridDimX",
        "block": "blockDimX",
        "shared_bytes": "sharedMemBytes",
        "parameters": "kernelParams",
        "extra": "extra",
    },
    ("EdgeData", "CUgraphEdgeData"): {name: name for name in ("from_port", "to_port", "type", "reserved")},
}


def complaints(lines):
    """What the C++ compiler says of the lines; empty when they hold."""
    folders = [f"-I{folder}" for folder in (TOOLKIT, ROOT / "src", ROOT / "include")]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-", *folders]
    done = subprocess.run(command, input=PRELUDE + "\n".join(lines), capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def toolkit_name(name):
    name = re.sub("^COMPILER_", "NVRTC_", name)
    name = re.sub("^DRIVER_(?=SUCCESS|ERROR)", "CUDA_", name)
    return re.sub("^DRIVER_", "CU_", name)


def test_numbers_layouts_and_signatures():
    text = (BACKEND / "driver/driver.h").read_text() + (BACKEND / "compile/nvrtc.h").read_text()
    names = re.findall(r"\b((?:DRIVER|COMPILER)_\w+) = \d", text)
    assert len(names) > 30
    lines = [f'static_assert((int){name} == (int){toolkit_name(name)}, "{name}");' for name in names]
    for (ours, theirs), members in LAYOUTS.items():
        lines += [f"SAME_PLACE({ours}, {own}, {theirs}, {other})" for own, other in members.items()]
    lines += ["DRIVER_FUNCTIONS(SAME_CALL)", "NVRTC_FUNCTIONS(SAME_CALL)", "static_assert(sizeof(CUtensorMap) == 128);"]
    assert complaints(lines) == ""


def test_a_wrong_signature_would_be_noticed():
    assert "cuMemAlloc_v2" in complaints(["SAME_CALL(allocate, cuMemAlloc_v2, REQUIRED, (unsigned *, size_t))"])
