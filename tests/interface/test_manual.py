"""Keeps the manual's tables true to the code."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_every_limit_is_stated():
    page = (ROOT / "docs/limits.md").read_text()
    limits = re.findall(r"^#define (LIMIT_\w+) (.*?)(?: *//.*)?$", (ROOT / "src/base/limits.h").read_text(), re.M)
    assert len(limits) > 20
    for name, expression in limits:
        value = eval(expression.replace("INT64_C", ""), {})
        unit, shift = ("GiB", 30) if value >> 30 else ("MiB", 20)
        spelled = f"{value >> shift} {unit}" if "_BYTES" in name else f"{value:,}"
        assert re.search(rf"(?<![\d,]){spelled}(?!,?\d)", page), f"{name} is {spelled}"


def test_a_folder_includes_only_those_below_it():
    rows = re.findall(r"^\| `src/(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert sorted(rows) == sorted(folder.name for folder in (ROOT / "src").iterdir())
    for index, folder in enumerate(rows):
        allowed = set(rows[index:]) - ({"import"} if folder == "export" else set())
        for source in (ROOT / "src" / folder).rglob("*.[ch]"):
            assert set(re.findall(r'^#include "(\w+)/', source.read_text(), re.M)) <= allowed, source


def test_a_folder_of_the_cuda_backend_includes_only_those_that_its_row_names():
    backend = ROOT / "src/backends/cuda"
    section = (ROOT / "docs/architecture.md").read_text().split("## The CUDA backend")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", section, re.M)
    allowed = {folder: {folder, "reference", *re.findall(r"`(\w+)/`", others)} for folder, others in rows}
    assert sorted(allowed) == sorted(folder.name for folder in backend.iterdir() if folder.is_dir())
    assert not allowed["runtime"] & {"compile", "tuner"} and not allowed["compile"] & {"driver", "runtime", "tuner"}
    for folder, others in allowed.items():
        for source in (backend / folder).rglob("*.[ch]"):
            assert set(re.findall(r'^#include "backends/(?:cuda/)?(\w+)/', source.read_text(), re.M)) <= others, source


def test_the_cpu_backend_includes_only_downwards():
    order = ["backend.c", "select", "select/tactics", "runtime", "kernels"]
    cpu = ROOT / "src/backends/cpu"

    def rank(path):
        return max(index for index, part in enumerate(order) if path.startswith(part))

    for source in cpu.rglob("*.[ch]"):
        for included in re.findall(r'^#include "backends/cpu/(.*)"', source.read_text(), re.M):
            assert rank(included) >= rank(source.relative_to(cpu).as_posix()), f"{source} includes {included}"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
