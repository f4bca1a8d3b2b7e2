"""Builds and runs Kiln as other machines would: on aarch64, with a Jetson Nano's old tools, and on a bare Debian."""

import os
import platform
import shutil
import subprocess

import numpy as np
import pytest

pytestmark = pytest.mark.release

LIBRARIES = "libhdf5-dev libjson-c-dev libyaml-dev libzip-dev libsnappy-dev libjpeg-dev libpng-dev libxxhash-dev"
JOBS = f"-j{os.cpu_count()}"


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def need(*programs, debian=False):
    if platform.machine() != "x86_64" or (debian and platform.freedesktop_os_release()["ID"] != "debian"):
        pytest.skip("needs x86-64" + " Debian" * debian)
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def check_demo(kiln, env=None):
    """The demo in each precision, against Keras. Gives the device's description."""
    demo = kiln.root / "demo"
    (want,) = np.load(demo / "expected.npz").values()
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 2e-2), ("int8", 0.1)):
        flags = ["--preprocess=tf", "--device=cpu", f"--precision={precision}", "--calibrate", demo / "images"]
        kiln("build", demo / "fashion.h5", *flags, "--batch=1,64", "-o", "demo.plan", env=env, timeout=900)
        kiln("run", "demo.plan", demo / "images", "--save=got.npz", env=env)
        kiln.assert_close(*np.load(kiln.folder / "got.npz").values(), want, tolerance)
    return kiln.json("bench", "demo.plan", "--batch=1", "--seconds=0.1", "--json", env=env)[0]["description"]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def unpack_arm_libraries(folder):
    """Debian's arm64 packages, without touching this machine's own."""
    root, archives = folder / "root", folder / "archives"
    if not root.exists():
        for name in ("lists/partial", "archives/partial"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", "-oDebug::NoLocking=1"]
        apt += ["-oDir::State::status=/dev/null", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", *LIBRARIES.split())
        for package in archives.glob("*.deb"):
            run("dpkg-deb", "-x", package, folder / "unpacking")
        for link in (folder / "unpacking").rglob("*.so*"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(f"{root}{target}")
        (folder / "unpacking").rename(root)
    return root


def test_the_demo_runs_on_aarch64_under_qemu(kiln):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64", debian=True)
    root, build = unpack_arm_libraries(kiln.build / "arm64-packages"), kiln.build / "aarch64"
    folders = f"{root}/usr/lib/aarch64-linux-gnu:{root}/lib/aarch64-linux-gnu"
    settings = {
        "SYSTEM_NAME": "Linux",
        "SYSTEM_PROCESSOR": "aarch64",
        "C_COMPILER": "aarch64-linux-gnu-gcc",
        "SYSROOT": root,
        "EXE_LINKER_FLAGS": f"-Wl,-rpath-link,{folders}",
    }
    search = {"PKG_CONFIG_SYSROOT_DIR": str(root), "PKG_CONFIG_LIBDIR": f"{root}/usr/lib/aarch64-linux-gnu/pkgconfig"}
    flags = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", kiln.root, "-B", build, "-GNinja", "-DKILN_WERROR=ON", *flags, env={**os.environ, **search})
    run("cmake", "--build", build, "--target", "kiln-cli")

    qemu = f"exec qemu-aarch64 -cpu cortex-a57 -L '{root}' '{build}'"
    kiln.program = script(kiln.folder / "kiln", f'{qemu}/kiln "$@"')
    helper = script(kiln.folder / "kiln-hdf5", f'{qemu}/kiln-hdf5 "$@"')
    assert check_demo(kiln, {"KILN_HDF5_HELPER": str(helper)}) == "CPU (neon)"


def test_gcc_7_and_cmake_3_10_build_it(kiln):
    need("micromamba", "make")
    tools, build = kiln.build / "old-tools", kiln.build / "old"
    for name, package in (("gcc", "gcc_impl_linux-64=7.5"), ("cmake", "cmake=3.10.2")):  # gcc links what lies beside it
        if not (tools / name).exists():
            run("micromamba", "create", "-yq", "-p", tools / name, "-c", "conda-forge", package)
    gcc, cmake = next(tools.glob("gcc/bin/*-linux-gnu-gcc")), tools / "cmake/bin/cmake"
    assert run(gcc, "-dumpfullversion") == "7.5.0\n" and "3.10.2" in run(cmake, "--version")

    # That compiler's own C library and linker are too old for this machine's libraries.
    build.mkdir(exist_ok=True)
    host = "--sysroot=/ -B/usr/bin -B/usr/lib/x86_64-linux-gnu -idirafter /usr/include/x86_64-linux-gnu"
    compiler = script(build / "cc", f'exec "{gcc}" {host} -fno-use-linker-plugin -static-libgcc "$@"')
    run(cmake, f"-DCMAKE_C_COMPILER={compiler}", kiln.root, cwd=build)
    run("make", JOBS, "kiln-cli", cwd=build)
    kiln.program = build / "kiln"
    assert "GCC: (crosstool-NG" in run("readelf", "-p", ".comment", build / "libkiln.so")
    check_demo(kiln)


def test_a_fresh_debian_needs_only_git_and_make(kiln):
    need("debootstrap", "unshare", debian=True)
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    root, suite = kiln.folder / "debian", platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirror = run("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {suite}").split()[0]
    run("debootstrap", "--variant=minbase", "--include=git,make", suite, root, mirror)
    run("git", "clone", "-q", "--no-hardlinks", kiln.root, root / "kiln")
    # It reaches the package mirrors as this machine does.
    shutil.copy("/etc/hosts", root / "etc/hosts")
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "host-certificates.crt")
    env = {name: value for name, value in os.environ.items() if name.lower().endswith(("_proxy", "pip_index_url"))}
    env |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "PIP_CERT": "/host-certificates.crt"}
    enter = f'mount --rbind /dev "{root}/dev" && exec chroot "{root}" make -C /kiln "$0"'
    inside = ["unshare", "--mount", "--pid", "--fork", f"--mount-proc={root}/proc", "sh", "-c", enter]
    assert not (root / "usr/bin/gcc").exists()
    printed = run(*inside, "demo", env=env)
    assert "Installing the missing packages" in printed and "compute ms" in printed
    assert "100% tests passed" in run(*inside, "test", env=env)
    shutil.rmtree(root)
