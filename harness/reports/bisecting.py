"""Judges one commit's results for `git bisect`, and writes the commands that start a bisection."""

import shlex
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from harness.core.revisions import Revisions
from harness.core.verdicts import Stage, Verdict
from harness.results.result import Result

# Unless the user names a verdict, these make a commit bad.
ACCUSING = (
    *(Verdict.MISMATCH, Verdict.DOES_NOT_FIT, Verdict.NOT_DELEGATED, Verdict.LOWERING_ERROR),
    *(Verdict.RUNTIME_ERROR, Verdict.CRASH, Verdict.TIMEOUT),
)
# The rig's faults say nothing about a commit, so they cannot be sought.
SEEKABLE = (*ACCUSING, Verdict.INCONCLUSIVE, Verdict.INVALID_CASE, Verdict.UNSUPPORTED)


class CommitStatus(IntEnum):
    """The exit statuses that `git bisect run` understands."""

    GOOD = 0
    BAD = 1
    SKIP = 125


class SoughtFailure(NamedTuple):
    """The failure that makes a commit bad. `text` must be in its message, in any letter case."""

    verdicts: Sequence[Verdict] = ACCUSING
    stage: Stage | None = None
    text: str = ""

    def matches(self, result: Result) -> bool:
        """Say whether `result` is this failure, whatever an expectation says of it."""
        return (
            verdict_to_seek(result) in self.verdicts
            and self.stage in (None, result.stage)
            and self.text.casefold() in result.message.casefold()
        )


def verdict_to_seek(result: Result) -> Verdict | None:
    """Return the verdict that seeks this result, or None for a pass or a fault of the rig."""
    if result.verdict is Verdict.PASS and result.differs_from:
        return Verdict.MISMATCH
    return result.verdict if result.verdict in SEEKABLE and not result.import_failed else None


def judge_commit(
    results: Sequence[Result], is_whole: bool, exit_status: int, sought: SoughtFailure
) -> tuple[CommitStatus, str]:
    """Decide whether a commit is good, bad or to be skipped, and say why.

    Args:
        results: Those of one run at the commit.
        is_whole: Whether that run finished, and has a result for every test.
        exit_status: That of the command which made the run.
        sought: The failure that makes it bad.
    """
    for result in filter(sought.matches, results):
        return CommitStatus.BAD, _summary(result)
    for result in results:
        if result.import_failed:
            return CommitStatus.SKIP, f"A module does not import. {_summary(result)}"
        if not result.is_clean_pass:
            is_untested = verdict_to_seek(result) is None
            why = "The case was not tested" if is_untested else "This is not the failure sought"
            return CommitStatus.SKIP, f"{why}. {_summary(result)}"
    if not is_whole or not results:
        lack = "left results out" if results else "gave no result"
        return CommitStatus.SKIP, f"The command {lack}, and ended with the status {exit_status}."
    # A pass fails its test if an expectation says that it should not pass.
    if exit_status != 0 and not (exit_status == 1 and any(own.expectation for own in results)):
        return CommitStatus.SKIP, f"Every case passed, but the exit status was {exit_status}."
    return CommitStatus.GOOD, "Every case passed."


def _summary(result: Result) -> str:
    said = "The devices differ" if result.verdict is Verdict.PASS else result.main_line
    return f"{result.id}: {result.verdict} at the stage {result.stage}: {said}"


def bisect_commands(old: Revisions, new: Revisions, verdict: Verdict, repeat: str) -> Iterator[str]:
    """Yield the shell commands that seek `verdict`, for each tool whose commit differs.

    `repeat` is the failing result's command. Nothing is yielded if that is no command, or is a
    replay, which lowers nothing.
    """
    try:
        words = shlex.split(repeat)
    except ValueError:
        return
    runner = "./run " if words[:1] == ["./run"] else ""
    if words[:2] == ["etconform", "replay"]:
        return
    case = shlex.join(words[1:] if runner else words)
    for name, before in old.items():
        after = new.get(name, before)
        # The command cannot be relied on while its own source moves.
        if name != "etconform" and before.commit and after.commit and before.commit != after.commit:
            git = f"git -C {shlex.quote(f'path/to/{name}')} bisect"
            yield f"{git} start {after.commit:.12} {before.commit:.12}"
            yield f'{runner}{git} run etconform bisect -C "$PWD" --verdict={verdict} {case}'
