"""The two files that a vendor writes: the statement and the waivers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator

from harness.core.stored import Items, Record, parse_toml, validated
from harness.core.verdicts import Verdict

FORMAT = 1

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Patterns = Annotated[
    tuple[_Text, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


class Statement(Record):
    """The content of statement.toml: who is certifying which product."""

    format: Literal[1]
    vendor: _Text
    product: _Text
    version: str = ""
    contact: str = ""
    notes: str = ""

    def labelled(self) -> dict[str, str]:
        """Return the fields that were filled in, under the labels that reports show."""
        fields = self.model_dump(exclude={"format"}, exclude_defaults=True)
        return {name.capitalize(): text for name, text in fields.items()}


class Waiver(Record):
    """A vendor's reason for excusing the failures of the cases that its glob patterns match."""

    suite: _Patterns
    case: _Patterns
    reason: _Text
    target: _Patterns = ("*",)
    # Narrows it to one way of failing.
    verdict: Verdict | None = None

    @field_validator("verdict", mode="before")
    @classmethod
    def _in_any_letter_case(cls, verdict: object) -> object:
        return verdict.strip().lower() if isinstance(verdict, str) else verdict

    def is_for(self, target: str) -> bool:
        """Return whether the waiver applies to `target`."""
        return _fits(self.target, target)

    def names(self, suite: str, case: str) -> bool:
        """Return whether the waiver's patterns match both `suite` and `case`."""
        return _fits(self.suite, suite) and _fits(self.case, case)


class _WaiverFile(Record):
    format: Literal[1]
    waive: Items[Waiver] = ()


def parse_statement(data: bytes, path: Path) -> Statement:
    """Parse `data`, the content of the statement `path`. Raises UsageError if it is invalid."""
    return validated(Statement, parse_toml(data, path), path, FORMAT)


def parse_waivers(data: bytes, path: Path) -> tuple[Waiver, ...]:
    """Parse `data`, the content of the waivers file `path`. Raises UsageError if it is invalid."""
    return validated(_WaiverFile, parse_toml(data, path), path, FORMAT).waive


def _fits(patterns: Sequence[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
