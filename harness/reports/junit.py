"""junit.xml, as Jenkins and GitLab read it."""

# junitparser annotates only some of its methods.
# mypy: allow-untyped-calls

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import TypeVar

from junitparser import (
    Error,
    Failure,
    JUnitXml,
    Properties,
    Property,
    Skipped,
    TestCase,
    TestSuite,
)
from junitparser.junitparser import Element

from harness.reports.digest import Digest, Row, RowSetup
from harness.reports.meanings import NO_ACCUSATION
from harness.reports.standing import Standing
from harness.reports.text import first_line, printable

_CASES_AT_ONCE = 500
_Totalled = TypeVar("_Totalled", TestSuite, JUnitXml)


def junit_xml(digest: Digest) -> Iterator[str]:
    """Yield the file in pieces, since the tree of a long run would take hundreds of megabytes."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    root = _with_totals(JUnitXml("etconform"), digest.rows)
    if digest.gaps:
        root.tests, root.errors = root.tests + 1, root.errors + 1
    yield _opening(root)
    if digest.gaps:
        yield _text(_gaps_suite(digest)) + "\n"
    for name, group in itertools.groupby(digest.rows, lambda row: row.suite):
        rows = list(group)
        suite = _with_totals(TestSuite(name), rows)
        suite.skipped = sum(row.standing not in (Standing.PASSED, Standing.FAILED) for row in rows)
        if digest.started:
            suite.timestamp = f"{digest.started.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
        yield _opening(suite)
        names = _names(rows)
        for start in range(0, len(rows), _CASES_AT_ONCE):
            yield from _cases(rows[start : start + _CASES_AT_ONCE], names)
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _gaps_suite(digest: Digest) -> TestSuite:
    """Report the run's gaps as an error, since a CI server shows no warnings."""
    error = Error(f"The run is {digest.gaps.label}", digest.gaps.label)
    error.text = "\n".join(map(printable, digest.gaps))
    case = TestCase("the run is whole", "etconform", 0)
    case.append(error)
    suite = TestSuite("etconform")
    suite.add_testcase(case)
    return suite


def _text(element: Element) -> str:
    data: bytes = element.tostring()
    return data.decode()


def _opening(childless: Element) -> str:
    return _text(childless).removesuffix("/>").rstrip() + ">\n"


def _with_totals(element: _Totalled, rows: Sequence[Row]) -> _Totalled:
    failed = [row for row in rows if row.standing is Standing.FAILED]
    errors = sum(row.verdict in NO_ACCUSATION for row in failed)
    element.tests, element.failures, element.errors = len(rows), len(failed) - errors, errors
    element.time = round(sum(row.seconds for row in rows), 3)
    return element


def _names(rows: Sequence[Row]) -> Iterator[str]:
    """Yield pytest's names, made unique: GitLab keeps only one of the cases that share a name."""
    names = [row.id.split("::", 1)[-1] for row in rows]
    shared = Counter(names)
    seen: Counter[str] = Counter()
    for row, name in zip(rows, names, strict=True):
        if shared[name] > 1 and row.setup.device:
            name = f"{name} on {row.setup.device}"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _cases(rows: Sequence[Row], names: Iterator[str]) -> Iterator[str]:
    """Yield the cases' XML. Their properties are mostly alike, so each set is serialized once."""
    holder = Element("cases")
    holder.extend(map(_case, rows, names))
    text = _text(holder).removeprefix("<cases>").removesuffix("</cases>")
    first, *following = text.split(_text(Properties()))
    yield first
    for row, rest in zip(rows, following, strict=True):
        yield _properties(row.verdict, row.setup, row.seed, len(row.earlier_attempts) + 1)
        yield rest.replace("</testcase>", "</testcase>\n")


@functools.lru_cache(maxsize=1024)
def _properties(verdict: str, setup: RowSetup, seed: int, attempts: int) -> str:
    values = {
        "verdict": verdict,
        "target": setup.target,
        "device": setup.device or "none",
        "device_kind": setup.kind or "none",
        "seed": str(seed),
        "attempts": str(attempts),
    }
    properties = Properties()
    properties.extend(itertools.starmap(Property, values.items()))
    return _text(properties)


def _case(row: Row, name: str) -> TestCase:
    case = TestCase(name, row.suite, round(row.seconds, 3))
    case.append(Properties())
    if row.standing is Standing.FAILED:
        # In JUnit, an error says nothing about the subject.
        kind = Error if row.verdict in NO_ACCUSATION else Failure
        failure = kind(f"{row.word}: {first_line(row.main_line)}", row.word)
        failure.text = "\n".join(_failure_text(row))
        case.append(failure)
    elif row.standing in (Standing.EXPECTED, Standing.WAIVED):
        skipped = Skipped(f"{row.standing} {row.verdict}: {row.excuse}")
        skipped.text = row.message
        case.append(skipped)
    elif row.standing is not Standing.PASSED:
        case.append(Skipped(f"{row.verdict}: {first_line(row.main_line, 400)}"))
    return case


def _failure_text(row: Row) -> Iterator[str]:
    yield f"{row.word} at stage {row.stage}: {row.message}"
    if row.first_departure:
        yield f"First departure: {row.first_departure}"
    if row.excuse:
        yield f"An expectation says otherwise: {row.excuse}"
    for number, (attempt, _) in enumerate(row.earlier_attempts, 1):
        yield f"Attempt {number}: {attempt}"
    if row.evidence:
        yield f"Evidence: {row.evidence.folder}"
    if row.repeat:
        yield f"Repeat with: {row.repeat}"
