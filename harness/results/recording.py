"""Where results go. pytest's plugin installs a recorder for the length of each test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from harness.core.settings import Settings

if TYPE_CHECKING:
    from harness.core.values import Values
    from harness.core.verdicts import Failure
    from harness.judging.bundle import Bundle
    from harness.judging.judge import BrokenComparison
    from harness.results.declarations import Declaration
    from harness.results.result import Result


@dataclass(frozen=True)
class Identity:
    """What a result is called: its unique id, its suite and its case."""

    id: str
    suite: str
    case: str


@dataclass(frozen=True)
class Evidence:
    """What it takes to look into a failure, beside its result."""

    log: str
    bundle: Bundle | None = None
    output_sets: tuple[Values, ...] = ()
    # For a failure that came after the program was made, and before its bundle.
    program: bytes | None = None
    # Set where the outputs were judged, and a comparison failed.
    broken: BrokenComparison | None = None
    # The error that ended the attempt, without the notes that its result's message adds.
    cause: str | None = None
    # The number of the input set that shows the failure.
    input_set: int = 0

    def with_cause(self, failure: Failure) -> Evidence:
        """Return a copy that also says what `failure` was, and on which input set."""
        return replace(self, cause=failure.cause or failure.message, input_set=failure.input_set)


class Recorder:
    """Supplies a run's settings and receives its results. This base class keeps nothing."""

    @property
    def settings(self) -> Settings:
        """Return the options that a case runs under."""
        return Settings()

    def identify(self, module_name: str, target: str) -> Identity:
        """Name the result of running the module `module_name` on `target`."""
        return Identity(f"{module_name}-{target}", "adhoc", module_name)

    def record(self, result: Result, evidence: Evidence) -> Result:
        """Keep a result with its evidence, and return the result as it was recorded."""
        return result

    def record_retried(self, result: Result, evidence: Evidence) -> Result:
        """Keep the evidence of an attempt that was retried, and return its result."""
        return result

    def note_progress(self, unfinished: Result) -> None:
        """Note the result that stands if a chain of stages is never run."""

    def note_declaration(self, target: str, read: Callable[[], Declaration]) -> None:
        """Note what a target declares. `read` is called only if the run has yet to learn that."""

    def note_graph_check(self, result_id: str) -> None:
        """Note that a chain's graph was checked, which is a test even without a run."""


# Not a ContextVar: a test's own threads must reach its recorder too.
_recorders = [Recorder()]


def current_recorder() -> Recorder:
    """Return the recorder that was installed last."""
    return _recorders[-1]


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Send all results to `recorder` within the block."""
    _recorders.append(recorder)
    try:
        yield
    finally:
        _recorders.remove(recorder)
