"""The README and the pages agree with each other and with the product."""

import ast
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import tenure
from tenure.cli import COMMANDS, build_parser

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\S*)[^\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)
# At the start of a line, a pipe's stage or a substitution, after any prompt or variables.
COMMAND = re.compile(r"(?:^|\| |\()(?:\$ )?(?:\w+=(?:\$\(.*?\)|\S+) )*tenure ((?:(?! \|)[^)\n])*)")
PARSER = build_parser(list(COMMANDS))


def blocks(language):
    for page in PAGES:
        for kind, text in FENCE.findall(page.read_text()):
            if kind == language:
                yield page.name, text


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def command_lines():
    for page, text in blocks("sh"):
        for line in text.replace("\\\n", "").splitlines():
            for command in COMMAND.findall(line.partition(" #")[0].strip(" &")):
                yield pytest.param(command, id=f"{page}: {command}")


def filled_in(synopsis):
    """Take every optional part of a synopsis, and the first of each choice."""
    line = re.sub(r"\[options\]|\|\w+", "", synopsis).replace("[", "").replace("]", "")
    return re.sub(r"\b(NS|NAME)\b", "billing", line).replace("LIST", "catalog")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("command", list(command_lines()))
def test_a_printed_command_parses(command):
    assert callable(PARSER.parse_args(shlex.split(filled_in(command))).execute)


def test_the_changelog_opens_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == version


def test_python_blocks_compile():
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compiled = [compile(text, page, "exec", flags) for page, text in blocks("python")]
    assert compiled


def test_every_class_says_what_it_is():
    silent = [
        f"{path.relative_to(ROOT)}: {node.name}"
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert silent == []


def test_the_reference_names_every_command_and_public_name():
    page = (ROOT / "docs" / "reference.md").read_text()
    names = [f"[`tenure {name}" for name in COMMANDS] + [f"`tenure.{n}`" for n in tenure.__all__]
    assert [name for name in names if name not in page] == []
    api = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in tenure.__all__ if f":: tenure.{name}" not in api] == []


@pytest.mark.parametrize(
    "command",
    [
        "leaders",
        "history",
        "doctor",
        "orphans",
        "namespace explain billing",
        "catalog marketplace",
        "catalog describe instance orders",
        "sandbox status",
    ],
)
def test_output_styles_mean_the_same_on_every_command(command):
    def style(*flags):
        return PARSER.parse_args([*command.split(), *flags]).output

    assert style() == style("-o", "text") == style("-o", "table")
    assert (style("-o", "json"), style("-o", "yaml")) == ("json", "yaml")


def test_the_tutorial_prints_the_examples_that_are_tested():
    *operator, tests = (text for page, text in blocks("python") if page == "tutorial.md")
    for name, printed in [("database_operator", operator), ("test_database_operator", [tests])]:
        assert (ROOT / "examples" / f"{name}.py").read_text().endswith("\n\n".join(printed))


def test_the_list_of_slow_tests_names_tests_that_exist():
    lines = (ROOT / "tests" / "full.txt").read_text().splitlines()
    named = [line.partition("[")[0].partition("::") for line in lines if line[:1].isalpha()]
    assert [n for file, _, n in named if n not in (ROOT / "tests" / file).read_text()] == []
