"""What the watch and its fork server say to each other."""

from typing import NamedTuple


class Request(NamedTuple):
    """Asks for one run.

    Attributes:
        arguments: pytest's arguments.
        journal: The file in which the run records the files that it uses.
        wanted: The file in which runs list what is worth loading in advance. With None, the server
            loads nothing, and the run is a fresh process.
    """

    arguments: list[str]
    journal: str
    wanted: str | None


class Ending(NamedTuple):
    """How a run ended.

    Attributes:
        status: The process's exit status. A negative one is a signal.
        has_finished: Whether pytest returned, as it does not after a crash.
        needs_fresh_process: Why the run stopped, if loading in advance could change its verdict.
        is_stale: Whether the server refused to run, since the toolchain's files have changed.
    """

    status: int = 0
    has_finished: bool = False
    needs_fresh_process: str | None = None
    is_stale: bool = False
