"""The README's and the manual's snippets run, and the reference matches the code."""

import ast
import dataclasses
import functools
import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import evojax_core as evo
from evojax_core.cli.experiment_file import read_experiment

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs" / "reference.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs" / "build_reference.py"))["page"]()


def entry(reference, name):
    return reference.split(f"\n### {name}\n")[1].split("\n### ")[0]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != REFERENCE and code_blocks(page, "python")],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("optimised")
def test_python_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(code_blocks(page, "python"))
    exec(compile(source, page.name, "exec"), {"__name__": "snippet"})
    plt.close("all")


def test_the_experiment_file(tmp_path):
    (tmp_path / "my_module.py").write_text("def scipy_de(fn, space, budget, seed, popsize): ...")
    (text,) = code_blocks(ROOT / "docs" / "sweeps.md", "toml")
    (tmp_path / "study.toml").write_text(text)
    experiment = read_experiment(tmp_path / "study.toml")
    assert len(experiment["algorithms"]["Plain GA"]) == 4
    assert len(experiment["algorithms"]["scipy_de"]) == 2
    assert len(experiment["problems"]) == 11


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"(?<!\\)\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_reference_is_up_to_date(reference):
    is_up_to_date = REFERENCE.read_text("utf-8") == reference
    assert is_up_to_date, "Run docs/build_reference.py."


@pytest.mark.parametrize("cls", [evo.State, evo.Population, evo.Result])
def test_the_reference_lists_every_field(reference, cls):
    text = entry(reference, f"evo.{cls.__name__}")
    names = [field.name for field in dataclasses.fields(cls)]
    names += [
        name
        for name, member in vars(cls).items()
        if isinstance(member, property | functools.cached_property)
    ]
    assert [name for name in names if name[0] != "_" and f"`{name}`" not in text] == []


def test_the_reference_shows_defaults_and_inherited_hooks(reference):
    assert f"population_size: int = {evo.GA().population_size}" in entry(reference, "evo.GA")
    assert "#### Mutation.fitted" in entry(reference, "evo.mutation.Mutation")
    assert "choose(key" in entry(reference, "evo.selection.Selection")


def test_the_manual_lists_every_hook_of_an_algorithm():
    manual = (ROOT / "docs" / "extending.md").read_text("utf-8")
    hooks = [name for name in vars(evo.Algorithm) if name[0] != "_"]
    assert [name for name in hooks if f"`{name}" not in manual] == []


def resolve(node):
    """The object that an expression such as `evo.mutation.Gaussian` names, or else None."""
    if isinstance(node, ast.Attribute):
        owner = resolve(node.value)
        return None if owner is None else getattr(owner, node.attr)
    return evo if isinstance(node, ast.Name) and node.id == "evo" else None


def check_example(source):
    """Raise an error for bad syntax, an unknown `evo.` name, or an argument that is not taken."""
    for node in ast.walk(ast.parse(source)):
        resolve(node)
        if isinstance(node, ast.Call) and (function := resolve(node.func)):
            args = node.args
            if function is evo.grid:
                function = resolve(args[0])
                args = args[1:]
            if function is not None:
                keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
                inspect.signature(function).bind_partial(*args, **keywords)


def test_docstring_examples_use_real_names_and_arguments(reference):
    # They are not run, since most would compile a search of their own.
    examples = re.findall(r"\*\*Examples?\*\*\n\n```python\n(.*?)```", reference, re.DOTALL)
    assert examples
    errors = {}
    for source in examples:
        try:
            check_example(source)
        except (AttributeError, SyntaxError, TypeError) as error:
            errors[source] = error
    assert not errors


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("evo.run(", SyntaxError),
        ("evo.mutation.Gauss()", AttributeError),
        ("evo.run(evo.GA(pop_size=10))", TypeError),
        ("evo.grid(evo.DE, f=[0.5])", TypeError),
    ],
)
def test_a_wrong_example_is_caught(source, error):
    with pytest.raises(error):
        check_example(source)
