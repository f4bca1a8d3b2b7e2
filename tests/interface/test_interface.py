"""Holds the C ABI, the flags, the JSON fields and the Python package to baseline.txt, whose lines are kept for good."""

import sys
from pathlib import Path

import interface_facts
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "package"))
from kilnrt_support import import_kilnrt  # noqa: E402

kilnrt = import_kilnrt()
BASELINE = Path(__file__).with_name("baseline.txt").read_text().splitlines()


@pytest.mark.parametrize("kind", ["c", "flag", "json", "python"])
def test_the_interface_is_the_baseline(kiln, kind):
    promised = {line for line in BASELINE if line.startswith(f"{kind} ")}
    found = set(getattr(interface_facts, kind)(kiln, *[kilnrt] * (kind == "python")))
    assert not promised - found, "programs rely on these, so bring them back:\n" + "\n".join(sorted(promised - found))
    assert not found - promised, "if these are for good, add them to baseline.txt:\n" + "\n".join(
        sorted(found - promised)
    )


def test_the_manual_has_every_json_field(kiln):
    manual = (kiln.root / "docs/json.md").read_text()
    keys = {
        key.strip("[]") for line in BASELINE if line.startswith("json ") for key in line.split()[1][:-1].split(".")[1:]
    }
    assert len(keys) > 50
    assert [key for key in keys - {"NAME"} if f"`{key}`" not in manual] == []
