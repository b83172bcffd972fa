"""What it means for two failures to be alike, whatever their sizes and names."""

import re
from dataclasses import dataclass
from typing import Self

from harness.core.verdicts import Stage, Verdict
from harness.finding.attempts import ModelAttempt
from harness.judging.judge import ProblemKind
from harness.judging.rules import RULES, QuantizedRule
from harness.results.result import Result

# An error beyond these is no matter of rounding, under any rule.
_GROSS = {
    "max_steps": max(rule.max_steps for rule in RULES.values() if isinstance(rule, QuantizedRule)),
    "max_share_of_bound": 100,
}
_WRONG_VALUES, _SLIGHTLY_WRONG_VALUES = "wrong values", "slightly wrong values"
# What differs between two errors of one cause, and what stands in for it.
_PARTICULARS = (
    (r"\b[A-Z] [\d:.]+ executorch:([\w.]+):\d+\]", r"\1:"),
    (r"(?<![\w.])/[\w./-]+", "PATH"),
    (r"[\[(][\d\s,.+-]*[\])]", "[]"),
    (r"(?<=[a-z])_\d+\b", ""),
    (r"(?<![A-Za-z\d])(0x[\da-f]+|-?\d+(\.\d+)?(e[-+]?\d+)?)", "N"),
)
_LINE_LIMIT = 200


@dataclass(frozen=True)
class Symptom:
    """A failure without its particulars. Equal symptoms may have one cause."""

    verdict: Verdict
    stage: Stage
    # The broken link of a mismatch.
    link: str | None
    detail: str
    # The operators behind a `not_delegated`.
    left_on_cpu: tuple[str, ...] = ()

    @classmethod
    def of(cls, failure: ModelAttempt) -> Self:
        """Return the symptom of `failure`."""
        result = failure.result
        left: tuple[str, ...] = ()
        if result.verdict is Verdict.MISMATCH:
            detail = _kind_of_mismatch(failure)
        elif result.verdict is Verdict.NOT_DELEGATED:
            left = tuple(_work_left(result))
            detail = ", ".join(left) or "nothing was delegated"
        else:
            lines = (failure.evidence.cause or result.message).strip().splitlines()
            if result.verdict is Verdict.CRASH:
                # How the process died is followed by the end of its log, whose last line says why.
                del lines[1:-1]
            detail = _gist("\n".join(lines))
        return cls(result.verdict, result.stage, result.link, detail, left)

    def shown_by(self, trial: ModelAttempt) -> bool:
        """Say whether `trial` fails in this way. It may fail more plainly, never more faintly."""
        other = Symptom.of(trial)
        if (other.verdict, other.stage, other.link) != (self.verdict, self.stage, self.link):
            return False
        if other.left_on_cpu:
            return set(other.left_on_cpu) <= set(self.left_on_cpu)
        worse = (self.detail, other.detail) == (_SLIGHTLY_WRONG_VALUES, _WRONG_VALUES)
        return worse or other.detail == self.detail

    def __str__(self) -> str:
        if self.link:
            return f"{self.verdict}: {self.detail} from the {self.link}"
        return f"{self.verdict} at {self.stage}: {self.detail}"


def _work_left(result: Result) -> list[str]:
    """Name the operators on the CPU. Quantize steps stay there only because others do."""
    left = sorted(set(result.left_on_cpu))
    return [name for name in left if not name.startswith("quantized_decomposed.")] or left


def _kind_of_mismatch(failure: ModelAttempt) -> str:
    if (broken := failure.evidence.broken) is None:
        return _WRONG_VALUES
    if broken.kind is ProblemKind.NON_FINITE:
        return "NaN or infinity"
    if broken.kind is ProblemKind.STRUCTURE or broken.name is None:
        return "a wrong shape or dtype"
    within_limits = [
        figure <= limit
        for figures in failure.result.errors[broken.name]
        for name, limit in _GROSS.items()
        if (figure := figures.get(name)) is not None
    ]
    return _SLIGHTLY_WRONG_VALUES if within_limits and all(within_limits) else _WRONG_VALUES


def _gist(error: str) -> str:
    """Return the first two lines of a tool's error, without its numbers, names and paths."""
    for pattern, stand_in in _PARTICULARS:
        error = re.sub(pattern, stand_in, error)
    lines = [" ".join(line.split()) for line in error.splitlines() if line.strip()]
    return " | ".join(line[:_LINE_LIMIT] for line in lines[:2])
