"""`etconform explore`: runs generated cases for a while, and reports each cause once."""

import contextlib
import dataclasses
import itertools
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from harness.core.errors import UsageError
from harness.core.heavy_imports import heavy_imports
from harness.core.ownership import new_folder
from harness.core.verdicts import Link, Verdict
from harness.finding.attempts import (
    ModelAttempt,
    TargetSetup,
    attempt,
    describe_rigs_fault,
    is_rigs_fault,
)
from harness.finding.diagnosing.causes import Cause, Causes
from harness.finding.diagnosing.known import KnownDefects
from harness.finding.diagnosing.usage_causes import UsageCause, UsageCauses, attempt_usage
from harness.finding.generating.generator import GeneratedCase, generate
from harness.finding.generating.usages import generate_usages
from harness.finding.graph_form.source import build
from harness.finding.reproducers.files import (
    command_for,
    pytest_command_for,
    require_folder,
    save_failure,
    save_usage_failure,
)
from harness.finding.symptoms import Symptom
from harness.results.result import Result
from harness.traits.usage import Usage

_BAR = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"
# How long a failure that comes at the very end may take to be cut down.
_GRACE_SECONDS = 120
# Between lines of progress, where there is no terminal to redraw a bar on.
_LINE_SECONDS = 30
_CHAINS_FOR_A_USAGE = 2
_NOT_CUT_DOWN = "The run ended before it was cut down, so it may be a known defect."


def explore(
    setup: TargetSetup, minutes: float, cases: int | None, out: Path, expectations: bool
) -> bool:
    """Run generated cases, and save one failing model for each new cause.

    Args:
        setup: The target, and the seed that the cases come from.
        minutes: When to stop.
        cases: Stop sooner, after this many.
        out: The folder that the failing models go in.
        expectations: Whether to set aside the defects that the suites already expect.

    Returns:
        Whether no new cause was found.

    Raises:
        UsageError: `out` cannot be written, the rig is broken, or no case was compared.
    """
    require_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    target = setup.load_target()
    with heavy_imports():
        quantizes = target.load_backend().quantizer(None) is not None
    generated = _in_turns(setup.settings.seed, lambda name: target.lacks(name) is None, quantizes)
    seconds = minutes * 60
    known = KnownDefects(None if expectations else ())
    exploration = _Exploration(
        setup, out, Causes(known, time.monotonic() + seconds + _GRACE_SECONDS)
    )
    next_line = _LINE_SECONDS
    with (
        tqdm(total=seconds, bar_format=_BAR, disable=None, leave=False) as bar,
        contextlib.suppress(KeyboardInterrupt),
    ):
        for case in itertools.islice(generated, cases):
            exploration.run(case)
            bar.set_description_str(exploration.status(), refresh=False)
            bar.update(min(exploration.elapsed, seconds) - bar.n)
            if exploration.elapsed >= seconds or exploration.rigs_fault is not None:
                break
            if bar.disable and exploration.elapsed >= next_line:
                next_line = int(exploration.elapsed) + _LINE_SECONDS
                print(f"{exploration.elapsed:4.0f} s  {exploration.status()}", flush=True)
    print(exploration.summary())
    if exploration.rigs_fault is not None:
        raise UsageError(f"Stopped early. {describe_rigs_fault(exploration.rigs_fault)}")
    if not exploration.found and not exploration.compared:
        raise UsageError("No case was run and compared. Allow more --minutes or --cases")
    return not exploration.found


def _in_turns(
    seed: int, offers: Callable[[str], bool], quantizes: bool
) -> Iterator[GeneratedCase | Usage]:
    """Yield chains of layers, with a usage from the table of operators after every few."""
    usages = generate_usages(seed, offers)
    for number, chain in enumerate(generate(seed, offers, quantizes), 1):
        yield chain
        if number % _CHAINS_FOR_A_USAGE == 0:
            yield from itertools.islice(usages, 1)
    yield from usages


