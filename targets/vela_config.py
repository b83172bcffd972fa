"""Reads a user's own Vela config file, which a lab file names as `config_ini`."""

import configparser
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.limits import MAX_NESTING, MIB, SizeLimit, read_limited
from harness.core.stored import decode
from harness.programs.placement import ARM_SECTIONS

SYSTEM_CONFIG, MEMORY_MODE = "System_Config.", "Memory_Mode."
_LIMIT = SizeLimit("a Vela config file", MIB)
# ExecuTorch splits Vela's arguments at spaces, and Vela insists on this suffix.
_USABLE_NAME = re.compile(r"[\w.-]+\.ini", re.ASCII)
_MEMORIES, _PORTS = ("Sram", "Dram", "OnChipFlash", "OffChipFlash"), ("Axi0", "Axi1")
# The keys that decide placement. Vela takes their values only as they are spelt here.
_VALUES = {
    **dict.fromkeys(("axi0_port", "axi1_port"), _MEMORIES),
    **dict.fromkeys(("const_mem_area", "arena_mem_area", "cache_mem_area"), _PORTS),
}


@dataclass(frozen=True)
class VelaConfig:
    """A config file's content, without its path.

    Attributes:
        name: What Vela's arguments call it. ExecuTorch stores those in the program.
        text: Its content, with plain line ends.
        sections: The keys of each of its own sections.
    """

    name: str
    text: str = field(repr=False)
    sections: Mapping[str, Mapping[str, str]] = field(compare=False, repr=False)

    @property
    def digest(self) -> str:
        """Its name and the start of its content's SHA-256, as results record it."""
        return f"{self.name} {hashlib.sha256(self.text.encode()).hexdigest()[:16]}"

    def names(self, kind: str) -> list[str]:
        """Return the names of its own sections of the `kind` SYSTEM_CONFIG or MEMORY_MODE."""
        return [name.removeprefix(kind) for name in self.sections if name.startswith(kind)]

    def lineage(self, section: str) -> list[str]:
        """Return `section` and those that it inherits from. Raises UsageError if one is absent."""
        found = [section]
        while parent := self.sections.get(found[-1], {}).get("inherit"):
            if parent in found or len(found) > MAX_NESTING:
                raise UsageError(f"[{section}] of {self.name} inherits without end")
            if parent not in self.sections and parent not in ARM_SECTIONS:
                raise UsageError(f"[{found[-1]}] of {self.name} inherits the unknown [{parent}]")
            found.append(parent)
        return found

    def keys_of(self, section: str) -> dict[str, str]:
        """Return the keys of `section`, with those that it inherits. Raises UsageError."""
        keys = {
            key: value
            for name in reversed(self.lineage(section))
            for key, value in self.sections.get(name, ARM_SECTIONS.get(name, {})).items()
        }
        for key, allowed in _VALUES.items():
            if keys.get(key, allowed[0]) not in allowed:
                raise UsageError(
                    f"[{section}] of {self.name}: {key} is {keys[key]!r:.60}. "
                    f"Write exactly one of: {', '.join(allowed)}"
                )
        return keys


def read_vela_config(path: Path) -> VelaConfig:
    """Read the config file at `path`. Raises UsageError if it is absent, or is no such file."""
    text = decode(read_limited(path, _LIMIT), path)
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text, path.name)
    except configparser.Error as error:
        raise UsageError(f"{path} is not a valid .ini file: {error!s:.300}") from None
    name = path.name if _USABLE_NAME.fullmatch(path.name) else "vela.ini"
    config = VelaConfig(name, text, {title: dict(parser[title]) for title in parser.sections()})
    if not config.names(SYSTEM_CONFIG) and not config.names(MEMORY_MODE):
        raise UsageError(
            f"{path} has no section [{SYSTEM_CONFIG}NAME] or [{MEMORY_MODE}NAME]. Name a Vela "
            "config file, and check the letter case"
        )
    return config
