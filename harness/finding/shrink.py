"""`etconform shrink`: reduces a failure, and writes what it takes to report it."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from harness.core.errors import UsageError
from harness.core.ownership import new_folder
from harness.core.verdicts import Stage, Verdict
from harness.finding.attempts import (
    Model,
    ModelAttempt,
    TargetSetup,
    attempt,
    describe_rigs_fault,
    is_rigs_fault,
)
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.graph import Graph
from harness.finding.graph_form.source import DATA_FILE, build, runs_eagerly
from harness.finding.loading.models import LoadedModel, require_exports
from harness.finding.loading.suite_cases import SuiteCase
from harness.finding.reproducers.bug_report import bug_report
from harness.finding.reproducers.case_file import SEEDS, write_case
from harness.finding.reproducers.files import (
    MODEL_FILE,
    command_for,
    require_folder,
    save_failure,
    write_source,
)
from harness.finding.reproducers.script import make_script, reproduces
from harness.finding.shrinking.shrinker import Shrinker
from harness.finding.symptoms import Symptom

SCRIPT_FILE, REPORT_FILE = "reproduce.py", "report.md"
_ONE_CALL = "`shrink` can only reproduce one call of a plainly lowered `forward`."
_KEEP = "`etconform check --report DIR` saves any failure as a bundle, which `replay` runs again"


def shrink_model(loaded: LoadedModel, setup: TargetSetup, minutes: float, out: Path) -> bool:
    """Shrink a user's model for up to `minutes`, and write a reproducer in a new folder in `out`.

    Returns:
        Whether there was a failure to shrink.

    Raises:
        UsageError: `out` cannot be written, the target is not what fails, or the failure goes
            away once the model is a list of operators.
    """
    require_folder(out)
    if options := ", ".join(f"`{name}`" for name in loaded.model.options):
        raise UsageError(f"{_ONE_CALL} Leave {options} out of the factory. {_KEEP}")
    setup = dataclasses.replace(setup, quantize=setup.quantize and not loaded.is_quantized)
    original = attempt(loaded.model, setup)
    require_exports(loaded.model, setup, original.result)
    return _shrink(original, setup, [(loaded.model, setup)], minutes, out)


def shrink_case(found: SuiteCase, setup: TargetSetup, minutes: float, out: Path) -> bool:
    """Shrink the case `found` under its own settings. All else is as for `shrink_model`."""
    require_folder(out)
    case = found.case
    original = found.run(setup.target, setup.settings)
    on_cpu = tuple(case.on_cpu)
    if case.on_cpu == "any":
        # Such a case is `not_delegated` only if nothing was delegated, which `any` would accept.
        on_cpu = () if original.result.verdict is Verdict.NOT_DELEGATED else ("any",)
    setup = dataclasses.replace(setup, per_channel=case.per_channel, rule=case.rule, on_cpu=on_cpu)
    # A case with stages of its own may be one that skips the quantizer.
    setups = [setup] if case.stages is None else [setup, dataclasses.replace(setup, quantize=False)]
    starts = ((model, choice) for choice in setups for model in found.models(setup.settings.seed))
    return _shrink(original, setup, starts, minutes, out)


def _shrink(
    original: ModelAttempt,
    setup: TargetSetup,
    starts: Iterable[tuple[Model, TargetSetup]],
    minutes: float,
    out: Path,
) -> bool:
    result = original.result
    if result.verdict is Verdict.PASS:
        print(f"{result}\nThere is nothing to shrink.")
        return False
    if result.verdict.is_skip or result.verdict in (Verdict.INVALID_CASE, Verdict.INCONCLUSIVE):
        raise UsageError(f"There is no failure of the target to shrink. {result}")
    if original.keeps_state and result.stage in (Stage.RUN, Stage.COMPARE):
        raise UsageError(
            f"{result}\nThe model keeps state, and {_ONE_CALL} Make the buffer an input and an "
            f"output of `forward`. {_KEEP}"
        )
    if is_rigs_fault(result, setup):
        raise UsageError(describe_rigs_fault(result))
    print(Symptom.of(original), flush=True)
    graph, failure, setup = _as_graph(original, starts)
    print(f"From {_size(graph)}", flush=True)
    with tqdm(bar_format="{n} trials, {elapsed}: {desc}", disable=None, leave=False) as bar:

        def show(best: Graph) -> None:
            bar.set_description_str(_size(best), refresh=False)
            bar.update()

        shrinker = Shrinker(graph, failure, setup, time.monotonic() + 60 * minutes, show)
        ending = "Interrupted, so it may shrink further."
        with contextlib.suppress(KeyboardInterrupt):
            shrinker.shrink()
            ending = "Out of time, so it may shrink further." if shrinker.out_of_time else ""
            if shrinker.rig_failed:
                ending = "The rig stopped working, so it may shrink further."
    print(f"To {_size(shrinker.graph)}, in {shrinker.trials} trials. {ending}".rstrip(), flush=True)
    _write(new_folder(out, f"{setup.target}-shrunk-"), shrinker.graph, shrinker.failure, setup)
    return True


def _as_graph(
    original: ModelAttempt, starts: Iterable[tuple[Model, TargetSetup]]
) -> tuple[Graph, ModelAttempt, TargetSetup]:
    """Return the first of `starts` that still fails alike once it is a list of calls."""
    for model, setup in starts:
        if runs_eagerly(graph := capture(model)):
            failure = attempt(build(graph), setup)
            if Symptom.of(original).shown_by(failure):
                return graph, failure, setup
    raise UsageError(
        "The failure goes away when the model's operators are taken through the usual stages, so "
        "it cannot be shrunk. It may depend on a case's own stages, or on how modules are nested.\n"
        f"{original.result}"
    )


def _size(graph: Graph) -> str:
    calls = len(graph.calls)
    return f"{calls} operator{'s' * (calls != 1)} and {graph.elements:,} input and weight values"


def _write(folder: Path, graph: Graph, failure: ModelAttempt, setup: TargetSetup) -> None:
    result = failure.result
    save_failure(folder, graph, failure)
    script = make_script(graph, failure, setup)
    write_source(folder / SCRIPT_FILE, script.text, script.source)
    fails = reproduces(folder / SCRIPT_FILE, result, setup.settings)
    report = bug_report(graph, failure, script, SCRIPT_FILE, fails)
    (folder / REPORT_FILE).write_text(report, encoding="utf-8")
    # The case is imported to be run, which must leave nothing in the folder.
    sys.dont_write_bytecode = True
    case, seeds = write_case(folder, graph, failure, setup)

    needs = "etconform, for the device" if script.needs_etconform else "only torch and ExecuTorch"
    notes = {
        SCRIPT_FILE: f"needs {needs}; "
        + ("ran, and fails" if fails else "ran, but DOES NOT FAIL alike"),
        case.name: f"a case for suites/; ran, and fails with {seeds} of {SEEDS} seeds"
        if seeds
        else "a test for suites/, with fixed inputs, since drawn ones do not show it",
        REPORT_FILE: "a bug report to post, with versions",
        MODEL_FILE: command_for("check", folder, setup),
    }
    if graph.has_stored_values:
        notes[DATA_FILE] = (
            "PRIVATE: the model's own weights or inputs, since random ones were not seen to fail. "
            "So are log.txt and bundle/"
        )
    print(f"\n{script.source.model_class}\n{result}\n\nIn {folder}:")
    width = max(map(len, notes))
    print("\n".join(f"  {name:<{width}}  {note}" for name, note in notes.items()))
