"""Reads what an Ethos-U delegate was compiled for, and the memory that it needs."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping

from fvp.ethosu import EmulatorError
from fvp.ethosu.blob import Blob
from fvp.ethosu.footprint import bytes_used
from fvp.ethosu.memory import FAST_SCRATCH_REGION
from fvp.ethosu.stream.payload import unpack_payload
from fvp.ethosu.stream.program import decode_program
from harness.programs.flatbuffer import Bytes
from harness.programs.program import Arithmetic, Delegate

_VELA_FLAG = re.compile(r"(?<!\S)--(accelerator-config|system-config|memory-mode)[= ]+(\S+)")
_MODES_WITHOUT_FAST_SCRATCH = ("Shared_Sram", "Sram_Only")
_SETTING_NAMES = {
    "accelerator-config": "npu",
    "system-config": "system_config",
    "memory-mode": "memory_mode",
}


def read_ethos_u(delegate: Delegate, named_data: Mapping[str, Bytes]) -> Delegate:
    """Read Vela's options from the compile specs, and the NPU from the command stream itself."""
    flags = delegate.compile_specs.get("compile_flags", b"").decode(errors="replace")
    # Vela takes the last of a repeated option.
    settings = {_SETTING_NAMES[flag]: value for flag, value in _VELA_FLAG.findall(flags)}
    delegate = dataclasses.replace(
        delegate, settings=settings, arithmetic=frozenset({Arithmetic.INT8})
    )
    keys = []

    def fetch(key: str) -> bytes:
        keys.append(key)
        return bytes(named_data.get(key, b""))

    with contextlib.suppress(EmulatorError):
        blob = Blob(bytes(delegate.blob), fetch)
        commands, _ = blob.block("cmd_data"), blob.block("weight_data")
        edges = (*blob.tensors("inputs"), *blob.tensors("outputs"))
        is_wide = any(tensor.element_bytes == 2 for tensor in edges)
        delegate = dataclasses.replace(
            delegate,
            is_understood=True,
            arithmetic=frozenset({Arithmetic.INT16 if is_wide else Arithmetic.INT8}),
            scratch_bytes=_size(blob, "scratch_size"),
            state_bytes=_size(blob, "persistent_size") if "persistent_size" in blob else 0,
            data_keys=tuple(keys),
        )
        npu = str(unpack_payload(commands)[0])
        delegate = dataclasses.replace(delegate, settings={**settings, "npu": npu})
        # ExecuTorch does not store this size, so only the commands can tell it.
        fast_scratch = 0
        if "u55" not in npu and settings.get("memory_mode") not in _MODES_WITHOUT_FAST_SCRATCH:
            fast_scratch = bytes_used(decode_program(commands), FAST_SCRATCH_REGION)
        return dataclasses.replace(delegate, fast_scratch_bytes=fast_scratch)
    return delegate


def _size(blob: Blob, name: str) -> int:
    # Not `Blob.region_size`, which refuses a size that is too large to emulate.
    return int.from_bytes(blob.block(name)[:4], "little")
