"""Runs the manual's shell and C examples as they are written, with the demo's files under the names that they use.

test_install.py runs those of install.md, and test_kilnrt_keras.py those of python.md.
"""

import os
import re
import shutil
import sys

import pytest
from kilnrt_support import BUILD, DEMO, ENVIRONMENT, ROOT, run, snippets

pytestmark = pytest.mark.release
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted((ROOT / "docs").glob("*.md")) if page.stem != "install")]
STAND_INS = {"demo": DEMO, "build": BUILD, "bench": ROOT / "bench", "labels.txt": DEMO / "labels.txt"}
STAND_INS |= {"unet.h5": ROOT / "tests/cli/fixtures/identity.h5", "photos": DEMO / "images"}
MODEL_NAMES = ("model.h5", "emotion.hdf5")
CAMERA, TEST_PATTERN = "-f v4l2 -i /dev/video0", "-f lavfi -i testsrc=duration=0.2"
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
    """Each block, but for the Makefile's targets, which are CI's own steps and would start the tests anew."""
    for page in PAGES:
        for number, block in enumerate(snippets(page, "sh"), 1):
            targets = re.findall(r"^make ([\w-]+)", block, re.MULTILINE)
            script = re.sub(r"^make .*", "", block, flags=re.MULTILINE).replace(CAMERA, TEST_PATTERN)
            yield pytest.param(script, targets, id=f"{page} {number}")


@pytest.fixture
def folder(kiln):
    for name, target in {**STAND_INS, **dict.fromkeys(MODEL_NAMES, DEMO / "fashion.h5")}.items():
        (kiln.folder / name).symlink_to(target)
    kiln("build", "model.h5", "--preprocess", "unit", "--tune", "none", "-o", "dronet.plan")
    kiln("build", "unet.h5", "--shape", "NxHxWx3", "-o", "unet.plan")
    return kiln.folder


@pytest.mark.parametrize(("script", "targets"), list(commands()))
def test_shell(folder, script, targets):
    for target in targets:
        assert f"step make {target}" in (ROOT / ".ci/run").read_text()
    if "ffmpeg" in script:
        if not shutil.which("ffmpeg"):
            pytest.skip("ffmpeg is not installed")
        run("ffmpeg", "-f", "lavfi", "-i", "testsrc=duration=0.2", "clip.mp4", cwd=folder, input="")
    env = {
        "PATH": f"{BUILD}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    print(run("bash", "-e", "-o", "pipefail", "-c", script, cwd=folder, env=env, input=""))


@pytest.mark.parametrize("source", [pytest.param(block, id=page) for page in PAGES for block in snippets(page, "c")])
def test_c(folder, source):
    (folder / "example.c").write_text(source if "main(" in source else PROGRAM % source)
    libraries = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lkiln-build", "-lkiln"]
    run("cc", "-Wall", "-Werror", "-I", ROOT / "include", "example.c", "-o", "example", *libraries, cwd=folder)
    run(folder / "example", cwd=folder)


def test_python_with_dynamic_shapes(folder):
    for source in snippets("docs/dynamic-shapes.md", "python"):
        run(sys.executable, "-c", source, cwd=folder, env=ENVIRONMENT)
