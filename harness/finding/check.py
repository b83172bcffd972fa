"""`etconform check`: says what each target makes of a user's model."""

import dataclasses
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from tqdm import tqdm

from harness.core.errors import UsageError
from harness.core.verdicts import Verdict
from harness.finding.attempts import Model, ModelAttempt, TargetSetup, attempt
from harness.finding.diagnosing.departure import first_departure
from harness.finding.diagnosing.reasons import PartitionReport, examine_partition
from harness.finding.graph_form.capture import capture
from harness.finding.loading.data import describe, tensors_in
from harness.finding.loading.models import LoadedModel, require_exports
from harness.graphs.fx import operator_name
from harness.judging.requirements import tally
from harness.judging.rules import QUANTIZED_SWAYING
from harness.results.result import Result

_LABEL_WIDTH = 17
_QUANTIZE_OPS = "quantized_decomposed."
_MOST_REASONS = 3


def check(loaded: LoadedModel, setups: Sequence[TargetSetup], locate: bool) -> bool:
    """Run a user's model on each target, and print the verdict, the partition and the error.

    Args:
        loaded: The model and its data.
        setups: One for each target.
        locate: Whether to search for the first operator that shows a mismatch.

    Returns:
        Whether every target passed.

    Raises:
        UsageError: torch.export refuses the model.
    """
    model = loaded.model
    print(f"Inputs: {', '.join(map(describe, tensors_in(model.inputs)))}")
    # A trained network can miss the fixed limits against itself, which is no finding.
    setups = [
        dataclasses.replace(setup, rule=setup.rule or QUANTIZED_SWAYING.name) for setup in setups
    ]
    if loaded.is_quantized:
        print("The model is quantized already, so no quantizer is run")
        setups = [dataclasses.replace(setup, quantize=False) for setup in setups]
    elif model.calibration:
        print(f"Calibration sets: {len(model.calibration)}")
    passed = [_check_on(model, setup, locate) for setup in setups]
    return all(passed)


def _check_on(model: Model, setup: TargetSetup, locate: bool) -> bool:
    tried = attempt(model, setup)
    result = tried.result
    require_exports(model, setup, result)
    where = f"on {result.device}, {result.device_kind}" if result.device else f"at {result.stage}"
    print(f"\n{setup.target}: {result.verdict} ({where.replace('host, host', 'host')})")
    _show("Message", result.message.splitlines())
    if result.delegates is not None and setup.load_target().load_backend().delegates:
        _show_partition(tried, setup)
    _show("Error", [f"{name}: {_error(figures)}" for name, figures in result.errors.items()])
    if result.verdict is Verdict.MISMATCH and locate:
        _show("First departure", _departure(model, setup, result))
    return result.is_clean_pass


def _show_partition(tried: ModelAttempt, setup: TargetSetup) -> None:
    result = tried.result
    calls = f"{result.delegates} delegate call{'s' * (result.delegates != 1)}"
    if not result.left_on_cpu and result.delegates:
        _show("Delegated", [f"{', '.join(result.operators)}, in {calls}"])
        _show("On the CPU", ["nothing, but for any quantize steps at the edges"])
        return
    assert tried.tester is not None
    partition = examine_partition(tried.tester, setup)
    work = [x for x in partition.delegated if not x.startswith((_QUANTIZE_OPS, "operator."))]
    taken = tally([name.split(".")[1] for name in work]) if work else "the rest"
    _show("Delegated", [f"{taken}, in {calls}" if result.delegates else "nothing"])
    left = Counter(result.left_on_cpu)
    lines = [f"{tally([name] * n)}: {_why(name, partition)}" for name, n in left.items()]
    # An operator that is declined is decomposed, so what stays on the CPU may have other names.
    lines += [
        f"{name}, which became some of these: {_why(name, partition)}"
        for name in partition.reasons
        if name not in (*left, *partition.delegated) and name.startswith("aten.")
    ]
    if result.verdict is Verdict.NOT_DELEGATED and result.errors:
        names = dict.fromkeys(
            x.rpartition(".")[0] if not x.startswith(_QUANTIZE_OPS) else _QUANTIZE_OPS[:-1]
            for x in left
        )
        lines.append("To accept these, add " + " ".join(f"--on-cpu={name}" for name in names))
    _show("On the CPU", lines)


def _why(name: str, partition: PartitionReport) -> str:
    if name.startswith(_QUANTIZE_OPS):
        return "a quantize step beside work on the CPU, or between two delegates"
    reasons = partition.reasons.get(name, [])[:_MOST_REASONS]
    return "; ".join(reasons) or "the partitioner states no reason, and may lack the operator"


def _error(outputs: Sequence[Mapping[str, float | None]]) -> str:
    def over(name: str) -> list[float]:
        found = [figures[name] for figures in outputs if name in figures]
        return [float("inf") if figure is None else figure for figure in found]

    parts = []
    if noise := over("noise"):
        parts.append(f"{max(noise):.2%} of the signal")
    if differing := over("differing"):
        counted = sum(figures["elements"] or 0 for figures in outputs if "differing" in figures)
        parts.append(f"{sum(differing):.0f} of {counted:.0f} elements differ")
    if most := max(over("max_steps"), default=0):
        parts.append(f"by up to {most:.0f} step{'s' * (most != 1)}")
    if shares := over("max_share_of_bound"):
        parts.append(f"up to {max(over('max_abs')):.3g}, and {max(shares):.3g} times the bound")
    return ", ".join(parts) or "no figure, since shapes, dtypes or NaNs differ"


def _departure(model: Model, setup: TargetSetup, result: Result) -> list[str]:
    try:
        graph = capture(model)
    except UsageError as error:
        return [f"Not found. {error}"]
    bar_format = "  Looking for the first departure: {n} trials, {elapsed}"
    with tqdm(bar_format=bar_format, disable=None, leave=False) as bar:
        found = first_departure(graph, setup, result.link, bar.update)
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
    return [*lines, "`etconform shrink`, with the same arguments, makes a reproducer"]


def _show(label: str, lines: Sequence[str]) -> None:
    for number, line in enumerate(lines):
        head = f"  {label if number == 0 else '':<{_LABEL_WIDTH}}"
        indent = " " * (len(head) + 2)
        wrapped = textwrap.fill(
            line,
            100,
            initial_indent=head,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        print(wrapped, flush=True)
