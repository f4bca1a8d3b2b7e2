"""Run clang-tidy on every C file that a build folder compiles, several at a time."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folders", type=Path, nargs="*", default=[Path()], help="check only the files in these")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    build = options.build.resolve()
    folders = {folder.resolve() for folder in options.folders}

    compiled = {Path(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text())}
    files = sorted(f for f in compiled if f.suffix == ".c" and folders & {f, *f.parents} and build not in f.parents)

    def tidy(file: Path) -> bool:
        command = ["clang-tidy", "--quiet", f"-p={build}", "--extra-arg=-Wno-unknown-warning-option", str(file)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            print(done.stdout or done.stderr, end="", flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(options.jobs) as pool:
        clean = sum(pool.map(tidy, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if files and clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
