"""What the reports need of a run. It keeps a tenth of the memory that whole results would."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from harness.reports.figures import cycles, largest_errors
from harness.reports.run_reader import Gaps
from harness.reports.standing import Standing, outcome_word, standing
from harness.reports.text import printable
from harness.results.result import Result

Pairs = tuple[tuple[str, str], ...]


class RowSetup(NamedTuple):
    """What a result was lowered for and ran on. Many rows share one."""

    target: str
    settings: Pairs
    device: str | None
    kind: str | None
    identity: Pairs


class Row(NamedTuple):
    """What the reports show of one result, with every text made printable."""

    id: str
    suite: str
    case: str
    setup: RowSetup
    standing: Standing
    word: str
    verdict: str
    stage: str
    message: str
    # The waiver's reason, or the expectation that covers the result, met or not.
    excuse: str | None
    seed: int
    seconds: float
    operators: tuple[str, ...]
    # The overload, for a cell of the dtype matrix.
    overload: str | None
    left_on_cpu: tuple[str, ...]
    program_bytes: int | None
    cycles: int | None
    error: str | None
    # As JSON, which is far smaller than the model.
    error_map: str | None
    repeat: str | None
    evidence: str | None
    earlier_attempts: tuple[str, ...]


class Digest:
    """A run's rows, counts and warnings. `write_reports` describes the arguments."""

    def __init__(
        self,
        results: Iterable[Result],
        statement: Mapping[str, str] | None,
        waivers: Mapping[str, str],
        notes: Sequence[str],
        gaps: Callable[[], Gaps] | None,
    ) -> None:
        self.statement = None if statement is None else _pairs(tuple(statement.items()))
        self.waivers = {printable(id): printable(reason) for id, reason in waivers.items()}
        self.toolchains: Counter[Pairs] = Counter()
        self.shortcuts: set[str] = set()
        # In one order, however the run was split over shards and workers.
        self.rows = sorted(
            map(self._row, results),
            key=lambda row: (row.suite, row.case, row.setup.target, row.setup.device or "", row.id),
        )
        self.counts = Counter(row.standing for row in self.rows)
        self.setups: dict[RowSetup, Counter[Standing]] = defaultdict(Counter)
        for row in self.rows:
            self.setups[row.setup][row.standing] += 1
        self.gaps = gaps() if gaps else Gaps()
        self.notes = [*map(printable, (*self.gaps, *notes)), *self._warnings()]

    @property
    def title(self) -> str:
        """The heading of the reports."""
        return "Conformance report" if self.statement is None else "Certification report"

    @property
    def tally(self) -> str:
        """The counts in words, such as `3 failed, 40 passed`, after any word on gaps."""
        parts = [f"{self.counts[kind]:,} {kind}" for kind in Standing if self.counts[kind]]
        counts = ", ".join(parts) or "no results"
        return f"{self.gaps.label}, with {counts}" if self.gaps else counts

    def _warnings(self) -> Iterable[str]:
        if not any(setup.device for setup in self.setups):
            yield "No program was executed, so this run shows nothing about any device."
        if len(self.toolchains) > 1 and not self.gaps.mixed:
            yield f"These results come from {len(self.toolchains)} different toolchains."

    def _row(self, result: Result) -> Row:
        if self.statement is not None and (result.expected or result.expectation):
            result = result.model_copy(update={"expected": False, "expectation": None})
        self.toolchains[_pairs(tuple(result.toolchain.items()))] += 1
        self.shortcuts.update(map(printable, result.shortcuts))
        id = printable(result.id)
        counts_as, excuse = standing(result), result.expectation
        if id in self.waivers and counts_as is not Standing.PASSED:
            counts_as, excuse = Standing.WAIVED, self.waivers[id]
        seconds = sum(result.timings.values())
        overload = result.facts.get("overload")
        return Row(
            id=id,
            suite=_shared(result.suite),
            case=_shared(result.case),
            setup=_setup(
                result.target,
                tuple(result.settings.items()),
                result.device,
                result.device_kind,
                tuple(result.device_identity.items()),
            ),
            standing=counts_as,
            word=outcome_word(result),
            verdict=result.verdict,
            stage=result.stage,
            message=_shared(result.message),
            excuse=excuse and _shared(excuse),
            seed=result.seed,
            seconds=seconds if 0 < seconds < math.inf else 0.0,
            operators=tuple(map(_shared, result.operators)),
            overload=_shared(overload) if isinstance(overload, str) else None,
            left_on_cpu=tuple(map(_shared, result.left_on_cpu)),
            program_bytes=result.program_bytes,
            cycles=cycles(result),
            error=_error_text(result),
            error_map=result.error_map.model_dump_json() if result.error_map else None,
            repeat=result.repeat and printable(result.repeat),
            evidence=result.evidence and printable(result.evidence),
            earlier_attempts=tuple(printable(str(attempt)) for attempt in result.earlier_attempts),
        )


@functools.lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """Make a text printable, keeping one copy of it for all the rows that have it."""
    return printable(text)


@functools.lru_cache(maxsize=1024)
def _pairs(items: tuple[tuple[str, object], ...]) -> Pairs:
    return tuple((printable(name), printable(str(value))) for name, value in items)


@functools.lru_cache(maxsize=1024)
def _setup(
    target: str,
    settings: tuple[tuple[str, object], ...],
    device: str | None,
    kind: str | None,
    identity: Pairs,
) -> RowSetup:
    device, kind = device and printable(device), kind and str(kind)
    return RowSetup(printable(target), _pairs(settings), device, kind, _pairs(identity))


def _error_text(result: Result) -> str | None:
    parts = [
        f"{comparison}: {figure:.3g} {unit}"
        for (comparison, unit), figure in largest_errors(result).items()
    ]
    return _shared("\n".join(parts)) if parts else None
