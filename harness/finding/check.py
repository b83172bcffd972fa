"""`etconform check`: says what each target makes of a user's model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from tqdm import tqdm

from harness.core.columns import print_labelled
from harness.core.errors import UsageError
from harness.core.verdicts import Link, Verdict
from harness.finding.attempts import Model, ModelAttempt, TargetSetup, attempt
from harness.finding.diagnosing.departure import first_departure
from harness.finding.graph_form.capture import capture
from harness.finding.loading.data import describe, tensors_in
from harness.finding.loading.models import LoadedModel, require_exports
from harness.finding.result_text import print_result
from harness.graphs.fx import operator_name
from harness.results.recording import Evidence
from harness.results.result import Result

_SHRINK = "`etconform shrink`, with the same arguments, makes a reproducer"


def check(
    loaded: LoadedModel,
    setups: Sequence[TargetSetup],
    locate: bool,
    bisects: bool,
    on_stage: Callable[[str, str], None],
    record: Callable[[Result, Evidence], None],
) -> None:
    """Run a user's model on each target, and print the verdict, the partition and the error.

    Args:
        loaded: The model and its data.
        setups: One for each target.
        locate: Whether to probe the layers after a mismatch, to name the first that is wrong.
        bisects: Whether to search by lowering parts of the model, where the probes name none.
        on_stage: Is told the target and the stage, as each stage starts.
        record: Is given each target's result.

    Raises:
        UsageError: torch.export refuses the model.
    """
    model = loaded.model
    print(f"Inputs: {', '.join(map(describe, tensors_in(model.inputs)))}")
    if loaded.is_quantized:
        print("The model is quantized already, so no quantizer is run")
        setups = [dataclasses.replace(setup, quantize=False) for setup in setups]
    elif model.calibration:
        print(f"Calibration sets: {len(model.calibration)}")
    for setup in setups:
        tried = attempt(
            model,
            dataclasses.replace(setup, locates=locate),
            functools.partial(on_stage, setup.target),
        )
        result = tried.result
        require_exports(model, setup, result)
        delegates = result.delegates is not None and setup.load_target().load_backend().delegates
        print_result(result, with_partition=delegates)
        record(result, tried.evidence)
        if result.first_departure:
            print_labelled("First departure", [result.first_departure, _SHRINK])
        elif result.verdict is Verdict.MISMATCH and bisects and not _is_explained(result):
            on_stage(setup.target, "looking for the first departure")
            print_labelled("First departure", _departure(model, setup, tried))


def _is_explained(result: Result) -> bool:
    """Say whether the fault is noise, and the message has named the layers that make it."""
    has_noise = any(layer.noise is not None for layer in result.layers)
    return result.link == Link.QUANTIZED_GRAPH and has_noise


def _departure(model: Model, setup: TargetSetup, tried: ModelAttempt) -> list[str]:
    options = [name for name in model.options if name not in ("dataset", "metric")]
    if tried.keeps_state or options:
        reason = "keeps state" if tried.keeps_state else f"has `{options[0]}`"
        return [f"Not searched for, since the model {reason}"]
    try:
        graph = capture(model)
    except UsageError as error:
        return [f"Not found. {error}"]
    bar_format = "  Looking for the first departure: {n} trials, {elapsed}"
    with tqdm(bar_format=bar_format, disable=None, leave=False) as bar:
        found = first_departure(graph, setup, tried.result.link, bar.update)
    if found is None:
        return ["Not found. No beginning of the model breaks that link on its own"]
    *unjudged, call = found.calls
    lines = [
        f"{operator_name(call.operator)}, operator {found.position} of {len(graph.calls)}"
        + (f": {call.origin}" if call.origin else ""),
    ]
    if broken := found.failure.evidence.broken:
        lines.append(broken.description.splitlines()[0].rstrip(":"))
    if names := [earlier.name for earlier in unjudged if earlier.family != "getitem"]:
        lines.append(f"Or one just before it, which cannot end a model: {', '.join(names)}")
    return [*lines, _SHRINK]
