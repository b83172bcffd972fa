"""An emulator of the Ethos-U55, U65 and U85 that executes the command streams Vela compiles.

`stream` decodes the commands into `operations`, and `machine` runs those with the arithmetic in
`units`. `delegate` wraps both as ExecuTorch's back end does. As in Arm's manuals, the IFM and the
OFM are an operation's input and output feature maps.
"""

from collections.abc import Mapping

from fvp.ethosu.errors import EmulatorError, NotModelledError, StreamError
from fvp.ethosu.machine import Machine
from fvp.ethosu.stream.program import decode_program

__all__ = ["EmulatorError", "NotModelledError", "StreamError", "execute"]


def execute(payload: bytes, regions: Mapping[int, bytearray | bytes]) -> None:
    """Run a driver payload (COP1 or COP2) on the given memory regions, which are changed in place.

    Region 0 holds the constants and is never written, so it may be `bytes`. Two regions may
    be the same object. Raises `StreamError` for a faulty stream and `NotModelledError` for one
    that is beyond the emulator; the regions then hold what had been written so far.
    """
    Machine(decode_program(payload)).run(regions)
