"""The guest's side of the shim: the files and log lines of ExecuTorch's semihosting firmware."""

import contextlib
from pathlib import Path

from fvp.ethosu.delegate import Delegate
from harness.core.errors import UsageError
from harness.core.limits import PROGRAM, TENSOR, read_limited
from harness.core.values import NO_DATA, Spec, Value, Values
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import JobCall
from harness.programs.pte import read_methods
from harness.targets.devices.ethosu_delegate import EmulatedNpu
from harness.targets.runner.build import runner_path
from harness.targets.runner.client import Runner
from harness.targets.shim.failures import failure_line

_USAGE = "executor_runner -m program.pte -o out -i input.bin [-i input2.bin ...]"
# The simulator's time limit is the deadline that counts; this one is only a backstop.
_DEADLINE = 24 * 3600.0


class Firmware:
    """Acts as the firmware on an NPU of this `family` and `macs`, with its files in `folder`."""

    def __init__(self, family: str, macs: int, folder: Path) -> None:
        self._npu = (family, macs)
        self._folder = folder

    def run(self, words: list[str]) -> None:
        """Run the guest's command line `words`. Errors are printed, as the firmware prints them."""
        try:
            self._run(words)
        except Failure as failure:
            for line in failure.message.splitlines():
                _log("E", line)
            print(failure_line(failure))
        except (OSError, UsageError) as error:
            _log("F", f"Could not open file: {error}")
            print(failure_line(Failure(Verdict.INFRA_ERROR, str(error))))
        else:
            _log("I", "Program complete, exiting.")

    def _run(self, words: list[str]) -> None:
        pairs = list(zip(words[1::2], words[2::2], strict=False))
        named = dict(pairs)
        if not {"-m", "-o", "-i"} <= named.keys():
            raise Failure(Verdict.RUNTIME_ERROR, f"Not right number of parameters! Use: {_USAGE}")
        program = read_limited(self._folder / named["-m"], PROGRAM)
        files = [read_limited(self._folder / name, TENSOR) for flag, name in pairs if flag == "-i"]

        with contextlib.closing(Runner(runner_path())) as runner:
            runner.load(program, _DEADLINE)
            # The firmware runs the first method, whatever it is called.
            name, method = next(iter(read_methods(program).items()))
            inputs = _inputs([value.spec for value in method.inputs], files)
            npu = EmulatedNpu(0, self._require_same_npu)
            outputs = runner.run(inputs, npu, _DEADLINE, JobCall(name))
        _log("I", "Model executed successfully.")

        for number, output in enumerate(outputs):
            if output.spec.kind != "tensor":
                print(f"Output[{number}]: Not Tensor")
                continue
            name = f"{named['-o']}-{number}.bin"
            _log("I", f"Writing output to file: {name}")
            (self._folder / name).write_bytes(output.data)

    def _require_same_npu(self, delegate: Delegate) -> None:
        compiled_for = (str(delegate.npu.family), delegate.npu.macs)
        if compiled_for != self._npu:
            message = "NPU config mismatch. The NPU is {}-{}, the program is for {}-{}".format(
                *self._npu, *compiled_for
            )
            print(f"E: {message}")
            raise Failure(Verdict.INFRA_ERROR, message)


def _inputs(specs: list[Spec], files: list[bytes]) -> Values:
    if len(files) != len(specs):
        message = f"Wrong number of inputs: the method takes {len(specs)}, and got {len(files)}"
        raise Failure(Verdict.RUNTIME_ERROR, message)
    for spec, data in zip(specs, files, strict=True):
        if spec.kind == "tensor" and len(data) != spec.nbytes:
            message = f"input size ({len(data)}) and tensor size ({spec.nbytes}) mismatch!"
            raise Failure(Verdict.RUNTIME_ERROR, message)
    # The firmware ignores the file of any input that is not a tensor.
    return tuple(
        Value(spec, data) if spec.kind == "tensor" else NO_DATA
        for spec, data in zip(specs, files, strict=True)
    )


def _log(level: str, text: str) -> None:
    print(f"{level} [executorch:fvp-shim] {text}")
