"""Writes a bug report in Markdown."""

import platform
import re

from harness.finding.graph import Graph
from harness.finding.script import Script
from harness.finding.source import DATA_FILE
from harness.finding.symptoms import Symptom
from harness.finding.traits import traits
from harness.result import Result
from harness.target import DeviceKind
from harness.verdicts import Verdict

_EXPECTED = {
    Verdict.MISMATCH: "The outputs agree with the reference.",
    Verdict.NOT_DELEGATED: "The delegate takes these operators.",
}
_NOT_HARDWARE = (DeviceKind.EMULATED, DeviceKind.SIMULATED)


def bug_report(graph: Graph, result: Result, script: Script, name: str, reproduces: bool) -> str:
    """`name` is the script's, and `reproduces` whether it failed when it was run."""
    subject = " + ".join(f"`{operator}`" for operator in sorted(graph.operators))
    if needs := ", ".join(sorted(traits(graph))):
        subject += f" with {needs}"
    outcome = Symptom.of(result).detail if result.link else result.verdict.replace("_", " ")
    notes = [
        f"`python {name}` needs "
        + ("etconform, for the device." if script.needs_etconform else "only torch and ExecuTorch.")
    ]
    if script.source.data:
        notes.append(f"It reads the attached `{DATA_FILE}`.")
    if not reproduces:
        notes.append("**When it was run, it did not fail as the model does under etconform.**")
    if result.device_kind in _NOT_HARDWARE:
        notes.append(f"The device was `{result.device}`: {result.device_kind}, not hardware.")
    facts = {
        **result.toolchain,
        "Python": platform.python_version(),
        "Host": f"{platform.system()} {platform.machine()}",
        "Target": result.target,
        **result.settings,
        **({"Device": result.device} if result.device else {}),
        **result.device_identity,
    }
    rows = [f"| {_cell(key)} | {_cell(value)} |" for key, value in facts.items()]
    sections = [
        f"# {result.target}: {outcome} for {subject}",
        "## What happens",
        f"The verdict is `{result.verdict}`, at the stage `{result.stage}`.",
        _fenced("text", result.message),
        "## What should happen",
        _EXPECTED.get(result.verdict, "The model lowers and runs, as it runs in PyTorch."),
        "## To reproduce",
        " ".join(notes),
        _fenced("python", script.text),
        "## Versions",
        "\n".join(["| Part | Version or setting |", "|---|---|", *rows]),
    ]
    return "\n\n".join(sections) + "\n"


def _fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _cell(value: object) -> str:
    return re.sub(r"([|<>\\`*\[\]])", r"\\\1", " ".join(str(value).split()))
