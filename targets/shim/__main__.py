"""The simulator's side of the shim: its command line, banner and time limit."""

import argparse
import os
import signal
import sys
from pathlib import Path
from types import FrameType

from fvp.corstone.boards import BOARDS, MAX_COMMAND_LINE, SHIM_MARK, Corstone

_BANNER = f"{SHIM_MARK}: etconform's Ethos-U emulator. This is not Arm's FVP, and models no timing."
_DEFAULT_TIME_LIMIT = 3600.0


class _TimeLimit(BaseException):
    """Not an Exception, so that nothing on the way takes it for a fault of the program."""


def main(argv: list[str]) -> int:
    """Act as an FVP, and return its exit status. `argv` is an NPU family, then the FVP's words."""
    board = BOARDS[argv[0]]
    parser = _parser(board)
    options, ignored = parser.parse_known_args(argv[1:])
    parameters = dict(_parameter(parser, text) for text in options.parameter)
    macs = parameters.get(board.macs_parameter, str(board.default_macs))
    if macs not in map(str, board.mac_counts):
        parser.error(f"{board.macs_parameter} is {macs}; choose from {board.mac_counts}")
    if options.list_params:
        print(f"{board.macs_parameter}={macs}")
        print(*(f"{board.semihosting_parameter(name)}=" for name in ("cwd", "cmd_line")), sep="\n")
        return 0
    firmware = options.application or next((word for word in ignored if word[:1] != "-"), None)
    if firmware is None or not Path(firmware.rpartition("=")[2]).is_file():
        parser.error(f"-a must name an existing firmware file, not {firmware}")
    command_line = parameters.get(board.semihosting_parameter("cmd_line"))
    if command_line is None:
        parser.error(
            "the shim cannot execute firmware, so it cannot find a program built into it. "
            f"Pass the program in -C {board.semihosting_parameter('cmd_line')}="
            "'executor_runner -m program.pte -o out -i input.bin'"
        )

    # Imported late: scripts ask for --version far more often than they run anything.
    from harness.targets.shim.firmware import Firmware

    print(_BANNER)
    folder = Path(parameters.get(board.semihosting_parameter("cwd"), "."))
    signal.signal(signal.SIGALRM, _expire)
    signal.setitimer(signal.ITIMER_REAL, options.timelimit)
    try:
        Firmware(board.npu, int(macs), folder).run(command_line[: MAX_COMMAND_LINE + 1].split())
    except _TimeLimit:
        print("Info: Simulation is stopping. Reason: CPU time has been exceeded.")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    print("Info: /OSCI/SystemC: Simulation stopped by user.")
    # Like the FVP's, the status says nothing of how the guest fared.
    return 0


def _parser(board: Corstone) -> argparse.ArgumentParser:
    # Raw, so that a narrow terminal cannot wrap the words by which the shim is known.
    parser = argparse.ArgumentParser(
        prog=board.binary,
        description=_BANNER,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=_BANNER)
    parser.add_argument("-C", "--parameter", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("-a", "--application", metavar="ELF", help="must exist; is not executed")
    parser.add_argument("-T", "--timelimit", type=_seconds, default=_DEFAULT_TIME_LIMIT)
    parser.add_argument("-l", "--list-params", action="store_true")
    return parser


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ValueError(text)
    return float(text)


def _parameter(parser: argparse.ArgumentParser, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        parser.error(f"-C takes NAME=VALUE, not '{text}'")
    # Some scripts pass the quotes that a shell would have removed.
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return name, value[1:-1] if quoted else value


def _expire(number: int, frame: FrameType | None) -> None:
    raise _TimeLimit


if __name__ == "__main__":
    # Idle BLAS threads cost more to start than a small program takes to run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.exit(main(sys.argv[1:]))
