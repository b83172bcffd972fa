"""Reads which of ExecuTorch's portable kernels the installed wheel holds.

A wheel has one library of CPU kernels, and no source for them. Where the library has an optimized
kernel, the portable one is left out, unless it shares a source file with one that is needed.
"""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from harness.core.verdicts import Failure, Verdict

_LIBRARY = "lib/libexecutorch_kernels_optimized.so"
_TABLE = "kernels/portable/functions.yaml"
# A mangled name in `torch::executor::native`: its length, then the name and the parameters.
_FUNCTION = re.compile(rb"_ZN5torch8executor6native(\d+)(\w+)")


@dataclass(frozen=True)
class PortableKernels:
    """The operators that have a portable kernel, named as in `aten::add.out`.

    Attributes:
        operators: All that ExecuTorch lists.
        replaced: Those for which the library registers an optimized kernel instead.
    """

    operators: frozenset[str]
    replaced: frozenset[str]


@functools.cache
def read_portable_kernels(executorch_root: Path) -> PortableKernels:
    """Compare ExecuTorch's table of portable kernels with the functions in its library.

    Raises:
        Failure: The install has no such table or library.
    """
    import yaml

    try:
        entries = yaml.safe_load((executorch_root / _TABLE).read_bytes())
        functions = kernel_functions(executorch_root)
    except OSError as error:
        message = (
            f"The portable kernels cannot be told from the optimized ones: {error}. "
            "Install ExecuTorch from a wheel, or use --device qemu"
        )
        raise Failure(Verdict.NOT_RUN, message) from None
    operators, replaced = set(), set()
    for entry in entries:
        name = (entry.get("op") or entry["func"]).partition("(")[0]
        operator = name if "::" in name else f"aten::{name}"
        operators.add(operator)
        for kernel in entry["kernels"]:
            function = kernel["kernel_name"].rpartition("::")[2]
            if function not in functions or f"opt_{function.lstrip('_')}" in functions:
                replaced.add(operator)
    return PortableKernels(frozenset(operators), frozenset(replaced))


def kernel_functions(executorch_root: Path) -> set[str]:
    """Return the names of the kernels' functions in the library. Optimized ones start `opt_`."""
    found = _FUNCTION.findall((executorch_root / _LIBRARY).read_bytes())
    return {name[: int(length)].decode() for length, name in found}
