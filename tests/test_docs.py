"""The manual's examples run, and what it names exists. docs/contributing.md has the conventions."""

import functools
import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import BIN, ON_1_5, ROOT, run

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
TOP_FOLDERS = "benchmarks constraints docs examples fvp harness runtime suites targets tests .ci"
every_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)


def blocks(page, *languages):
    found = FENCED.findall(page.read_text())
    return [
        re.sub(f"(?m)^{indent}", "", text)
        for indent, language, text in found
        if language in languages
    ]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        linked = page.parent / path if path else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    rows = re.findall(r"(?m)^\| \[[^]]+\]\(([^)#]+)\) \|", prose(ROOT / "README.md"))
    assert {ROOT / row for row in rows} >= {*MANUAL[1:], ROOT / "CHANGELOG.md"}


@every_page
def test_repository_paths_exist(page):
    spans = re.findall(r"`([^`]+)`", prose(page)) + blocks(page, "sh")
    words = {word.strip("'\"").partition("::")[0] for span in spans for word in span.split()}
    paths = {word for word in words if "/" in word and word.split("/")[0] in TOP_FOLDERS.split()}
    assert not [path for path in paths if not any(ROOT.glob(path.rstrip("/")))]


@functools.cache
def options_of(*command):
    finished = run(BIN / command[0], *command[1:], "--help", cwd=ROOT)
    assert finished.returncode == 0, finished.stderr
    # Only where an option is defined: in the usage lines, or at the start of its own entry.
    return set(re.findall(r"(?m)(?:\[|^  |, )(--?[a-zA-Z][\w-]*)", finished.stdout))


def shell_commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"(?m)^\$ (.+)$", "".join(blocks(page, "console")))
    commands = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] if words[0] == "./run" else words for words in commands if words]


@every_page
def test_options_exist(page):
    unknown = []
    for words in shell_commands(page):
        if words[0] == "pytest" or words[:2] in (["etconform", "run"], ["etconform", "watch"]):
            known = options_of("pytest")
        elif words[0] == "etconform":
            known = options_of(*words[:2])
        else:
            continue
        used = [word.partition("=")[0] for word in words if re.match(r"--?[a-zA-Z]", word)]
        names = [option if option.startswith("--") else option[:2] for option in used]
        unknown += [f"{name} in {shlex.join(words)}" for name in names if name not in known]
    assert not unknown


def run_python_blocks(page):
    """Run the page's examples in order, saving any that names a file. Return their globals."""
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        code = compile(block, page.name, "exec")
        if block.startswith("# Fragment"):
            continue
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        exec(code, names)
    return names


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("in_empty_folder")
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page):
    import torch

    torch.manual_seed(0)
    names = run_python_blocks(page)
    assert names.get("result", True), names["result"]
    if any(Path().glob("test_*.py")):
        finished = run(BIN / "pytest", "--target", "cpu")
        assert re.search(r"\b\d+ passed", finished.stdout), finished.stdout
        assert finished.returncode == 0, finished.stdout


class Reproducer(NamedTuple):
    call: str
    verdict: str


def reproducers():
    """Return the calls in the tables of defects: by default, only the first under each heading."""
    found = []
    for section in re.split(r"(?m)^## ", prose(ROOT / "docs/defects.md")):
        rows = re.findall(r"(?m)\| `(\w+)` \| `((?:check|on)\(.+)` \|$", section)
        if ("1.5.1" in section.partition("\n")[0]) == ON_1_5:
            chosen = rows if os.environ.get("ETCONFORM_TEST_ALL_DEFECTS") else rows[:1]
            found += [Reproducer(call, verdict) for verdict, call in chosen]
    assert found
    return found


@pytest.mark.parametrize("reproducer", reproducers(), ids=lambda reproducer: reproducer.call)
def test_defects_reproduce(reproducer):
    import torch

    names = run_python_blocks(ROOT / "docs/defects.md")
    torch.manual_seed(0)
    result = eval(reproducer.call, names)
    assert result.verdict == reproducer.verdict, result


def wording(text):
    """Return `text` without its line breaks and figures, which vary with the processor."""
    return re.sub(r"0x[\da-f]+|(?<![\w.])-?\d(?:e-|[\d|]|\.\d)*", "N", " ".join(text.split()))


def test_wording_ignores_only_figures_and_line_breaks():
    assert wording("u85: got -12 in 0|2,\n  5.7e-08") == wording("u85: got 7 in 1, 0.25")
    assert wording("u85: pass") != wording("u55: pass")
    assert wording("To 1 operator") != wording("To 2 operators")


@pytest.mark.long
@pytest.mark.skipif(ON_1_5, reason="The walk shows the output of ExecuTorch 1.6.0")
@pytest.mark.usefixtures("in_empty_folder")
def test_the_walk_prints_what_it_promises():
    page = ROOT / "docs/getting-started.md"
    for block in blocks(page, "python"):
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
    steps = re.split(r"(?m)^\$ ", "".join(blocks(page, "console")))[1:]
    assert steps
    for step in steps:
        command, _, promised = step.partition("\n")
        program, *arguments = shlex.split(command.removeprefix("./run "))
        finished = run(BIN / program, *arguments)
        assert wording(finished.stdout) == wording(promised), finished.stdout + finished.stderr
