"""The `kiln` command of a wheel. It lies outside the package so that starting it does not import NumPy."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(os.path.abspath(__file__)), "kilnrt", "bin", "kiln")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["kiln", *sys.argv[1:]])
