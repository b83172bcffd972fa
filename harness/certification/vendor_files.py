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
    format: Literal[1]
    vendor: _Text
    product: _Text
    version: str = ""
    contact: str = ""
    notes: str = ""

    def labelled(self) -> dict[str, str]:
        fields = self.model_dump(exclude={"format"}, exclude_defaults=True)
        return {name.capitalize(): text for name, text in fields.items()}


class Waiver(Record):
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
        return _fits(self.target, target)

    def names(self, suite: str, case: str) -> bool:
        return _fits(self.suite, suite) and _fits(self.case, case)


class _WaiverFile(Record):
    format: Literal[1]
    waive: Items[Waiver] = ()


def parse_statement(data: bytes, path: Path) -> Statement:
    return validated(Statement, parse_toml(data, path), path, FORMAT)


def parse_waivers(data: bytes, path: Path) -> tuple[Waiver, ...]:
    return validated(_WaiverFile, parse_toml(data, path), path, FORMAT).waive


def _fits(patterns: Sequence[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
