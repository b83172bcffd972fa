"""What it means for two failures to be alike, whatever their sizes and names."""

import re
from dataclasses import dataclass
from typing import Self

from harness.core.verdicts import Stage, Verdict
from harness.judging.rules import RULES, QuantizedRule
from harness.results.result import Result

# An error beyond these is no matter of rounding, under any rule.
_GROSS = {
    "max_steps": max(rule.max_steps for rule in RULES.values() if isinstance(rule, QuantizedRule)),
    "max_share_of_bound": 100,
}
_WRONG_VALUES, _SLIGHTLY_WRONG_VALUES = "wrong values", "slightly wrong values"
_PARTICULARS = (
    (r"\nThis was input set.*", ""),
    (r"\b[A-Z] [\d:.]+ executorch:([\w.]+):\d+\]", r"\1:"),
    (r" with status \w+ \(", " ("),
    (r"(?<![\w.])/[\w./-]+", "PATH"),
    (r"[\[(][\d\s,.+-]*[\])]", "[]"),
    (r"(?<=[a-z])_\d+\b", ""),
    (r"(?<![A-Za-z\d])(0x[\da-f]+|-?\d+(\.\d+)?(e[-+]?\d+)?)", "N"),
)
_LINE_LIMIT = 200


@dataclass(frozen=True)
class Symptom:
    verdict: Verdict
    stage: Stage
    # The broken link of a mismatch.
    link: str | None
    detail: str

    @classmethod
    def of(cls, result: Result) -> Self:
        if result.verdict is Verdict.MISMATCH:
            detail = _kind_of_mismatch(result)
        elif result.verdict is Verdict.NOT_DELEGATED:
            detail = ", ".join(_work_left(result)) or "nothing was delegated"
        else:
            detail = _gist(result.message)
        return cls(result.verdict, result.stage, result.link, detail)

    def shown_by(self, result: Result) -> bool:
        """A smaller model may fail more plainly than the first did, but never more faintly."""
        other = Symptom.of(result)
        if (other.verdict, other.stage, other.link) != (self.verdict, self.stage, self.link):
            return False
        if self.verdict is Verdict.NOT_DELEGATED:
            return set(other.detail.split(", ")) <= set(self.detail.split(", "))
        worse = (self.detail, other.detail) == (_SLIGHTLY_WRONG_VALUES, _WRONG_VALUES)
        return worse or other.detail == self.detail

    def __str__(self) -> str:
        if self.link:
            return f"{self.verdict}: {self.detail} from the {self.link}"
        return f"{self.verdict} at {self.stage}: {self.detail}"


def _work_left(result: Result) -> list[str]:
    """Quantize steps stay on the CPU only because their neighbours do."""
    left = sorted(set(result.left_on_cpu))
    return [name for name in left if not name.startswith("quantized_decomposed.")] or left


def _kind_of_mismatch(result: Result) -> str:
    if "NaN or infinity is misplaced" in result.message:
        return "NaN or infinity"
    if re.search(r"\): got \w+.*, expected |^Got ", result.message):
        return "a wrong shape or dtype"
    nearest = next((each for key, each in result.errors.items() if _is_of(key, result)), [])
    figures = [(each.get(name), limit) for each in nearest for name, limit in _GROSS.items()]
    known = [(figure, limit) for figure, limit in figures if figure is not None]
    slight = known and all(figure <= limit for figure, limit in known)
    return _SLIGHTLY_WRONG_VALUES if slight else _WRONG_VALUES


def _is_of(comparison: str, result: Result) -> bool:
    link, _, against = comparison.partition(" vs ")
    return f"The {link} departs from the {against} " in result.message


def _gist(message: str) -> str:
    """The line that says most: a wrapped error's cause, or a child's last words."""
    for pattern, stand_in in _PARTICULARS:
        message = re.sub(pattern, stand_in, message)
    message = message.rpartition("\nCause: ")[2]
    lines = [" ".join(line.split()) for line in message.splitlines() if line.strip()]
    return " | ".join(line[:_LINE_LIMIT] for line in lines[:2])
