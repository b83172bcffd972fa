"""What the reports need of a run. It keeps a tenth of the memory that whole results would."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from harness.core.revisions import describe_packages
from harness.judging.bundle_files import MANIFEST, PROGRAM
from harness.reports.circumstances import circumstances
from harness.reports.coverage import CoverageTally
from harness.reports.figures import cycles, error_lines
from harness.reports.run_reader import Gaps, RunReader
from harness.reports.standing import Standing, outcome_word, standing
from harness.reports.text import printable, rounded
from harness.results.evidence import LOG, OUTPUTS
from harness.results.result import Result

Pairs = tuple[tuple[str, str], ...]
# In place of a kind of device, for what ended before it reached one.
NO_DEVICE = "no device"
_EVIDENCE = {"log": LOG, "bundle": MANIFEST, "program": PROGRAM, "outputs": OUTPUTS}


class RowSetup(NamedTuple):
    """What a result was lowered for and ran on. Many rows share one."""

    target: str
    settings: Pairs
    device: str | None
    kind: str | None
    identity: Pairs


class EvidenceLinks(NamedTuple):
    """An attempt's folder, and the label and name of each thing that is really in it."""

    folder: str
    files: Pairs


class TargetLine(NamedTuple):
    """The results of one target on one kind of device."""

    target: str
    # None if the line has all of the target's results.
    kind: str | None
    setups: list[RowSetup]
    counts: Counter[Standing]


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
    main_line: str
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
    evidence: EvidenceLinks | None
    earlier_attempts: tuple[tuple[str, EvidenceLinks | None], ...]
    first_departure: str | None
    memory: str | None
    estimates: str | None


class Digest:
    """A run's rows, counts and warnings. `write_reports` describes the arguments."""

    def __init__(
        self,
        results: Iterable[Result],
        statement: Mapping[str, str] | None,
        waivers: Mapping[str, str],
        notes: Sequence[str],
        reader: RunReader | None,
        is_present: Callable[[str], bool],
    ) -> None:
        self._is_present = is_present
        self.statement = None if statement is None else _pairs(tuple(statement.items()))
        self.waivers = {printable(id): printable(reason) for id, reason in waivers.items()}
        self.toolchains: Counter[Pairs] = Counter()
        self.shortcuts: set[str] = set()
        self._tally = CoverageTally()
        # In one order, however the run was split over shards and workers.
        self.rows = sorted(
            map(self._row, results),
            key=lambda row: (row.suite, row.case, row.setup.target, row.setup.device or "", row.id),
        )
        self.counts = Counter(row.standing for row in self.rows)
        self.setups: dict[RowSetup, Counter[Standing]] = defaultdict(Counter)
        for row in self.rows:
            self.setups[row.setup][row.standing] += 1
        self.gaps = reader.gaps() if reader else Gaps()
        parts = reader.parts if reader else []
        self.coverage = self._tally.by_target(parts)
        self.circumstances = circumstances(parts)
        self.started = min((part.started for part in parts if part.started), default=None)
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

    def target_lines(self) -> list[TargetLine]:
        """Count each target's results, never adding those of different kinds of device."""
        kinds: dict[str, set[str | None]] = defaultdict(set)
        for setup in self.setups:
            kinds[setup.target] |= {setup.kind} - {None}
        lines: dict[tuple[str, str], TargetLine] = {}
        for setup, counts in self.setups.items():
            kind = (setup.kind or NO_DEVICE) if len(kinds[setup.target]) > 1 else None
            key = (setup.target, kind or "")
            line = lines.setdefault(key, TargetLine(setup.target, kind, [], Counter()))
            line.setups.append(setup)
            line.counts.update(counts)
        return [
            lines[key]
            for key in sorted(lines, key=lambda key: (key[0], key[1] == NO_DEVICE, key[1]))
        ]

    def _evidence(self, result: Result) -> EvidenceLinks | None:
        if not (folder := result.evidence):
            return None
        is_within = not folder.startswith("/") and ".." not in PurePosixPath(folder).parts
        files = _EVIDENCE.items() if is_within else ()
        found = tuple(pair for pair in files if self._is_present(f"{folder}/{pair[1]}"))
        return EvidenceLinks(printable(folder), _pairs(found))

    def _warnings(self) -> Iterable[str]:
        if not any(setup.device for setup in self.setups):
            yield "No program was executed, so this run shows nothing about any device."
        if len(self.toolchains) > 1 and not self.gaps.mixed:
            yield f"These results come from {len(self.toolchains)} different toolchains."

    def _row(self, result: Result) -> Row:
        if self.statement is not None and (result.expected or result.expectation):
            result = result.model_copy(update={"expected": False, "expectation": None})
        packages = describe_packages(result.toolchain, result.revisions)
        self.toolchains[_pairs(tuple(packages.items()))] += 1
        self._tally.add(result)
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
            main_line="" if counts_as is Standing.PASSED else _shared(result.main_line),
            excuse=excuse and _shared(excuse),
            seed=result.seed,
            seconds=seconds if 0 < seconds < math.inf else 0.0,
            operators=tuple(map(_shared, result.operators)),
            overload=_shared(overload) if isinstance(overload, str) else None,
            left_on_cpu=tuple(map(_shared, result.left_on_cpu)),
            program_bytes=result.program_bytes,
            cycles=cycles(result),
            error=_lines(error_lines(result)),
            error_map=result.error_map.model_dump_json() if result.error_map else None,
            repeat=result.repeat and printable(result.repeat),
            evidence=self._evidence(result),
            earlier_attempts=tuple(
                (printable(str(attempt)), self._evidence(attempt))
                for attempt in result.earlier_attempts
            ),
            first_departure=result.first_departure and _shared(result.first_departure),
            memory=_listed(result.memory),
            estimates=_listed(result.estimates),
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


def _lines(lines: list[str]) -> str | None:
    return _shared("\n".join(lines)) if lines else None


def _listed(figures: Mapping[str, float]) -> str | None:
    parts = [f"{name.replace('_', ' ')} {rounded(figure)}" for name, figure in figures.items()]
    return _shared(" · ".join(parts)) if parts else None
