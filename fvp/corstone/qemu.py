"""Runs Arm's prebuilt Corstone-300 firmware on QEMU, whose model of that board has no NPU.

The firmware's code is not changed. Its driver is handed a block of plain memory as the NPU's
registers. When it has started a command stream there, the core is stopped, the caller's function
executes the stream, and the driver's interrupt handler is called.
"""

import contextlib
import ctypes
import functools
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fvp.corstone import prebuilt
from fvp.corstone.elf import Symbol, read_symbols
from fvp.corstone.gdb import LR, PC, SP, GdbStub, StubError
from fvp.corstone.log import Fault, SimulationError, diagnose, notable_lines, startup_advice
from fvp.corstone.simulator import Simulation
from fvp.process import kill_group, read_output

BINARY, MACHINE = "qemu-system-arm", "mps3-an547"

# Takes a driver payload, the constants and the scratch, and returns the scratch as the NPU left it.
ExecuteStream = Callable[[bytes, bytes, bytes], bytes]

# DDR that the firmware does not use, and the Ethos-U55's registers within it.
_NPU_BASE = 0x9F00_0000
_ID, _STATUS, _PROT, _CONFIG, _REGION_BASES = (_NPU_BASE + n for n in (0, 4, 0x24, 0x28, 0x80))
_U55_ID, _SECURE_AND_PRIVILEGED, _END_REACHED = 0x1010_4201, 1, 1 << 5
# The payload's configuration word starts with the logarithm of the MAC count, as _CONFIG does.
_PAYLOAD_MACS = 8

_METHOD_POOL = "_ZN3arm3appL13activationBufE"
_FAULT_HANDLER, _END = "DefaultHandler", "platform_release"
# The firmware would spin for ever in each of these.
_DEAD_ENDS = (_FAULT_HANDLER, "Default_Handler", "et_pal_abort", "_exit")
# From the fault handler's stack pointer: two saved registers, then the exception's frame.
_STACKED_PC = 8 + 24
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class QemuBoard:
    """QEMU's `binary`, with the firmware `image`, and `execute` in place of the NPU."""

    binary: Path
    image: prebuilt.Image
    execute: ExecuteStream
    # Decides the noise that the firmware's pools start with.
    seed: int = 0

    def run(
        self, program: bytes, inputs: Sequence[bytes], output_sizes: Sequence[int], deadline: float
    ) -> Simulation:
        """Boot the board and run `program` once. The time in `execute` is not held against it.

        Raises:
            SimulationError: The firmware did not return outputs of `output_sizes` bytes within
                `deadline` seconds.
        """
        with (
            tempfile.TemporaryDirectory(prefix="etconform-qemu-") as name,
            tempfile.TemporaryFile() as console,
        ):
            folder, pools = Path(name), self.image.pools
            files = prebuilt.write_memory(folder, program, inputs, sum(output_sizes))
            # QEMU's memory starts as zeros, which would hide a read of what was never written.
            assert pools.method_pool and pools.scratch_pool
            (folder / "noise").write_bytes(random.Random(self.seed).randbytes(pools.method_pool))
            for offset in range(0, pools.scratch_pool, pools.method_pool):
                files[prebuilt.SCRATCH_POOL_ADDRESS + offset] = "noise"

            area, stopped = b"", None
            with self._started(folder, files, console) as connection:
                stub = GdbStub(connection, time.monotonic() + deadline)
                try:
                    _Guest(stub, read_symbols(self.image.path), self.execute).run_to_end()
                    area = stub.read(prebuilt.OUTPUT_ADDRESS, sum(output_sizes))
                except SimulationError as error:
                    stopped = error
                except StubError as error:
                    stopped = SimulationError(Fault.HARD_FAULT, str(error))
                except TimeoutError:
                    message = f"The firmware ran for {deadline:g} s. Allow more with --deadline"
                    stopped = SimulationError(Fault.TIME_LIMIT, message)
                except ConnectionError:
                    stopped = SimulationError(Fault.INCOMPLETE, "QEMU ended early")
            log = read_output(console, functools.partial(notable_lines, console=prebuilt.CONSOLE))
        _require_clean(log, stopped)
        return Simulation(prebuilt.split_outputs(area, output_sizes, log), log, {})

    @contextlib.contextmanager
    def _started(
        self, folder: Path, files: Mapping[int, str], console: IO[bytes]
    ) -> Iterator[socket.socket]:
        """Start QEMU with its core stopped, and yield the socket of its gdb stub."""
        # A pair has no address, so nothing else can connect. The guest gets no network either, and
        # no semihosting, which would open this machine's files to it.
        ours, theirs = socket.socketpair()
        command = [
            *(str(self.binary), "-machine", MACHINE, "-kernel", str(self.image.path), "-S"),
            *("-no-user-config", "-nodefaults", "-nic", "none", "-display", "none"),
            *("-serial", "stdio", "-chardev", f"socket,id=gdb,fd={theirs.fileno()}"),
            *("-gdb", "chardev:gdb"),
        ]
        for address, name in files.items():
            command += ["-device", f"loader,file={name},addr={address:#x},force-raw=on"]
        with ours:
            with theirs:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    cwd=folder,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    preexec_fn=_die_with_parent(),
                )
            try:
                yield ours
            finally:
                kill_group(process)


