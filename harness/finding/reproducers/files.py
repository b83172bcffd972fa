"""Saves what was found, never over anything that is there."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from harness.core.errors import UsageError
from harness.core.settings import DEFAULT_DEADLINE, Settings
from harness.finding.attempts import ModelAttempt, TargetSetup
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.source import DATA_FILE, Source
from harness.finding.reproducers.redaction import redacted
from harness.judging.bundle_files import save_bundle, save_outputs

MODEL_FILE = "model.py"
# Named for the suite whose seeds `explore` uses.
USAGE_FILE = "test_traits.py"
_USAGE_SUITE = '''"""A failing case from the table of operators."""

from harness import suite
from harness.operators import operator_case

test_found = suite([operator_case("{name}")])
'''


def require_folder(path: Path) -> None:
    """Raise UsageError unless folders can be made in `path`, which need not exist yet."""
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"{nearest} is not a folder that you can write in. Choose another --out")


def save_failure(folder: Path, graph: Graph, failure: ModelAttempt) -> None:
    """Save the model, in the form that `check` and `shrink` take, its log and its bundle."""
    source = Source(graph)
    text = source.file("A failing model. `example` returns it with its inputs.", source.factory())
    write_source(folder / MODEL_FILE, text, source)
    _save_evidence(folder, failure)


def save_usage_failure(folder: Path, name: str, failure: ModelAttempt) -> None:
    """Save a suite of one case from the table of operators, with its log and its bundle."""
    (folder / USAGE_FILE).write_text(_USAGE_SUITE.format(name=name), encoding="utf-8")
    _save_evidence(folder, failure)


def _save_evidence(folder: Path, failure: ModelAttempt) -> None:
    evidence = failure.evidence
    log = redacted(f"{failure.result}\n\n{evidence.log}", failure.result)
    (folder / "log.txt").write_text(log, encoding="utf-8", errors="backslashreplace")
    if evidence.bundle is not None:
        save_bundle(evidence.bundle, folder / "bundle")
        save_outputs(evidence.output_sets, folder / "bundle" / "outputs")


def write_source(path: Path, text: str, source: Source) -> None:
    """Write `text` to `path`, and add the tensors of its `source` to the data file beside it."""
    path.write_text(text, encoding="utf-8")
    if source.data:
        data_file = path.with_name(DATA_FILE)
        earlier = torch.load(data_file, weights_only=True) if data_file.exists() else {}
        torch.save(earlier | source.data, data_file)


def command_for(command: str, folder: Path, setup: TargetSetup) -> str:
    """Return the command line that runs `command` on a saved model, with the same settings."""
    words = ["etconform", command, f"{folder / MODEL_FILE}:example", "--target", setup.target]
    words += {True: ["--per-channel"], False: ["--per-tensor"], None: []}[setup.per_channel]
    words += [] if setup.quantize else ["--no-quantize"]
    options = [("--rule", setup.rule), *(("--on-cpu", name) for name in setup.on_cpu)]
    return _with_settings(words, options, setup.settings)


def pytest_command_for(folder: Path, setup: TargetSetup) -> str:
    """Return the command line that runs a saved suite, with the same settings."""
    words = ["pytest", str(folder / USAGE_FILE), "--target", setup.target]
    return _with_settings(words, [], setup.settings)


def _with_settings(words: list[str], own: Sequence[tuple[str, object]], settings: Settings) -> str:
    deadline = None if settings.deadline == DEFAULT_DEADLINE else f"{settings.deadline:g}"
    options = [
        *own,
        *(("--device", name) for name in settings.devices),
        ("--lab", settings.lab),
        ("--seed", settings.seed),
        ("--deadline", deadline),
    ]
    return shlex.join([*words, *(str(word) for pair in options if pair[1] for word in pair)])
