"""Refuses an ExecuTorch that etconform was not made for, before it fails in obscure ways."""

import functools
import os
from importlib.metadata import PackageNotFoundError, requires, version

from harness.core.errors import UsageError

_OVERRIDE = "ETCONFORM_ANY_EXECUTORCH"


@functools.cache
def require_supported_executorch(*, may_be_absent: bool = False) -> None:
    """Raise UsageError unless ExecuTorch's version is within etconform's requirements.

    With `may_be_absent`, it is no error that ExecuTorch is not installed.
    """
    from packaging.requirements import Requirement
    from packaging.version import InvalidVersion, Version

    if os.environ.get(_OVERRIDE, "0") not in ("", "0"):
        return
    declared = (line for line in requires("etconform") or () if line.startswith("executorch"))
    wanted = Requirement(next(declared))
    remedy = f"Run `pip install '{wanted}'`"
    try:
        found = version("executorch")
    except PackageNotFoundError:
        if may_be_absent:
            return
        raise UsageError(f"ExecuTorch is not installed. {remedy}") from None
    try:
        # A build from source is a pre-release of the version that it will become.
        supported = wanted.specifier.contains(Version(found).base_version)
    except InvalidVersion:
        supported = False
    if not supported:
        raise UsageError(
            f"ExecuTorch {found} is not supported. {remedy}, or set {_OVERRIDE}=1 to try it anyway"
        )