class _Guest:
    """Steers the firmware from reset to its end."""

    def __init__(
        self, stub: GdbStub, symbols: Mapping[str, Symbol], execute: ExecuteStream
    ) -> None:
        self._stub = stub
        self._symbols = symbols
        self._execute = execute
        self._dead_ends = {symbols[name].address: name for name in _DEAD_ENDS}

    def run_to_end(self) -> None:
        """Run the firmware, serving each command stream. Raises SimulationError."""
        stub, symbols = self._stub, self._symbols
        for address in self._dead_ends:
            stub.add_breakpoint(address)
        registers = self._run_to(symbols["ethosu_init"].address)
        # QEMU's loader clears this pool, since the image declares it.
        pool = symbols[_METHOD_POOL]
        self._call(registers, "memcpy", pool.address, prebuilt.SCRATCH_POOL_ADDRESS, pool.size)
        stub.write_word(_ID, _U55_ID)
        stub.write_word(_PROT, _SECURE_AND_PRIVILEGED)
        registers[1] = _NPU_BASE
        stub.set_registers(registers)

        invoke, start, end = (
            symbols[name].address
            for name in ("ethosu_invoke_v3", "ethosu_dev_run_command_stream", _END)
        )
        while (call := self._run_to(invoke, end))[PC] == invoke:
            driver, payload = call[0], stub.read(call[1], call[2])
            sizes = stub.read_words(stub.read_words(call[SP], 1)[0], 2)
            # The emulator has every size of U55, so the NPU takes the program's.
            stub.write_word(_CONFIG, sum(payload[_PAYLOAD_MACS : _PAYLOAD_MACS + 1]) & 0xF)
            if (started := self._run_to(start, end))[PC] == end:
                return
            registers = self._run_to(started[LR] & ~1)
            self._serve_stream(payload, sizes)
            self._call(registers, "ethosu_irq_handler", driver)

    def _serve_stream(self, payload: bytes, sizes: Sequence[int]) -> None:
        """Act as the NPU, on the regions whose 64-bit addresses the driver has just set."""
        stub = self._stub
        addresses = stub.read_words(_REGION_BASES, 4)[::2]
        constants, scratch = map(stub.read, addresses, sizes)
        started = time.monotonic()
        scratch = self._execute(payload, constants, scratch)
        stub.expiry += time.monotonic() - started
        stub.write(addresses[1], scratch)
        stub.write_word(_STATUS, _END_REACHED)

    def _call(self, registers: list[int], function: str, *arguments: int) -> None:
        """Call `function` from a call's boundary, where the core stands with `registers`."""
        entry = [*arguments, *registers[len(arguments) :]]
        entry[LR], entry[PC] = registers[PC] | 1, self._symbols[function].address
        self._stub.set_registers(entry)
        self._run_to(registers[PC])
        self._stub.set_registers(registers)

    def _run_to(self, *addresses: int) -> list[int]:
        """Run to one of `addresses`, and return the registers. Raises SimulationError."""
        for address in addresses:
            self._stub.add_breakpoint(address)
        registers = self._stub.resume()
        if (dead_end := self._dead_ends.get(registers[PC])) == _FAULT_HANDLER:
            (address,) = self._stub.read_words(registers[SP] + _STACKED_PC, 1)
            place = f"The fault was at {address:#x}, in {self._function_at(address)}"
            raise SimulationError(Fault.HARD_FAULT, place)
        if dead_end is not None:
            raise SimulationError(Fault.FAILED_CHECK, f"The firmware ended in {dead_end}")
        for address in addresses:
            self._stub.remove_breakpoint(address)
        return registers

    def _function_at(self, address: int) -> str:
        names = (
            name for name, (start, size) in self._symbols.items() if 0 <= address - start < size
        )
        return next(names, "no function")


def _require_clean(log: str, stopped: SimulationError | None) -> None:
    """Raise for the first cause in `log`, or else for whatever `stopped` the firmware."""
    found = diagnose(log, prebuilt.CONSOLE)
    if stopped is not None and (found is None or found.fault is Fault.INCOMPLETE):
        advice = f"\n{startup_advice(log)}" if stopped.fault is Fault.INCOMPLETE else ""
        raise SimulationError(stopped.fault, f"{stopped}{advice}", log)
    if found is not None:
        fault_address = stopped is not None and stopped.fault is found.fault is Fault.HARD_FAULT
        raise SimulationError(
            found.fault, f"{found}\n{stopped}" if fault_address else str(found), log
        )


def _die_with_parent() -> Callable[[], object] | None:
    """Return what a child must call so as not to outlive a parent that is killed."""
    if sys.platform != "linux":
        return None
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
