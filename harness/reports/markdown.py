"""summary.md, for a CI job's page. It stays small whatever the size of the run."""

from collections import Counter
from collections.abc import Iterator

from harness.reports.digest import Digest, Row, TargetLine
from harness.reports.standing import Standing
from harness.reports.text import counted, first_line, markdown_table, markdown_text

_MOST_LISTED = 30


def markdown_summary(digest: Digest) -> Iterator[str]:
    """Yield summary.md in pieces: the counts, the warnings and the first few failures."""
    yield f"## {digest.title}: {digest.tally}\n\n"
    for sentence in digest.circumstances[:_MOST_LISTED]:
        yield f"{markdown_text(sentence)}\n\n"
    for note in digest.notes[:_MOST_LISTED]:
        yield f"> **Warning:** {markdown_text(note)}\n\n"
    if digest.statement:
        yield markdown_table(["Vendor's statement", ""], [list(pair) for pair in digest.statement])
    if digest.rows:
        yield _targets(digest)
    yield from _listing("Failures", [row for row in digest.rows if row.standing is Standing.FAILED])
    yield from _listing("Waived", [row for row in digest.rows if row.standing is Standing.WAIVED])
    absent = Counter(
        first_line(row.message, 400) for row in digest.rows if row.standing is Standing.NOT_RUN
    )
    if absent:
        yield "### Not run\n\n"
        reasons = absent.most_common(_MOST_LISTED)
        yield markdown_table(["Results", "Why"], [[f"{n:,}", reason] for reason, n in reasons])
    for toolchain, _ in digest.toolchains.most_common(_MOST_LISTED):
        versions = ", ".join(f"{package} {version}" for package, version in toolchain)
        yield f"Toolchain: {markdown_text(versions or 'not recorded')}\n\n"


def _targets(digest: Digest) -> str:
    shown = [kind for kind in Standing if digest.counts[kind]]
    rows = [
        [line.target, _devices(line)]
        + [f"{line.counts[kind]:,}" if line.counts[kind] else "" for kind in shown]
        for line in digest.target_lines()
    ]
    return markdown_table(["Target", "Ran on", *(kind.capitalize() for kind in shown)], rows)


def _devices(line: TargetLine) -> str:
    names = {
        setup.device + ("" if setup.device == setup.kind else f" ({setup.kind})")
        for setup in line.setups
        if setup.device
    }
    return ", ".join(sorted(names)) or "nothing"


def _listing(title: str, rows: list[Row]) -> Iterator[str]:
    if not rows:
        return
    yield f"### {title}\n\n"
    yield markdown_table(
        ["Suite", "Case", "Target", "Verdict", "Why"],
        [
            [
                row.suite,
                first_line(row.case),
                row.setup.target + (f" on {row.setup.device}" if row.setup.device else ""),
                row.word + (f" at {row.first_departure}" if row.first_departure else ""),
                first_line(row.excuse or "" if row.standing is Standing.WAIVED else row.main_line),
            ]
            for row in rows[:_MOST_LISTED]
        ],
    )
    if len(rows) > _MOST_LISTED:
        yield f"report.html has {counted(len(rows) - _MOST_LISTED, 'further result')}.\n\n"
