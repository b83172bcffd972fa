"""Prints the result of `etconform check`. Imports no torch."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from harness.core.columns import counted, print_labelled
from harness.core.verdicts import Verdict
from harness.judging.requirements import tally
from harness.results.result import Result

_QUANTIZE_OPS = "quantized_decomposed."
_MOST_REASONS = 3
# More options than this are not worth typing.
_MOST_SUGGESTED = 6


def print_result(result: Result, *, with_partition: bool) -> None:
    """Print the verdict, the message and the errors, and `with_partition` what was delegated."""
    where = f"on {result.device}, {result.device_kind}" if result.device else f"at {result.stage}"
    print(f"\n{result.target}: {result.verdict} ({where.replace('host, host', 'host')})")
    print_labelled("Message", result.message.splitlines())
    if with_partition and result.delegates is not None:
        print_labelled("Delegated", [_delegated(result)])
        print_labelled("On the CPU", _on_the_cpu(result))
    errors = [f"{name}: {_error(figures)}" for name, figures in result.errors.items()]
    if result.layers:
        errors.append(f"by layer: {_error([layer.error for layer in result.layers])}")
    print_labelled("Error, all sets", errors)


def _delegated(result: Result) -> str:
    if not result.delegates:
        return "nothing"
    taken = ", ".join(result.operators)
    if result.left_on_cpu:
        names = Counter(result.delegated).elements()
        work = [x.split(".")[1] for x in names if not x.startswith((_QUANTIZE_OPS, "operator."))]
        taken = tally(work) if work else "the rest"
    return f"{taken}, in {counted(result.delegates, 'delegate call')}"


def _on_the_cpu(result: Result) -> Iterator[str]:
    if not result.left_on_cpu:
        yield "nothing, but for any quantize steps at the edges"
        return
    reasons: dict[str, list[str]] = defaultdict(list)
    for work in result.why_on_cpu:
        reasons[work.operator] += work.reasons
    for name, count in Counter(result.left_on_cpu).items():
        why = "; ".join(list(dict.fromkeys(reasons[name]))[:_MOST_REASONS])
        if name.startswith(_QUANTIZE_OPS):
            why = "a quantize step beside work on the CPU, or between two delegates"
        why = why or "the partitioner states no reason, and may lack the operator"
        yield f"{tally([name] * count)}: {why}"
    if result.verdict is Verdict.NOT_DELEGATED and result.errors:
        names = dict.fromkeys(
            _QUANTIZE_OPS[:-1] if name.startswith(_QUANTIZE_OPS) else name.rpartition(".")[0]
            for name in result.left_on_cpu
        )
        suggested = ["any"] if len(names) > _MOST_SUGGESTED or not result.delegates else names
        yield "To accept these, add " + " ".join(f"--on-cpu={name}" for name in suggested)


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
