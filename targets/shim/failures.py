"""How the shim hands a verdict to etconform's FVP driver: as one line of JSON in its log.

Its other lines are for scripts that expect a firmware's words, and lose who is at fault.
"""

import json

from harness.core.verdicts import Failure, Verdict

_PREFIX = "fvp-shim failure: "
# The line must fit in the tail that is kept of a long log.
_MAX_MESSAGE_LENGTH = 8192


def failure_line(failure: Failure) -> str:
    """Return the line that carries `failure`."""
    fields = {"verdict": failure.verdict, "message": failure.message[:_MAX_MESSAGE_LENGTH]}
    return _PREFIX + json.dumps(fields)


def read_failure(log: str) -> Failure | None:
    """Return the failure that the shim's `log` carries, or None."""
    _, found, rest = log.rpartition(f"\n{_PREFIX}")
    if not found:
        return None
    fields = json.loads(rest.partition("\n")[0])
    return Failure(Verdict(fields["verdict"]), fields["message"], log)
