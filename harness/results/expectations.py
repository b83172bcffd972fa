"""Known defects of the toolchain, kept in TOML beside the suites. They never change a verdict."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from harness.core.errors import UsageError, choices
from harness.core.stored import Items, Record, read_toml, validated
from harness.core.toolchain import PACKAGES
from harness.core.verdicts import Stage, Verdict
from harness.interfaces.registry import load_target, target_names
from harness.results.error_limits import ErrorLimit, measured_errors
from harness.results.result import Result

logger = logging.getLogger(__name__)

FORMAT = 2
FOLDER = "expectations"
ODD_SPACE = re.compile(r"[\xa0\u2000-\u200b\u202f\u3000\ufeff]")

_ONE_OR_MANY = BeforeValidator(lambda given: [given] if isinstance(given, str | dict) else given)


def _plainly_spaced(text: str) -> str:
    if found := ODD_SPACE.search(text):
        raise ValueError(
            f"it holds U+{ord(found[0]):04X}, as text pasted from a web page may, so it would "
            "match nothing. Type it again"
        )
    return text


def _are_ranges(toolchain: dict[str, str]) -> dict[str, str]:
    for package, versions in toolchain.items():
        if package not in PACKAGES:
            raise ValueError(f"'{package}' is unknown. {choices(package, PACKAGES)}")
        try:
            SpecifierSet(versions or "none")
        except InvalidSpecifier:
            raise ValueError(f"'{versions}' is no range; write one like '>=1.5,<1.7'") from None
    return toolchain


Ranges = Annotated[dict[str, str], AfterValidator(_are_ranges)]
_Text = Annotated[str, AfterValidator(_plainly_spaced)]
Patterns = Annotated[tuple[_Text, ...], _ONE_OR_MANY, Field(min_length=1)]


def can_be_expected(verdict: Verdict) -> bool:
    """Say whether a verdict can be the toolchain's fault."""
    blames_no_tool = (Verdict.INFRA_ERROR, Verdict.INVALID_CASE, Verdict.INCONCLUSIVE)
    return verdict.is_failure and verdict not in blames_no_tool


def fits(name: str, *patterns: str) -> bool:
    """Say whether a name fits any shell-style pattern, whatever its case and the spaces around."""
    return any(fnmatchcase(name.strip().lower(), pattern.strip().lower()) for pattern in patterns)


def in_ranges(versions: Mapping[str, str], ranges: Mapping[str, str]) -> bool:
    """Say whether each package that `ranges` names has a version in its range."""
    return all(
        package in versions and SpecifierSet(wanted).contains(versions[package], prereleases=True)
        for package, wanted in ranges.items()
    )


class Expectation(Record):
    """One known defect: where it shows, and how. docs/expectations.md describes the fields."""

    suite: Patterns
    case: Patterns
    target: Patterns
    verdict: Verdict
    stage: Stage
    message: _Text = Field(min_length=1)
    toolchain: Ranges = Field(min_length=1)
    reason: str = Field(min_length=1)
    # Narrows it to some of the target's settings, such as a MAC count.
    settings: dict[str, Patterns] = {}
    # The limits of a mismatch. Format 1 has none, and without them no mismatch is excused.
    error: Annotated[tuple[ErrorLimit, ...], _ONE_OR_MANY] = ()
    # The most that a `not_delegated` may leave on the CPU, with a name for each call.
    left_on_cpu: Annotated[tuple[_Text, ...] | None, _ONE_OR_MANY] = None

    @property
    def lacks_limits(self) -> bool:
        """Whether it expects a mismatch without saying how large."""
        return self.verdict is Verdict.MISMATCH and not self.error

    def names(self, suite: str, case: str, target: str | None) -> bool:
        """Say whether its patterns fit a test. A target of None is one that is not known yet."""
        on_target = target is None or fits(target, *self.target)
        return on_target and fits(suite, *self.suite) and fits(case, *self.case)

    def covers(self, result: Result) -> bool:
        """Say whether it speaks of this case, on this target, with this toolchain."""
        return (
            self.names(result.suite, result.case, result.target)
            and all(
                fits(str(result.settings.get(key)), *patterns)
                for key, patterns in self.settings.items()
            )
            and in_ranges(result.toolchain, self.toolchain)
        )

    def matches(self, result: Result) -> bool:
        """Say whether a failure is of its kind and breaks no other link, whatever its size."""
        links = {limit.link for limit in self.error}
        if links and any(error.link not in links for error in measured_errors(result)):
            return False
        alike = (result.verdict, result.stage) == (self.verdict, self.stage)
        return alike and re.search(self.message, result.message, re.DOTALL) is not None

    def excuses(self, result: Result) -> bool:
        """Say whether a failure is of its kind, in its place, and no larger than it allows."""
        if not self.matches(result):
            return False
        if self.verdict is Verdict.MISMATCH:
            errors = measured_errors(result)
            return bool(errors) and all(
                any(limit.contains(error) for limit in self.error) for error in errors
            )
        return self.left_on_cpu is None or Counter(result.left_on_cpu) <= Counter(self.left_on_cpu)

    @model_validator(mode="after")
    def _limits_fit_the_verdict(self) -> Self:
        if self.error and self.verdict is not Verdict.MISMATCH:
            raise ValueError("only a 'mismatch' takes `error`; remove it")
        if self.left_on_cpu is not None and self.verdict is not Verdict.NOT_DELEGATED:
            raise ValueError("only a 'not_delegated' takes `left_on_cpu`; remove it")
        return self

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


