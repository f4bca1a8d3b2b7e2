"""Runs the manual's shell and C examples as they are written, with the demo's files under the names that they use.

test_install.py runs those of install.md, and test_kilnrt_keras.py those of python.md.
"""

import os
import re
import shutil

import pytest
from kilnrt_support import BUILD, DEMO, ROOT, run, snippets

pytestmark = pytest.mark.release
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted((ROOT / "docs").glob("*.md")) if page.stem != "install")]
STAND_INS = {"demo": DEMO, "build": BUILD, "labels.txt": DEMO / "labels.txt"}
MODEL_NAMES = ("model.h5", "emotion.hdf5")
NOT_RUN = {
    r"^make\b": "CI runs the Makefile's targets",
    r"^python bench/": "it is a benchmark",
    r"/dev/video": "it needs a camera",
    r"\btrtexec\b": "it needs TensorRT",
}
# For an example that is only a few statements.
PROGRAM = """#include <kiln/kiln.h>
static unsigned char pixels[720][1280][3];
int main(void) {
  kiln_engine *engine;
  kiln_context *context;
  if (kiln_engine_open("dronet.plan", NULL, &engine) || kiln_context_create(engine, &context)) return 1;
%s  return *kiln_error_message() != 0;
}
"""


def commands():
    """Each line, after the lines before it in its block that do run."""
    for page in PAGES:
        for block in snippets(page, "sh"):
            script = ""
            for line in block.replace("\\\n", "").splitlines():
                reason = next((why for pattern, why in NOT_RUN.items() if re.search(pattern, line)), None)
                script += "" if reason else f"{line}\n"
                yield pytest.param(script, id=f"{page} {line[:40]}", marks=[pytest.mark.skip(reason)] if reason else [])


@pytest.fixture
def folder(kiln):
    for name, target in {**STAND_INS, **dict.fromkeys(MODEL_NAMES, DEMO / "fashion.h5")}.items():
        (kiln.folder / name).symlink_to(target)
    kiln("build", "model.h5", "--preprocess", "unit", "--tune", "none", "-o", "dronet.plan")
    return kiln.folder


@pytest.mark.parametrize("script", list(commands()))
def test_shell(folder, script):
    if "ffmpeg" in script:
        if not shutil.which("ffmpeg"):
            pytest.skip("ffmpeg is not installed")
        run("ffmpeg", "-f", "lavfi", "-i", "testsrc=duration=0.2", "clip.mp4", cwd=folder, input="")
    env = {"PATH": f"{BUILD}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(folder / "cache")}
    run("bash", "-e", "-o", "pipefail", "-c", script, cwd=folder, env=env, input="")


@pytest.mark.parametrize("source", [pytest.param(block, id=page) for page in PAGES for block in snippets(page, "c")])
def test_c(folder, source):
    (folder / "example.c").write_text(source if "main(" in source else PROGRAM % source)
    libraries = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lkiln-build", "-lkiln"]
    run("cc", "-Wall", "-Werror", "-I", ROOT / "include", "example.c", "-o", "example", *libraries, cwd=folder)
    run(folder / "example", cwd=folder)
