"""`etconform disassemble FILE.pte`: lists the Ethos-U command streams in a program."""

import argparse
import itertools
import re
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.limits import PROGRAM, read_limited

_PTE_MAGIC = re.compile(rb"....ET\d\d", re.DOTALL)
# A blob describes itself from its first block to its last, wherever the program keeps it. Finding
# it this way needs neither torch nor the schema of the ExecuTorch version that wrote the file.
_BLOB_START = re.compile(re.escape(b"vela_bin_stream\0") + rb"\0{4}")


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """List the Ethos-U operations in a program"""
    from fvp.ethosu import EmulatorError
    from fvp.ethosu.listing import disassemble

    parser.add_argument("program", metavar="FILE.pte", type=Path, help="or a bundle's folder")
    path: Path = parser.parse_args(argv).program
    path = path / "program.pte" if path.is_dir() else path
    program = read_limited(path, PROGRAM)
    starts = [found.start() for found in _BLOB_START.finditer(program)]
    if not starts:
        if not _PTE_MAGIC.match(program):
            raise UsageError(f"{path} is not an ExecuTorch program. Name a .pte file")
        raise UsageError(f"{path} has no Ethos-U delegate. Lower it for the target u55, u65 or u85")
    for number, (start, end) in enumerate(itertools.pairwise([*starts, len(program)])):
        print(f"Delegate {number + 1} of {len(starts)}, at byte {start} of the file")
        try:
            for line in disassemble(program[start:end]):
                print(line)
        except EmulatorError as error:
            raise UsageError(f"{path} cannot be listed further: {error}") from None
    return 0
