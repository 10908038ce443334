"""Every snippet in the README and the docs runs."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from evojax_core.cli.experiment_file import read_experiment

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "snippet"})
    plt.close("all")


def test_the_experiment_file(tmp_path):
    (text,) = blocks(ROOT / "docs" / "sweeps.md", "toml")
    (tmp_path / "study.toml").write_text(text)
    read = read_experiment(tmp_path / "study.toml")
    assert (len(read["algorithms"]["Plain GA"]), len(read["problems"])) == (4, 11)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_is_built_from_the_docstrings_as_they_stand():
    built = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))
    assert built["PAGE"].read_text("utf-8") == built["page"](), "Run docs/build_reference.py."
