"""Answers the runtime's EthosUBackend calls with the emulator."""

from collections.abc import Callable, Sequence

from fvp.ethosu import EmulatorError, NotModelledError
from fvp.ethosu.delegate import Delegate
from harness.core.verdicts import Failure, Verdict
from harness.targets.runner.client import DelegateCall, foreign_delegate

# What ExecuTorch's own EthosUBackend accepts as an input.
_INPUT_DTYPES = ("int8", "uint8", "int16", "int32", "bool")


class EmulatedNpu:
    """Serves one run of one program. `admit` may refuse a delegate before it first executes."""

    def __init__(self, seed: int, admit: Callable[[Delegate], None] | None = None) -> None:
        self._seed = seed
        self._admit = admit
        self._delegates: dict[int, Delegate] = {}

    def __call__(self, call: DelegateCall) -> Sequence[bytes]:
        """Execute the delegate of `call`, and return each output's bytes. Raises Failure."""
        if call.backend != "EthosUBackend":
            raise foreign_delegate("An Ethos-U", call.backend)
        try:
            if call.instance not in self._delegates:
                self._delegates[call.instance] = Delegate(call.blob, seed=self._seed)
                if self._admit is not None:
                    self._admit(self._delegates[call.instance])
            delegate = self._delegates[call.instance]
            return delegate.run(_inputs(delegate, call))
        except NotModelledError as error:
            raise Failure(Verdict.INFRA_ERROR, f"Beyond the emulator: {error}") from None
        except EmulatorError as error:
            raise Failure(Verdict.RUNTIME_ERROR, f"Faulty command stream: {error}") from None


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
    return [value.data for value in inputs]
