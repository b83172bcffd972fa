"""junit.xml, as Jenkins and GitLab read it."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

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

from harness.reports.digest import Digest, Row
from harness.reports.standing import Standing
from harness.reports.text import headline
from harness.verdicts import Verdict

# These say nothing about the toolchain, as an error in JUnit says nothing about the subject.
_ERRORS = (Verdict.INFRA_ERROR, Verdict.INVALID_CASE)
_CASES_AT_ONCE = 500


def junit_xml(digest: Digest) -> Iterator[str]:
    """In pieces, since the whole tree of a long run would take hundreds of megabytes."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield _opening(_with_totals(JUnitXml("etconform"), digest.rows))
    for name, group in itertools.groupby(digest.rows, lambda row: row.suite):
        rows = list(group)
        suite = _with_totals(TestSuite(name), rows)
        suite.skipped = sum(row.standing not in (Standing.PASSED, Standing.FAILED) for row in rows)
        yield _opening(suite)
        cases = map(_case, rows, _names(rows))
        while batch := list(itertools.islice(cases, _CASES_AT_ONCE)):
            holder = Element("cases")
            holder.extend(batch)
            yield _text(holder).removeprefix("<cases>").removesuffix("</cases>") + "\n"
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _text(element: Element) -> str:
    data: bytes = element.tostring()
    return data.decode()


def _opening(childless: Element) -> str:
    return _text(childless).removesuffix("/>").rstrip() + ">\n"


def _with_totals(element: TestSuite | JUnitXml, rows: Sequence[Row]) -> TestSuite | JUnitXml:
    failed = [row for row in rows if row.standing is Standing.FAILED]
    errors = sum(row.verdict in _ERRORS for row in failed)
    element.tests, element.failures, element.errors = len(rows), len(failed) - errors, errors
    element.time = round(sum(row.seconds for row in rows), 3)
    return element


def _names(rows: Sequence[Row]) -> Iterator[str]:
    """pytest's own, made unique: GitLab keeps only one of the cases that share a name."""
    names = [row.id.split("::", 1)[-1] for row in rows]
    shared = Counter(names)
    seen: Counter[str] = Counter()
    for row, name in zip(rows, names, strict=True):
        if shared[name] > 1 and row.setup.device:
            name = f"{name} on {row.setup.device}"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _case(row: Row, name: str) -> TestCase:
    case = TestCase(name, row.suite, round(row.seconds, 3))
    properties = Properties()
    properties.extend(
        Property(key, value)
        for key, value in (
            ("verdict", row.verdict),
            ("target", row.setup.target),
            ("device", row.setup.device or "none"),
            ("device_kind", row.setup.kind or "none"),
            ("seed", str(row.seed)),
            ("attempts", str(len(row.earlier_attempts) + 1)),
        )
    )
    case.append(properties)
    if row.standing is Standing.FAILED:
        kind = Error if row.verdict in _ERRORS else Failure
        failure = kind(f"{row.word}: {headline(row.message)}", row.word)
        failure.text = "\n".join(_failure_text(row))
        case.append(failure)
    elif row.standing in (Standing.EXPECTED, Standing.WAIVED):
        skipped = Skipped(f"{row.standing} {row.verdict}: {row.excuse}")
        skipped.text = row.message
        case.append(skipped)
    elif row.standing is not Standing.PASSED:
        case.append(Skipped(f"{row.verdict}: {headline(row.message, 400)}"))
    return case


def _failure_text(row: Row) -> Iterator[str]:
    yield f"{row.word} at stage {row.stage}: {row.message}"
    if row.excuse:
        yield f"An expectation says otherwise: {row.excuse}"
    for number, attempt in enumerate(row.earlier_attempts, 1):
        yield f"Attempt {number}: {attempt}"
    if row.evidence:
        yield f"Evidence: {row.evidence}"
    if row.repeat:
        yield f"Repeat with: {row.repeat}"
