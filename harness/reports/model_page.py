"""The page of one model on one target: a single file, without scripts, made from one result."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.ownership import require_replaceable
from harness.core.revisions import describe_packages
from harness.core.stored import write_atomically
from harness.core.verdicts import Link, Verdict
from harness.reports import meanings
from harness.reports.figures import cycles, error_lines
from harness.reports.layer_plot import panels, percentage
from harness.reports.run_folder import writing
from harness.reports.standing import outcome_word
from harness.reports.templates import template
from harness.reports.text import printable, rounded
from harness.results.result import CpuWork, Result

# It stands near the top of the template, before any text of the user's.
_SIGNATURE = b'<meta name="generator" content="etconform model page">'
_QUANTIZE_STEPS = "quantized_decomposed."
_FORMS = {"float_model": "Float model", "quantized_graph": "Quantized graph", "device": "Device"}


class _CpuLine(NamedTuple):
    """The calls of one operator that stayed on the CPU for the same reasons."""

    operator: str
    reasons: tuple[str, ...]
    calls: int
    modules: list[str]

    @property
    def is_quantize_step(self) -> bool:
        return self.operator.startswith(_QUANTIZE_STEPS)


def model_page_path(folder: Path, target: str) -> Path:
    """Return where the page for `target` goes, which is `model-TARGET.html` in `folder`.

    Raises:
        UsageError: Someone else's file, or a link, has that name.
    """
    name = "model-{}.html".format(re.sub(r"[^\w.-]+", "_", target))
    with writing("a model's page", folder):
        require_replaceable(folder, [name], _is_model_page, "a model's page")
    return folder / name


def write_model_page(result: Result, folder: Path) -> Path:
    """Write the page of `result` into `folder`, in place of an earlier one, and return its path.

    Raises:
        UsageError: Someone else's file has the page's name, or the disk refuses.
    """
    path = model_page_path(folder, result.target)
    with writing("a model's page", folder):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _page(result))
    return path


def _is_model_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)


def _page(stored: Result) -> Iterator[str]:
    result = Result.model_validate(_printable_throughout(stored.model_dump()))
    return template("model.html").generate(
        result=result,
        packages=describe_packages(result.toolchain, result.revisions),
        word=outcome_word(result),
        standing=_standing(result),
        sentence=_sentence(result),
        meanings=meanings,
        panels=panels(result.layers),
        departure=_departure(result),
        # Vela cannot compile the probes, so they run on the graph that it was given.
        has_tosa_layers=f"{Link.DEVICE} vs {Link.TOSA_GRAPH}" in result.errors,
        cpu_lines=_cpu_lines(result),
        errors=error_lines(result),
        counted_cycles=cycles(result),
        forms=_FORMS,
        percentage=percentage,
        rounded=rounded,
        size=_size,
    )


def _printable_throughout(value: Any) -> Any:
    if isinstance(value, dict):
        return {printable(key): _printable_throughout(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable_throughout, value))
    return printable(value) if isinstance(value, str) else value


def _departure(result: Result) -> int | None:
    """Return the place of the first layer that failed, or else of the module that is blamed."""
    failed = [place for place, layer in enumerate(result.layers) if not layer.passed]
    blamed = [n for n, layer in enumerate(result.layers) if layer.module == result.first_departure]
    return next(iter(failed or blamed), None)


def _standing(result: Result) -> str:
    """Choose the page's colour. A verdict that accuses nothing is neither green nor red."""
    if result.is_clean_pass:
        return "passed"
    if result.verdict.is_skip:
        return "not run"
    return "undecided" if result.verdict in meanings.NO_ACCUSATION else "failed"


def _sentence(result: Result) -> str:
    if result.verdict is Verdict.PASS and result.differs_from:
        return f"The program ran, but {', '.join(result.differs_from)} gave other outputs."
    return meanings.VERDICTS[result.verdict]


def _cpu_lines(result: Result) -> list[_CpuLine]:
    """Group the work on the CPU, with the quantize steps last: they only follow from the rest."""
    calls = result.why_on_cpu or [CpuWork(operator=name, module="") for name in result.left_on_cpu]
    modules: dict[tuple[str, tuple[str, ...]], Counter[str]] = defaultdict(Counter)
    for call in calls:
        modules[call.operator, call.reasons][call.module] += 1
    lines = [
        _CpuLine(operator, reasons, paths.total(), [path for path in paths if path])
        for (operator, reasons), paths in modules.items()
    ]
    return sorted(lines, key=lambda line: (line.is_quantize_step, -line.calls))


def _size(count: int) -> str:
    """Return a number of bytes in the largest unit that it reaches, as in `1.5 MiB`."""
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{rounded(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB')[power]}"
