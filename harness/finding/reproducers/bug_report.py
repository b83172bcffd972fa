"""Writes a bug report in Markdown. It is made to be posted, so nothing private goes in."""

import platform
import re
from dataclasses import replace

from harness.core.revisions import describe_packages
from harness.core.verdicts import Verdict
from harness.finding.attempts import ModelAttempt
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.source import DATA_FILE
from harness.finding.graph_form.traits import traits
from harness.finding.reproducers.redaction import PUBLIC_IDENTITY, redacted, without_paths
from harness.finding.reproducers.script import LAB_VARIABLE, Script
from harness.finding.symptoms import Symptom
from harness.interfaces.device import DeviceKind

_EXPECTED = {
    Verdict.MISMATCH: "The outputs agree with the reference.",
    Verdict.NOT_DELEGATED: "The delegate takes these operators.",
}
_NOT_HARDWARE = (DeviceKind.EMULATED, DeviceKind.SIMULATED)


def bug_report(
    graph: Graph, failure: ModelAttempt, script: Script, name: str, reproduces: bool
) -> str:
    """Return the report's text. `name` is the script's file, and `reproduces` whether it failed."""
    result = failure.result
    subject = " + ".join(f"`{operator}`" for operator in sorted(graph.operators))
    if needs := ", ".join(sorted(traits(graph))):
        subject += f" with {needs}"
    outcome = Symptom.of(failure).detail if result.link else result.verdict.replace("_", " ")
    notes = [
        f"`python {name}` needs "
        + ("etconform, for the device." if script.needs_etconform else "only torch and ExecuTorch.")
    ]
    if graph.has_stored_values:
        notes.append(
            f"It reads the model's own weights or inputs from `{DATA_FILE}`, which is not part of "
            "this report. Random values were not seen to fail."
        )
    elif script.source.data:
        notes.append(f"It reads random values from the attached `{DATA_FILE}`.")
    if LAB_VARIABLE in script.text:
        notes.append(f"`{LAB_VARIABLE}` must name a lab file that has the settings below.")
    if not reproduces:
        notes.append("**When it was run, it did not fail as the model does under etconform.**")
    if result.device_kind in _NOT_HARDWARE:
        notes.append(f"The device was `{result.device}`: {result.device_kind}, not hardware.")
    facts = {
        **describe_packages(result.toolchain, result.revisions),
        "Python": platform.python_version(),
        "Host": f"{platform.system()} {platform.machine()}",
        "Target": result.target,
        **result.settings,
        **({"Device": result.device} if result.device else {}),
        **{k: v for k, v in result.device_identity.items() if k in PUBLIC_IDENTITY},
    }
    rows = [
        f"| {_cell(key)} | {_cell(without_paths(str(value)))} |" for key, value in facts.items()
    ]
    sections = [
        f"# {result.target}: {outcome} for {subject}",
        "## What happens",
        f"The verdict is `{result.verdict}`, at the stage `{result.stage}`.",
        _fenced("text", _message(graph, failure)),
        "## What should happen",
        _EXPECTED.get(result.verdict, "The model lowers and runs, as it runs in PyTorch."),
        "## To reproduce",
        " ".join(notes),
        _fenced("python", script.text),
        "## Versions",
        "\n".join(["| Part | Version or setting |", "|---|---|", *rows]),
    ]
    return "\n\n".join(sections) + "\n"


def _message(graph: Graph, failure: ModelAttempt) -> str:
    result = failure.result
    if result.verdict is Verdict.INFRA_ERROR:
        return "The message is left out, since it describes the reporter's own rig."
    if graph.has_stored_values and result.verdict is not Verdict.NOT_DELEGATED:
        # A message may quote values. Its symptom holds no number.
        cause = redacted(failure.evidence.cause or result.message, result)
        return str(Symptom.of(replace(failure, evidence=replace(failure.evidence, cause=cause))))
    return redacted(result.message, result)


def _fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _cell(value: object) -> str:
    return re.sub(r"([|<>\\`*\[\]])", r"\\\1", " ".join(str(value).split()))
