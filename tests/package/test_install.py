"""Installs a copy of the checkout by the manual's own commands, and uses the result from outside."""

import csv
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from kilnrt_support import DEMO, EXPECTED, IMAGES, ROOT, run, snippets

pytestmark = pytest.mark.release
PIP_INSTALL, MAKE_WHEEL, CMAKE_INSTALL = snippets("docs/install.md", "sh")
CLEAN = {"PYTHONPATH": "", "KILN_LIBRARY_PATH": "", "KILN_HDF5_HELPER": ""}
USE_PACKAGE = f"""
import kilnrt, numpy, pickle
engine = pickle.loads(pickle.dumps(kilnrt.build("{DEMO}/fashion.h5", preprocess="tf", device="cpu")))
want = next(iter(numpy.load("{DEMO}/expected.npz").values()))
assert numpy.allclose(engine.predict_images({list(map(str, IMAGES))}), want, atol=1e-5)
assert kilnrt.verify(engine)["passed"] and kilnrt.inspect(engine)["layers"] and kilnrt.bench(engine, seconds=0.01)
print(open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with the checkout's files, committed, in `source`."""
    folder = tmp_path_factory.mktemp("install")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "source" / name)
    run(
        "sh",
        "-ec",
        "git init -q; git add -A; git -c user.name=test -c user.email= commit -qm copy",
        cwd=folder / "source",
    )
    return folder


def environment(folder):
    """Makes a virtual environment, and gives the variables that activate it."""
    run(sys.executable, "-m", "venv", folder)
    return {**CLEAN, "PATH": f"{folder}/bin:{os.environ['PATH']}"}


def check_python_package(work, env):
    """Gives the files that Python had loaded."""
    printed = run(
        "kiln", "run", DEMO / "fashion.h5", IMAGES[0], "--preprocess", "tf", "--labels", DEMO / "labels.txt", env=env
    )
    assert (DEMO / "labels.txt").read_text().splitlines()[EXPECTED[0].argmax()] in printed
    return run("python", "-c", USE_PACKAGE, env=env, cwd=work)


# ---- pip


@pytest.fixture(scope="module")
def wheel(work):
    run("sh", "-ec", MAKE_WHEEL, cwd=work / "source", env=environment(work / "wheel-tools"))
    return next((work / "source/wheelhouse").glob("kilnrt-*-py3-none-manylinux*.whl"))


@pytest.fixture(scope="module")
def with_wheel(work, wheel):
    env = environment(work / "with-wheel")
    run("pip", "install", wheel, env=env)
    return env


