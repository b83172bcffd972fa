"""Answers the runtime's EthosUBackend calls with the emulator."""

import re
from collections.abc import Callable, Sequence

from fvp.ethosu import EmulatorError, NotModelledError
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.footprint import fast_scratch_provided
from fvp.ethosu.state import Observer
from harness.core.verdicts import Failure, Verdict
from harness.targets.devices.ethosu_outputs import fit_output
from harness.targets.runner.client import DelegateCall, foreign_delegate

# What ExecuTorch's own EthosUBackend accepts as an input, with the bytes of an element.
_INPUT_DTYPES = {"int8": 1, "uint8": 1, "int16": 2, "int32": 4, "bool": 1}
_CONFIG = re.compile(r"--config[= ](\S+)")
_MEMORY_MODE = re.compile(r"--memory-mode[= ](\S+)")


class EmulatedNpu:
    """Serves one scenario. `admit` may refuse a delegate before it first executes.

    `observe` is shown each feature map. The cause of a Failure is the emulator's own error.
    """

    def __init__(
        self,
        seed: int,
        admit: Callable[[Delegate], None] | None = None,
        observe: Observer | None = None,
    ) -> None:
        self._observe = observe
        self._seed = seed
        self._admit = admit
        self._delegates: dict[int, Delegate] = {}

    def __call__(self, call: DelegateCall) -> Sequence[bytes]:
        """Execute the delegate of `call`, and return each output's bytes. Raises Failure."""
        if call.backend != "EthosUBackend":
            raise foreign_delegate("An Ethos-U", call.backend)
        try:
            if call.instance not in self._delegates:
                self._delegates[call.instance] = self._load(call)
            delegate = self._delegates[call.instance]
            written = delegate.run(_inputs(delegate, call), self._observe)
        except NotModelledError as error:
            raise Failure(Verdict.INFRA_ERROR, f"Beyond the emulator: {error}") from None
        except EmulatorError as error:
            raise Failure(Verdict.RUNTIME_ERROR, f"Faulty command stream: {error}") from error
        tensors = zip(
            written, delegate.outputs, call.arguments[len(delegate.inputs) :], strict=True
        )
        return [
            fit_output(number, data, own.shape, tensor.spec)
            for number, (data, own, tensor) in enumerate(tensors)
        ]

    def _load(self, call: DelegateCall) -> Delegate:
        delegate = Delegate(call.blob, seed=self._seed, named_data=call.named_data.__getitem__)
        if self._admit is not None:
            self._admit(delegate)
        _require_fast_scratch(delegate, call)
        return delegate


def _require_fast_scratch(delegate: Delegate, call: DelegateCall) -> None:
    """Refuse what would overrun the firmware's fast scratch, which nothing on a board checks."""
    flags = call.compile_specs.get("compile_flags", b"").decode(errors="replace")
    # A config file of the user's may give Arm's names to modes of other sizes.
    if any(name != "Arm/vela.ini" for name in _CONFIG.findall(flags)):
        return
    # Of several, Vela takes the last.
    mode = ["", *_MEMORY_MODE.findall(flags)][-1]
    needed, provided = delegate.fast_scratch_bytes, fast_scratch_provided(mode)
    if provided is not None and needed > provided:
        raise Failure(
            Verdict.DOES_NOT_FIT,
            f"The delegate needs {needed:,} bytes of fast scratch, and firmware for {mode} "
            f"provides {provided:,}. Compile for a memory mode that names the SRAM's size, such "
            "as Dedicated_Sram_384KB, and with no larger --arena-cache-size",
        )


def _inputs(delegate: Delegate, call: DelegateCall) -> list[bytes]:
    if len(call.arguments) != len(delegate.inputs) + len(delegate.outputs):
        raise Failure(
            Verdict.RUNTIME_ERROR,
            f"The delegate has {len(delegate.inputs)} inputs and {len(delegate.outputs)} outputs, "
            f"but the program passes it {len(call.arguments)} tensors",
        )
    inputs = call.arguments[: len(delegate.inputs)]
    for number, value in enumerate(inputs):
        if value.spec.kind != "tensor" or value.spec.dtype not in _INPUT_DTYPES:
            raise Failure(
                Verdict.RUNTIME_ERROR,
                f"Input {number} of the delegate is {value.spec}; "
                f"an Ethos-U takes tensors of {', '.join(_INPUT_DTYPES)}",
            )
        if _INPUT_DTYPES[value.spec.dtype] != (size := delegate.inputs[number].element_bytes):
            raise Failure(
                Verdict.RUNTIME_ERROR,
                f"Input {number} of the delegate is {value.spec}, "
                f"but it was compiled for elements of {size} bytes",
            )
    return [value.data for value in inputs]
