"""Known defects of the toolchain, kept in TOML beside the suites. They never change a verdict."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import BeforeValidator, Field, field_validator

from harness.errors import choices
from harness.result import Result
from harness.stored import Record, read_toml, validated
from harness.toolchain import PACKAGES
from harness.verdicts import Stage, Verdict

FORMAT = 1
FOLDER = "expectations"
ODD_SPACE = re.compile(r"[\xa0\u2000-\u200b\u202f\u3000\ufeff]")

_Patterns = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1),
]


def can_be_expected(verdict: Verdict) -> bool:
    return verdict.is_failure and verdict not in (Verdict.INFRA_ERROR, Verdict.INVALID_CASE)


class Expectation(Record):
    suite: _Patterns
    case: _Patterns
    target: _Patterns
    verdict: Verdict
    stage: Stage
    message: str = Field(min_length=1)
    toolchain: dict[str, str] = Field(min_length=1)
    reason: str = Field(min_length=1)
    # Narrows it to some of the target's settings, such as a MAC count.
    settings: dict[str, _Patterns] = {}

    def names(self, suite: str, case: str, target: str | None) -> bool:
        """A target of None is one that is not known yet."""
        on_target = target is None or _any_fits(self.target, target)
        return on_target and _any_fits(self.suite, suite) and _any_fits(self.case, case)

    def covers(self, result: Result) -> bool:
        """Whether it speaks of this case, on this target, with this toolchain."""
        return (
            self.names(result.suite, result.case, result.target)
            and all(
                _any_fits(each, str(result.settings.get(key)))
                for key, each in self.settings.items()
            )
            and all(
                package in result.toolchain
                and SpecifierSet(versions).contains(result.toolchain[package], prereleases=True)
                for package, versions in self.toolchain.items()
            )
        )

    def matches(self, result: Result) -> bool:
        alike = (result.verdict, result.stage) == (self.verdict, self.stage)
        return alike and re.search(self.message, result.message, re.DOTALL) is not None

    @field_validator("suite", "case", "target", "message")
    @classmethod
    def _has_plain_spaces(cls, given: str | tuple[str, ...]) -> str | tuple[str, ...]:
        if found := ODD_SPACE.search("".join(given)):
            raise ValueError(
                f"it holds U+{ord(found[0]):04X}, as text pasted from a web page may, so it would "
                "match nothing. Type it again"
            )
        return given

    @field_validator("verdict")
    @classmethod
    def _is_a_finding(cls, verdict: Verdict) -> Verdict:
        if not can_be_expected(verdict):
            raise ValueError(f"'{verdict}' is no defect of the toolchain, so it cannot be expected")
        return verdict

    @field_validator("message")
    @classmethod
    def _is_a_pattern(cls, message: str) -> str:
        try:
            re.compile(message)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return message

    @field_validator("toolchain")
    @classmethod
    def _are_ranges(cls, toolchain: dict[str, str]) -> dict[str, str]:
        for package, versions in toolchain.items():
            if package not in PACKAGES:
                raise ValueError(f"'{package}' is unknown. {choices(package, PACKAGES)}")
            try:
                SpecifierSet(versions or "none")
            except InvalidSpecifier:
                raise ValueError(f"'{versions}' is no range; write one like '>=1.5,<1.7'") from None
        return toolchain


def _any_fits(patterns: Sequence[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class _File(Record):
    format: Literal[1]
    expect: tuple[Expectation, ...] = ()


def load_expectations(test_folder: Path) -> list[Expectation]:
    """Those for the tests in a folder."""
    return [each for path in expectation_files(test_folder) for each in read_expectations(path)]


def expectation_files(test_folder: Path) -> list[Path]:
    # Editors and macOS leave hidden files beside the ones that they save.
    paths = (test_folder / FOLDER).glob("*.toml")
    return sorted(path for path in paths if not path.name.startswith("."))


def read_expectations(path: Path) -> tuple[Expectation, ...]:
    return validated(_File, read_toml(path), path, FORMAT).expect


def apply_expectations(result: Result, expectations: Sequence[Expectation]) -> Result:
    """Notes the expectation that covers the result, if one does, and whether it was met."""
    covering = [each for each in expectations if each.covers(result)]
    # Where nothing ran, nothing was confirmed and nothing refuted.
    if not covering or result.verdict.is_skip:
        return result
    matched = next((each for each in covering if each.matches(result)), None)
    chosen = matched or covering[0]
    text = f"{chosen.verdict} at {chosen.stage}, matching '{chosen.message}': {chosen.reason}"
    return result.model_copy(update={"expected": matched is not None, "expectation": text})
