"""Looks inside the delegates of the back ends that etconform knows."""

import contextlib
import dataclasses
from collections.abc import Mapping

from harness.programs.flatbuffer import Bytes, Flatbuffer, FormatError
from harness.programs.program import Arithmetic, Delegate
from harness.programs.xnnpack import read_xnnpack

ETHOS_U, EXYNOS, TOSA, XNNPACK = "EthosUBackend", "EnnBackend", "TOSABackend", "XnnpackBackend"
# The back end that a built-in target delegates to, by the part of its name before any underscore.
BACKEND_IDS = {
    "cpu": None,
    "exynos": EXYNOS,
    "portable": None,
    "tosa": TOSA,
    "u55": ETHOS_U,
    "u65": ETHOS_U,
    "u85": ETHOS_U,
    "xnnpack": XNNPACK,
}


def read_delegate(delegate: Delegate, named_data: Mapping[str, Bytes]) -> Delegate:
    """Return `delegate` with what its blob and its compile specs say.

    A blob that cannot be read adds nothing. Whether it runs is for a device to say.
    """
    with contextlib.suppress(FormatError):
        if delegate.backend == XNNPACK:
            return read_xnnpack(delegate)
        if delegate.backend == ETHOS_U:
            # It brings the emulator's modules, which other programs need not wait for.
            from harness.programs.ethos_u import read_ethos_u

            return read_ethos_u(delegate, named_data)
        if delegate.backend == TOSA:
            is_integer = b"+INT" in delegate.compile_specs.get("tosa_spec", b"")
            arithmetic = frozenset({Arithmetic.INT8} if is_integer else ())
            return dataclasses.replace(delegate, is_understood=True, arithmetic=arithmetic)
        if delegate.backend == EXYNOS:
            options = Flatbuffer(delegate.compile_specs.get("enn_compile_options", b""))
            chipset = options.root("EETO").integer(0, "i")
            return dataclasses.replace(delegate, settings={"chipset": f"E{chipset}"})
    return delegate
