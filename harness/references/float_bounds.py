"""Evaluates a graph in float64, with a bound on the rounding error of each element.

Every operator adds an error in proportion to its dtype's precision and to the size of the values
that it sums, and passes on the errors of its inputs. The latter are found by nudging each input by
its bound, so that no operator needs a derivative. Sums of products add their errors in quadrature:
a worst case would grow with each layer until it admitted anything.
"""

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node

from harness.graphs import operator_classes
from harness.graphs.fx import family
from harness.graphs.tensors import leaves, map_tensors, with_leaves
from harness.judging import rules
from harness.references import operator_errors
from harness.references.control_flow import CONTROL_FLOW
from harness.references.decomposition import decompose
from harness.references.dynamic_quantization import ROW_QUANTIZE
from harness.references.operator_errors import add_errors, roundoff, with_cast_error
from harness.references.reruns import rerun
from harness.references.slicing import in_slices
from harness.references.traced import Arithmetic, OperatorCall, Traced, is_inexact

_RANDOM_NUDGES = 2


class FloatBounds(Interpreter):
    """Evaluates a program in float64, and bounds each output's rounding error.

    Every node yields a `Traced`: its result in the graph's own dtypes, the same in float64, and the
    bound so far. `run_node` picks how the bound grows from the class of the node's operator.

    Args:
        program: It must have no in-place operator.
        arithmetic: What is particular to the device's floats.
    """

    def __init__(self, program: ExportedProgram, arithmetic: Arithmetic) -> None:
        self._arithmetic = arithmetic
        self._with_reruns = False
        self._program, self._narrowed = decompose(program)
        # The dtype in which the device holds the float32 values of the node at hand, if narrower.
        self._precision: torch.dtype | None = None
        super().__init__(self._program.graph_module)
        self._generator = torch.Generator().manual_seed(0)
        self._rerun_generator = torch.Generator().manual_seed(0)

    def evaluate(
        self,
        arguments: tuple[Any, ...],
        state: dict[str, Traced] | None = None,
        *,
        with_reruns: bool = False,
    ) -> list[Traced]:
        """Run the program on `arguments`, and return each output with its bound.

        Args:
            arguments: The module's arguments.
            state: The buffers that earlier calls changed, by name. This call updates it.
            with_reruns: Whether to make the reruns from which PyTorch's own error is measured.
        """
        self._with_reruns = with_reruns
        state = {} if state is None else state
        signature = self._program.graph_signature
        stored = {**self._program.state_dict, **self._program.constants, **state}
        given = iter(leaves(map_tensors(torch.Tensor.detach, arguments)))
        inputs = [
            next(given) if spec.target is None else stored[spec.target]
            for spec in signature.input_specs
        ]
        with torch.no_grad():
            outputs = self.run(*inputs, enable_io_processing=False)
        self.env.clear()
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.kind.name == "BUFFER_MUTATION":
                state[str(spec.target)] = output
        return [
            output if isinstance(output, Traced) else Traced(output)
            for spec, output in zip(signature.output_specs, outputs, strict=True)
            if spec.kind.name in ("USER_OUTPUT", "USER_INPUT_MUTATION")
        ]

    def run_node(self, node: Node) -> Any:
        """Evaluate one node, and add its own rounding error to what its operands pass on."""
        in_half = torch.float16 if self._arithmetic.computes_in_half else None
        self._precision = self._narrowed.get(node, in_half)
        if node.op == "placeholder":
            return self._given(super().run_node(node))
        if node.op != "call_function":
            value = super().run_node(node)
            return (
                functools.partial(self._run_within, value)
                if isinstance(value, GraphModule)
                else value
            )
        name = family(node)
        if name in CONTROL_FLOW:
            return list(CONTROL_FLOW[name](*self.fetch_args_kwargs_from_env(node)[0]))
        call = OperatorCall(node, self.fetch_args_kwargs_from_env(node))
        if name == "getitem":
            source, index = call.args
            if not isinstance(source, Traced):
                return source[index]
            item = source.moved(lambda results: results[index])
            return item if is_inexact(item.native) else Traced(item.native, item.float64)
        if name in operator_classes.MOVES and is_inexact(call.args[0].native):
            source = call.args[0]
            return source.moved(lambda tensor: call.native({source: tensor}))

        native = call.native()
        if name == ROW_QUANTIZE:
            return Traced(native, bound=operator_errors.row_quantize_error(call, native))
        if name.startswith("quantize_"):
            return Traced(native, bound=operator_errors.quantize_error(call, native))
        if name.startswith("dequantize_") or name in operator_classes.QUANTIZED_EMBEDDINGS:
            return self._dequantized(call, native)
        if name.startswith("choose_qparams"):
            # A scale is stored in float64, but has only the digits of the values that it is from.
            return Traced(native, bound=2 * torch.finfo(call.args[0].native.dtype).eps)
        if not any(map(is_inexact, leaves(native))):
            return Traced(native)
        wide, error = in_slices(call, native, self._float64_and_error)
        if not self._with_reruns:
            return Traced(native, wide, error)
        reruns = rerun(call, native, self._precision, self._arithmetic, self._rerun_generator)
        return Traced(native, wide, error, reruns)

    def _run_within(self, module: GraphModule, *operands: Any) -> list[Traced]:
        """Evaluate the graph of a branch or of a loop's body."""
        inner = copy.copy(self)
        Interpreter.__init__(inner, module)
        return list(map(self._given, leaves([inner.run(*operands, enable_io_processing=False)])))

    def _float64_and_error(self, call: OperatorCall, native: Any) -> tuple[Any, Any]:
        name, native = family(call.node), self._in_device_dtype(native)
        if name in operator_classes.CONTRACTIONS and not call.node.kwargs:
            # A float32 convolution takes a bias of any dtype, and a float64 one does not.
            call = call.with_operands(_as_float)
            wide = call.wide()
            return wide, operator_errors.contraction_error(call, name, native, wide)
        wide = call.wide()
        return wide, self._general_error(call, name, native, wide)

    def _in_device_dtype(self, native: Any) -> Any:
        """Cast float32 tensors to the narrower dtype, if any, in which the device holds them."""
        if (dtype := self._precision) is None:
            return native
        return map_tensors(
            lambda tensor: tensor.to(dtype) if tensor.dtype is torch.float32 else tensor, native
        )

    def _given(self, value: Any) -> Traced:
        if isinstance(value, Traced):
            return value
        exact, held = Traced(value), self._in_device_dtype(value)
        if held is value:
            return exact
        reruns = (held.to(value.dtype),) * rules.RERUNS if self._with_reruns else ()
        return Traced(value, None, with_cast_error(None, held, exact.wide), reruns)

    def _dequantized(self, call: OperatorCall, native: torch.Tensor) -> Traced:
        held = self._in_device_dtype(native)
        if call.args[0].error is None:
            return Traced(native, bound=roundoff(held))
        return Traced(native, bound=operator_errors.dequantize_error(call, held))

    def _general_error(self, call: OperatorCall, name: str, native: Any, wide: Any) -> Any:
        rounds = name not in operator_classes.UNROUNDED
        errors = [
            operator_errors.own_error(call, name, result, exact, self._arithmetic)
            if rounds and is_inexact(result)
            else None
            for result, exact in zip(leaves(native), leaves(wide), strict=True)
        ]
        for operand in call.operands:
            if not (isinstance(operand.native, torch.Tensor) and is_inexact(operand.native)):
                continue
            nudge = operand.error
            if rounds and name not in ("_to", "_to_copy"):
                relative = roundoff(self._in_device_dtype(operand.native))
                nudge = add_errors(nudge, operand.wide.abs().mul_(relative))
            if nudge is not None:
                shifts = self._largest_shifts(call, operand, nudge, wide)
                if name == "_softmax" and operand.error is not None and wide.dim() > 0:
                    passed_on = operator_errors.softmax_error(wide, nudge, call.args[1])
                    shifts[0] = torch.maximum(shifts[0], passed_on)
                for number, shift in shifts.items():
                    errors[number] = add_errors(errors[number], shift)
        if not rounds:
            errors = list(map(with_cast_error, errors, leaves(native), leaves(wide)))
        return with_leaves(wide, errors)

    def _largest_shifts(
        self, call: OperatorCall, operand: Traced, nudge: torch.Tensor, wide: Any
    ) -> dict[int, torch.Tensor]:
        """Return, for each inexact result by its number, how far nudging `operand` moves it."""
        shifts: dict[int, torch.Tensor] = {}
        for value in self._nudged(call, operand, nudge):
            moved = leaves(call.wide({operand: value}))
            for number, exact in enumerate(leaves(wide)):
                if isinstance(exact, torch.Tensor) and is_inexact(exact):
                    shift = (moved[number] - exact).abs().nan_to_num_(0, math.inf)
                    shifts[number] = shift.clamp_(min=shifts.get(number, 0))
        return shifts

    def _nudged(
        self, call: OperatorCall, operand: Traced, nudge: torch.Tensor
    ) -> Iterator[torch.Tensor]:
        nudge = nudge.nan_to_num(0, 0)
        nudge = nudge * (1 + 1j) if operand.native.is_complex() else nudge
        yield operand.wide + nudge
        yield operand.wide - nudge
        # An operator such as softmax ignores a nudge that moves all its inputs the same way.
        if call.mixes_elements:
            for _ in range(_RANDOM_NUDGES):
                signs = torch.randint(2, nudge.shape, generator=self._generator, dtype=torch.int8)
                yield operand.wide + nudge * (signs * 2 - 1)


def _as_float(operand: Traced) -> Traced:
    if is_inexact(operand.native):
        return operand
    return Traced(operand.native, map_tensors(torch.Tensor.double, operand.native))