class _ExpectationFile(Record):
    format: Literal[1, 2]
    expect: Items[Expectation] = ()


def load_expectations(test_folder: Path) -> list[Expectation]:
    """Read the expectations for the tests in a folder. Raises as `read_expectations` does."""
    return [entry for path in expectation_files(test_folder) for entry in read_expectations(path)]


def expectation_files(test_folder: Path) -> list[Path]:
    """List the expectation files beside a folder's tests, in whichever letter case."""
    return toml_files(test_folder, FOLDER)


def toml_files(parent: Path, name: str) -> list[Path]:
    """List the TOML files in the folder `name` of `parent`, in whichever letter case."""
    folders = parent.glob("".join(f"[{letter}{letter.upper()}]" for letter in name))
    paths = (path for folder in folders for path in folder.glob("*.[tT][oO][mM][lL]"))
    # Editors and macOS leave hidden files beside the ones that they save.
    return sorted(path for path in paths if not path.name.startswith("."))


def read_expectations(path: Path) -> tuple[Expectation, ...]:
    """Read one file, of any format.

    Raises:
        UsageError: It is malformed, or names a target or a setting that does not exist.
    """
    logger.info("Reading the expectations in %s", path)
    expectations = validated(_ExpectationFile, read_toml(path), path, FORMAT).expect
    for number, expectation in enumerate(expectations):
        _require_known_names(expectation, f"{path}: expect[{number}]")
    return expectations


def require_installed_targets(patterns: Sequence[str], where: str) -> None:
    """Raise UsageError, which starts with `where`, if a pattern fits no installed target."""
    installed = target_names()
    for pattern in patterns:
        if not any(fits(name, pattern) for name in installed):
            raise UsageError(
                f"{where}.target: '{pattern}' fits no installed target. Correct it, or install "
                f"the package that provides it. {choices(pattern, installed)}"
            )


def _require_known_names(expectation: Expectation, where: str) -> None:
    require_installed_targets(expectation.target, where)
    if not expectation.settings:
        return
    installed = target_names()
    targets = [load_target(name, None) for name in installed if fits(name, *expectation.target)]
    known = {key for target in targets for key in target.settings}
    for key in expectation.settings:
        if key not in known:
            remedy = choices(key, known) if known else "They have none, so remove it"
            raise UsageError(f"{where}.settings: its targets have no setting '{key}'. {remedy}")


def apply_expectations(result: Result, expectations: Sequence[Expectation]) -> Result:
    """Return `result` with the expectation that covers it, if any, and whether that was met."""
    covering = [expectation for expectation in expectations if expectation.covers(result)]
    # Where nothing ran, nothing was confirmed and nothing refuted.
    if not covering or result.verdict.is_skip:
        return result
    chosen = max(covering, key=lambda entry: (entry.excuses(result), entry.matches(result)))
    met = chosen.excuses(result)
    text = f"{chosen.verdict} at {chosen.stage}, matching '{chosen.message}': {chosen.reason}"
    if not met and (chosen.matches(result) or (chosen.error and measured_errors(result))):
        text += f"\n{_why_not_excused(chosen, result)}"
    return result.model_copy(update={"expected": met, "expectation": text})


def _why_not_excused(expectation: Expectation, result: Result) -> str:
    if expectation.lacks_limits:
        return (
            "It gives no `error`, so it cannot tell this mismatch from a worse one. Run with "
            "--report RUN, and `etconform expect RUN` proposes the figures."
        )
    allowed = expectation.error or expectation.left_on_cpu or ["nothing"]
    found = measured_errors(result) or result.left_on_cpu
    return (
        "The failure has grown or moved.\n"
        f"  Allowed: {', '.join(map(str, allowed))}\n  Found:   {', '.join(map(str, found))}"
    )
