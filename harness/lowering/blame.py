"""Turn an exception in a stage into a verdict that names the party at fault."""

import contextlib
import errno
import traceback
from collections.abc import Iterator
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.verdicts import Failure, Stage, Verdict

_MESSAGE_LIMIT = 1500
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_VERDICTS = {Stage.EAGER: Verdict.INVALID_CASE, Stage.REFERENCE: Verdict.INFRA_ERROR}


@contextlib.contextmanager
def blaming(stage: Stage) -> Iterator[None]:
    """Turn an exception in the block into a Failure at `stage`.

    The stage says who is at fault: the case at `eager`, etconform at `reference`, and otherwise
    the toolchain. An inner block's verdict stands.
    """
    try:
        yield
    except (Failure, UsageError):
        raise
    # Vela reports some errors by exiting.
    except (Exception, SystemExit) as error:
        raise stage_failure(stage, error) from error


def stage_failure(stage: Stage, error: BaseException) -> Failure:
    """Return a Failure at `stage` that names `error` and its first cause, which may be wrapped."""
    cause = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    wrapped = None if cause is error else _describe(cause)
    message = _describe(error) + (f"\nCause: {wrapped}" if wrapped else "")
    verdict = _VERDICTS.get(stage, Verdict.LOWERING_ERROR)
    if stage is Stage.REFERENCE:
        message = f"etconform could not work out the expected outputs. {message}"
    if isinstance(cause, MemoryError):
        verdict = Verdict.INFRA_ERROR
    if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
        verdict, wrapped = Verdict.INFRA_ERROR, None
        message = (
            f"Cannot write a temporary file: {cause.strerror}. "
            "Free some space, set TMPDIR, or raise the limit on the size of files (ulimit -f)"
        )
    failure = Failure(verdict, message, "".join(traceback.format_exception(error)), stage)
    failure.cause, failure.import_failed = wrapped, _is_from_import(cause)
    return failure


def _is_from_import(error: BaseException) -> bool:
    """Say whether a module was absent, did not compile, or raised `error` as it was loaded."""
    # A graph's generated code is compiled and executed too, but has no file.
    if isinstance(error, SyntaxError):
        return Path(error.filename or "").is_file()
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, ImportError) or any(
        frame.f_code.co_name == "<module>"
        and frame.f_code.co_filename == frame.f_globals.get("__file__")
        for frame in frames
    )


def _describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".strip()
    return text if len(text) <= _MESSAGE_LIMIT else f"{text[:_MESSAGE_LIMIT]} [more in the log]"
