"""Asks a board what it is."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness.targets.boards.chipsets import chipset_in
from harness.targets.boards.faults import BoardFault
from harness.targets.boards.keeper import LockKeeper
from harness.targets.boards.transport import Transport

logger = logging.getLogger(__name__)

# The most telling first.
_SOC_PROPERTIES = ("ro.soc.model", "ro.hardware", "ro.board.platform")
_EMULATOR_PROPERTIES = ("ro.kernel.qemu", "ro.boot.qemu")
_PROPERTIES = (
    *_SOC_PROPERTIES,
    *_EMULATOR_PROPERTIES,
    *("ro.product.model", "ro.serialno", "ro.build.version.release", "ro.build.fingerprint"),
)
_PROBE = (
    'echo; echo "machine=$(uname -m)"; echo "kernel=$(uname -sr)"; '
    'echo "sha256sum=$(command -v sha256sum)"; '
    "if command -v getprop >/dev/null; then "
    f'for name in {" ".join(_PROPERTIES)}; do echo "$name=$(getprop $name)"; done; '
    "else for name in model compatible serial-number; do file=/proc/device-tree/$name; "
    '[ ! -r $file ] || echo "$name=$(tr "\\000" " " <$file)"; done; fi'
)


@dataclass(frozen=True)
class BoardFacts:
    """What a board says about itself."""

    # Such as `aarch64-linux` or `aarch64-android`.
    platform: str
    chipset: str | None
    emulated: bool
    # For results. What the board does not say is left out.
    identity: Mapping[str, str]


def ask(transport: Transport, keeper: LockKeeper) -> BoardFacts:
    """Probe the board behind `transport`. Raises BoardFault if it does not answer."""
    logger.info("Probing the board at %s", transport.key)
    try:
        answer = transport.shell(keeper, _PROBE, "asking what it is", transport.brief)
    except BoardFault as fault:
        raise transport.explain(keeper, fault) from None
    return parse_facts(answer.output)


def parse_facts(output: str) -> BoardFacts:
    """Read the probe's `output`. Raises BoardFault for a board without sha256sum."""
    lines = re.findall(r"^([\w.-]+)=(.*)$", output, re.MULTILINE)
    said = {name: value.strip() for name, value in lines if value.strip()}
    if "sha256sum" not in said:
        text = "it has no sha256sum. It needs Android 8 or later, coreutils or BusyBox"
        raise BoardFault("lacking", text, output)
    android = said.get("ro.build.version.release")
    socs = [said[name] for name in (*_SOC_PROPERTIES, "compatible") if name in said]
    chipset = next(filter(None, map(chipset_in, socs)), None)
    identity = {
        "model": said.get("ro.product.model") or said.get("model"),
        "serial": said.get("ro.serialno") or said.get("serial-number"),
        "soc": next(iter(socs), None),
        "chipset": chipset,
        "os": f"Android {android}" if android else said.get("kernel"),
        "build": said.get("ro.build.fingerprint"),
        "machine": said.get("machine"),
    }
    return BoardFacts(
        f"{said.get('machine')}-{'android' if android else 'linux'}",
        chipset,
        "1" in map(said.get, _EMULATOR_PROPERTIES) or "dummy-virt" in said.get("compatible", ""),
        {name: value for name, value in identity.items() if value},
    )
