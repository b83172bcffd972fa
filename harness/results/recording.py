"""Where results go. pytest's plugin installs a recorder for the length of each test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.core.settings import Settings

if TYPE_CHECKING:
    from harness.core.values import Values
    from harness.judging.bundle import Bundle
    from harness.results.result import Result


@dataclass(frozen=True)
class Identity:
    id: str
    suite: str
    case: str


@dataclass(frozen=True)
class Evidence:
    """What it takes to look into a failure."""

    log: str
    bundle: Bundle | None = None
    output_sets: tuple[Values, ...] = ()
    # For a failure that came after the program was made, and before its bundle.
    program: bytes | None = None


class Recorder:
    """Outside pytest, results are only returned."""

    @property
    def settings(self) -> Settings:
        return Settings()

    def identify(self, module_name: str, target: str) -> Identity:
        return Identity(f"{module_name}-{target}", "adhoc", module_name)

    def record(self, result: Result, evidence: Evidence) -> Result:
        """Returns the result as it was recorded."""
        return result

    def record_retried(self, result: Result, evidence: Evidence) -> Result:
        """Keep the evidence of an attempt that is tried again. Its result goes into the last's."""
        return result

    def note_progress(self, unfinished: Result) -> None:
        """Takes the result that stands if a chain of stages is never run."""

    def note_graph_check(self, result_id: str) -> None:
        """Learns that a chain's graph was looked at, which is a test even without a run."""


# Not a ContextVar: a test's own threads must reach its recorder too.
_recorders = [Recorder()]


def current_recorder() -> Recorder:
    return _recorders[-1]


@contextlib.contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    _recorders.append(recorder)
    try:
        yield
    finally:
        _recorders.remove(recorder)