class _Exploration:
    """Runs the cases of one `explore`, and counts what came of them."""

    def __init__(self, setup: TargetSetup, out: Path, causes: Causes) -> None:
        self.causes = causes
        self._usage_causes = UsageCauses(causes.known, causes.until, causes.expected)
        # Each new cause, with the command that goes on from what was saved of it.
        self.found: list[tuple[Cause | UsageCause, str]] = []
        self.compared = 0
        self.rigs_fault: Result | None = None
        self._setup = setup
        self._out = out
        self._started = time.monotonic()
        self._verdicts: Counter[Verdict] = Counter()
        self._left_on_cpu: Counter[str] = Counter()
        self._invalid: Counter[str] = Counter()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def run(self, case: GeneratedCase | Usage) -> None:
        setup = self._setup
        if isinstance(case, Usage):
            tried = attempt_usage(case, setup)
        else:
            setup = dataclasses.replace(setup, per_channel=case.per_channel)
            tried = attempt(build(case.graph), setup)
        result = tried.result
        if result.verdict is Verdict.NOT_RUN:
            raise UsageError(result.message)
        self._verdicts[result.verdict] += 1
        self.compared += bool(result.errors)
        if is_rigs_fault(result, setup):
            self.rigs_fault = result
        elif result.verdict is Verdict.NOT_DELEGATED:
            # A partitioner may decline any generated case. What it did take has been compared.
            symptom = Symptom.of(tried)
            self._left_on_cpu.update(symptom.left_on_cpu or [symptom.detail])
        elif result.verdict is Verdict.INVALID_CASE:
            self._invalid[result.main_line] += 1
        elif _has_only_a_lost_part(tried):
            self._invalid["A part of a concatenated output is too small for its scale"] += 1
        elif result.verdict is Verdict.INCONCLUSIVE:
            tqdm.write(f"Case {self._verdicts.total()} accuses no tool. {result}")
        elif result.verdict.is_failure:
            self._add_failure(case, tried, setup)

    def _add_failure(
        self, case: GeneratedCase | Usage, tried: ModelAttempt, setup: TargetSetup
    ) -> None:
        if isinstance(case, Usage):
            cause: Cause | UsageCause | None = self._usage_causes.add(case, tried, setup)
        else:
            cause = self.causes.add(case.graph, tried, setup)
        if cause is None:
            return
        folder = new_folder(self._out, f"{setup.target}-")
        if isinstance(cause, UsageCause):
            save_usage_failure(folder, cause.usage.name, cause.failure)
            self.found.append((cause, pytest_command_for(folder, setup)))
        else:
            save_failure(folder, cause.graph, cause.failure)
            self.found.append((cause, command_for("shrink", folder, cause.setup)))
        tqdm.write(f"Case {self._verdicts.total()} is new: {cause}: {cause.symptom}")
        sys.stdout.flush()

    def status(self) -> str:
        causes = self.causes
        return (
            f"{self._verdicts.total()} cases, {self._verdicts[Verdict.PASS]} passed, "
            f"{sum(causes.expected.values())} expected, {len(self.found)} new causes"
        )

    def summary(self) -> str:
        verdicts = ", ".join(f"{n} {verdict}" for verdict, n in self._verdicts.most_common())
        lines = [
            f"\n{self._verdicts.total()} cases on {self._setup.target} with seed "
            f"{self._setup.settings.seed}, in {self.elapsed:.0f} s: {verdicts or 'none'}"
        ]
        if self._left_on_cpu:
            left = ", ".join(f"{name} ({n})" for name, n in self._left_on_cpu.most_common())
            lines.append(f"\nLeft on the CPU, which is no finding here:\n{_wrapped(left)}")
        if self._invalid:
            lines.append("\nCases that could not be judged:")
            lines += [f"{n:4}  {why}" for why, n in self._invalid.most_common()]
        if self.causes.expected:
            lines.append("\nSet aside as expected:")
            lines += [f"{n:4}  {reason}" for reason, n in self.causes.expected.items()]
        lines.append("\nNew causes:" if self.found else "\nNothing new was found.")
        for cause, command in self.found:
            lines.append(f"{cause.count:4}  {cause}")
            if not cause.is_cut_down:
                lines.append(_wrapped(_NOT_CUT_DOWN))
            lines.append(_wrapped(str(cause.symptom)))
            lines.append(f"      {command}")
        return "\n".join(lines)


def _wrapped(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 94, break_long_words=False), " " * 6)


def _has_only_a_lost_part(tried: ModelAttempt) -> bool:
    """Say whether a generated model joins tensors of unlike sizes, which is no tool's defect."""
    result, broken = tried.result, tried.evidence.broken
    if result.link != Link.QUANTIZED_GRAPH or not broken or not broken.name or broken.later_links:
        return False
    # An output has this figure only if its noise as a whole is within the limit.
    wrong = [figures for figures in result.errors[broken.name] if "relative_error" in figures]
    return all("part_noise" in figures for figures in wrong)