def test_a_repaired_wheel_carries_its_libraries(work, wheel, with_wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert "kilnrt/py.typed" in archive.namelist()
    loaded = check_python_package(work, with_wheel)
    loaded += run("ldd", next((work / "with-wheel").rglob("kiln-hdf5")))
    for library in ("hdf5", "json-c", "yaml", "zip", "snappy", "jpeg", "png"):
        paths = re.findall(rf"/\S*/lib{library}[^/\s]*\.so", loaded)
        assert paths
        assert all("kilnrt.libs" in path for path in paths)


def test_pip_installs_from_git(work):
    env = environment(work / "from-git")
    run("sh", "-ec", PIP_INSTALL.replace(" .", f" git+file://{work}/source"), cwd=work, env=env)
    check_python_package(work, env)


def test_a_missing_library_gives_the_apt_line(work):
    env = {**environment(work / "lacking"), "PKG_CONFIG_LIBDIR": str(work)}
    assert "sudo apt install libjson-c-dev" in " ".join(
        run("sh", "-ec", PIP_INSTALL, cwd=work / "source", env=env, status=1).split()
    )


def test_scoring_on_a_local_ray(work, with_wheel):
    run("pip", "install", "ray[data]==2.61.0", "pillow", env=with_wheel)
    run(
        "kiln",
        "build",
        DEMO / "fashion.h5",
        "--preprocess",
        "tf",
        "--labels",
        DEMO / "labels.txt",
        "-o",
        work / "ray.plan",
        env=with_wheel,
    )
    # These keep Ray to this machine. Without a cluster's file at home it asks the clouds' metadata services where it
    # is, even with its usage reports off; check that again when moving to another version.
    (work / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    local = {"HOME": str(work), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    start = "import ray, runpy, sys; ray.init('local', num_cpus=4, include_dashboard=False)"
    script = f"{start}; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    words = [ROOT / "examples/score_with_ray.py", work / "ray.plan", DEMO / "images", work / "scores", 2]
    run("python", "-c", script, *words, env={**with_wheel, **local}, cwd=work, timeout=600)
    rows = [row for file in (work / "scores").iterdir() for row in csv.DictReader(file.read_text().splitlines())]
    scores = {Path(row["path"]).name: float(row["score"]) for row in rows}
    assert np.allclose([scores[image.name] for image in IMAGES], EXPECTED.max(1), atol=1e-5)


# ---- CMake


@pytest.fixture(scope="module")
def prefix(work):
    """Installed in one place, and then moved."""
    run("sh", "-ec", CMAKE_INSTALL.replace("$HOME", str(work / "home")), cwd=work / "source")
    shutil.rmtree(work / "source/build")
    folder = (work / "home/.local").rename(work / "moved")
    run(folder / "bin/kiln", "build", DEMO / "fashion.h5", "--device", "cpu", "-o", work / "demo.plan", env=CLEAN)
    return folder


def library_folder(prefix):
    return next(prefix.rglob("libkiln.so.0")).parent


def python_path(prefix):
    return str(next(prefix.rglob("kilnrt")).parent)


def test_the_libraries_export_only_their_api(work, prefix):
    folder = library_folder(prefix)
    for name in ("libkiln", "libkiln-build"):
        assert f"[{name}.so.0]" in run("readelf", "-d", folder / f"{name}.so")
        for listing in (
            run("nm", "-Dg", "--defined-only", folder / f"{name}.so"),
            run("nm", "-g", "--defined-only", folder / f"{name}.a"),
        ):
            symbols = re.findall(r"^\w+ \w (\S+)$", listing, re.MULTILINE)
            assert len(symbols) > 10
            assert [symbol for symbol in symbols if not symbol.startswith("kiln_")] == []
    run("strip", "-o", work / "stripped.so", folder / "libkiln.so")
    assert (work / "stripped.so").stat().st_size < 3_000_000


def test_each_header_compiles_alone_as_c_and_cpp(prefix):
    headers = list((prefix / "include").rglob("*.h"))
    assert len(headers) > 2
    for header in headers:
        for compiler, language, standard in (("cc", "c", "c99"), ("c++", "c++", "c++11")):
            flags = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-std={standard}", "-x", language]
            run(compiler, *flags, "-I", prefix / "include", header)


@pytest.mark.parametrize(("compiler", "source"), [("cc", "app.c"), ("c++", "app.cpp")])
def test_programs_build_against_it(kiln, work, prefix, compiler, source):
    folder, libraries = kiln.folder, library_folder(prefix)
    shutil.copy(Path(__file__).with_name("app.c"), folder / source)
    lines = [
        "cmake_minimum_required(VERSION 3.10)",
        "project(app)",
        f"add_executable(app {source})",
        *snippets("docs/install.md", "cmake"),
    ]
    for target in ("kiln-static", "build", "build-static"):
        lines += [
            f"add_executable({target}-app {source})",
            f"target_link_libraries({target}-app PRIVATE kiln::{target})",
        ]
        lines += [f"target_compile_definitions({target}-app PRIVATE BUILDS)"] if "build" in target else []
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    run("sh", "-ec", f"cmake -DCMAKE_PREFIX_PATH={prefix} . && make", cwd=folder)
    for program, flags in (
        ("pkg-app", "$(pkg-config --cflags --libs kiln)"),
        ("pkg-static-app", "$(pkg-config --cflags --libs --static kiln | sed s/-lkiln/-l:libkiln.a/)"),
        ("pkg-build-app", "-DBUILDS $(pkg-config --cflags --libs kiln-build)"),
    ):
        run(
            "sh",
            "-ec",
            f"{compiler} {source} -o {program} {flags} -Wl,-rpath,{libraries}",
            cwd=folder,
            env={"PKG_CONFIG_PATH": f"{libraries}/pkgconfig"},
        )
    want = next(iter(kiln.predict(DEMO / "fashion.h5", np.zeros((1, 28, 28, 1), np.float32)).values()))[0]
    programs = list(folder.glob("*app"))
    assert len(programs) == 7
    for program in programs:
        assert ("libkiln" in run("readelf", "-d", program)) == ("static" not in program.name)
        env = {"KILN_HDF5_HELPER": str(libraries / "kiln/kiln-hdf5") if "static" in program.name else ""}
        printed = run(program, DEMO / "fashion.h5" if "build" in program.name else work / "demo.plan", env=env)
        kiln.assert_close(np.float32(printed.split()), want)


def test_the_installed_package_runs_on_python_3_6(work, prefix):
    pythons = [shutil.which("python3.6"), *Path.home().glob(".pyenv/versions/3.6*/bin/python")]
    python = next(
        (path for path in pythons if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0), None
    )
    if not python:
        pytest.skip("there is no Python 3.6")
    run(python, "-m", "venv", work / "old")
    run(work / "old/bin/pip", "install", "--only-binary", ":all:", "numpy")
    run(work / "old/bin/python", "-c", USE_PACKAGE, env={**CLEAN, "PYTHONPATH": python_path(prefix)}, cwd=work)


def test_a_runtime_only_build_needs_no_other_library(work, prefix):
    build, runtime = work / "runtime-build", work / "runtime"
    flags = ["-DKILN_BUILDER=OFF", f"-DCMAKE_INSTALL_PREFIX={runtime}"]
    run("cmake", "-S", work / "source", "-B", build, *flags, env={"PKG_CONFIG_LIBDIR": str(work)})
    run("cmake", "--build", build, "--parallel", os.cpu_count(), "--target", "install")
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", library_folder(runtime) / "libkiln.so"))
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    script = f"import kilnrt, numpy; engine = kilnrt.load('{work}/demo.plan')\n"
    script += "print(engine.predict(numpy.zeros((2, 28, 28, 1))).shape); kilnrt.build('')"
    printed = run(sys.executable, "-c", script, env={**CLEAN, "PYTHONPATH": python_path(runtime)}, status=1)
    assert "(2, 10)" in printed
    assert "runtime-only" in printed
