"""Runs the program on truncated and byte-flipped copies of a file.

    @counts
    def test_damaged_arrays(kiln, count):
        assert_survives_damage(kiln, "input.npy", ["run", "model.h5", "input.npy"], count)

Damage number N of a file is always the same, so `damaged(content, N)` brings a failure back.
"""

import random
import subprocess

import pytest

counts = pytest.mark.parametrize("count", [6, pytest.param(500, marks=pytest.mark.release)])


def damaged(content, seed):
    """A copy that differs from `content`: cut short for every third seed, else with one to four bytes changed."""
    chance = random.Random(seed)

    def place():
        # Formats keep their structure at the two ends, and most of what lies between is plain numbers.
        near = chance.randrange(min(len(content), chance.choice((64, 1024, 8192))))
        return chance.choice((near, len(content) - 1 - near, chance.randrange(len(content))))

    if seed % 3 == 0:
        return content[: place()]
    copy = bytearray(content)
    for offset in sorted({place() for _ in range(chance.randint(1, 4))}):
        values = {0, 0x7F, 0x80, 0xFF, copy[offset] ^ 1 << chance.randrange(8), chance.randrange(256)}
        copy[offset] = chance.choice(sorted(values - {copy[offset]}))
    return bytes(copy)


def assert_survives_damage(kiln, file, words, count, refused=False, timeout=60):
    """Runs `kiln WORDS` on `count` damaged versions of `file`, and returns how many of them it refused.

    `file` is a copy in the test's folder, perhaps one of several that make a model, and is put back afterwards. The
    command must pass on it as it is. Damage may go unnoticed, unless `refused`; it may not crash or hang the program.
    """
    file = kiln.folder / file
    assert kiln.folder.resolve() in file.resolve().parents, "copy the file into the test's folder first"
    content = file.read_bytes()
    kiln(*words)
    refusals = 0
    for seed in range(count):
        file.write_bytes(damaged(content, seed))
        try:
            done = kiln(*words, status=(1,) if refused else (0, 1), timeout=timeout, memory=1 << 31)
            assert done.returncode == 0 or "kiln: error: " in done.stderr, "it failed without a message"
        except (AssertionError, subprocess.TimeoutExpired) as failure:
            pytest.fail(f"seed {seed}, left in {file}: {failure}", pytrace=False)
        refusals += done.returncode
    file.write_bytes(content)
    return refusals
