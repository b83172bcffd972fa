"""Exynos chipsets, as people, boards and programs name them."""

import re
import struct

CHIPSETS = ("E9955", "E9965")
_MARKETED = {"2500": "E9955", "2600": "E9965"}
_PART_NUMBER = re.compile(r"(?<![a-z0-9])(?:s5e|erd|e|exynos[ _-]?|universal)?(9\d{3})(?!\d)")
_MARKETED_NAME = re.compile(r"exynos[ _-]?(2[56]00)(?!\d)")
_OPTIONS_IDENTIFIER = b"EETO"


def chipset_in(text: str) -> str | None:
    """Return the chipset named in `text`, such as `E9955` for `s5e9955` or `Exynos 2500`."""
    if named := _MARKETED_NAME.search(text.lower()):
        return _MARKETED[named[1]]
    found = _PART_NUMBER.search(text.lower())
    return f"E{found[1]}" if found else None


def compiled_for(program: bytes) -> str | None:
    """Return the chipset that the ENN delegates of `program` were compiled for, if it has any."""
    for found in re.finditer(_OPTIONS_IDENTIFIER, program):
        # The options are a FlatBuffer, whose root table starts with the chipset's number.
        try:
            start = found.start() - 4
            table = start + struct.unpack_from("<I", program, start)[0]
            fields = table - struct.unpack_from("<i", program, table)[0]
            place = table + struct.unpack_from("<H", program, fields + 4)[0]
            name = f"E{struct.unpack_from('<i', program, place)[0]}"
        except struct.error:
            continue
        if re.fullmatch(r"E9\d{3}", name):
            return name
    return None
