"""Evaluates a graph in float64, with a bound on the rounding error of each element.

Every operator adds an error in proportion to its dtype's precision and to the size of the values
that it sums, and passes on the errors of its inputs. The latter are found by nudging each input by
its bound, so that no operator needs a derivative. Sums of products add their errors in quadrature:
a worst case would grow with each layer until it admitted anything.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node
from torch.fx.node import map_aggregate

from harness.graphs import operator_classes
from harness.graphs.fx import calls, family
from harness.graphs.tensors import cloned, dtype_name, leaves, map_tensors, with_leaves
from harness.judging import rules
from harness.references.dynamic_quantization import ROW_QUANTIZE, is_dynamic_quantize, row_qparams
from harness.references.traced import OperatorCall, Traced, is_inexact, widen, without_error

# Multiples of the roundings that `rules.ROUNDINGS_ALLOWED` gives a plain operation.
_PLAIN, _APPROXIMATED, _NORMALIZED = 1.0, 4.0, 4.0
_RANDOM_NUDGES = 2


class FloatBounds(Interpreter):
    """Evaluates a program in float64, and bounds each output's rounding error.

    Every node yields a `Traced`: its result in the graph's own dtypes, the same in float64, and the
    bound so far. `run_node` picks how the bound grows from the class of the node's operator. With
    `in_half`, each float32 value gets the rounding errors of a float16 one.
    """

    def __init__(self, program: ExportedProgram, in_half: bool = False) -> None:
        self._in_half = in_half
        narrow = _narrow_results(program)
        self._program = _decomposed(program)
        # PyTorch decomposes a 16-bit operator into float32 steps. A device need not widen them.
        self._narrowed = _narrowed_steps(self._program, narrow)
        self._precision: torch.dtype | None = None
        super().__init__(self._program.graph_module)
        self._generator = torch.Generator().manual_seed(0)

    def evaluate(
        self, arguments: tuple[Any, ...], state: dict[str, Traced] | None = None
    ) -> list[Traced]:
        """Run the program on `arguments`, and return each output with its bound.

        Args:
            arguments: The module's arguments.
            state: The buffers that earlier calls changed, by name. This call updates it.
        """
        state = {} if state is None else state
        signature = self._program.graph_signature
        stored = {**self._program.state_dict, **self._program.constants, **state}
        given = iter(leaves(cloned(arguments)))
        inputs = [
            next(given) if spec.target is None else stored[spec.target]
            for spec in signature.input_specs
        ]
        self._precision = None
        with torch.no_grad():
            outputs = self.run(*map(self._given, inputs), enable_io_processing=False)
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.kind.name == "BUFFER_MUTATION":
                state[str(spec.target)] = output
        return [
            output if isinstance(output, Traced) else without_error(output)
            for spec, output in zip(signature.output_specs, outputs, strict=True)
            if spec.kind.name in ("USER_OUTPUT", "USER_INPUT_MUTATION")
        ]

    def run_node(self, node: Node) -> Any:
        """Evaluate one node, and add its own rounding error to what its operands pass on."""
        if node.op != "call_function":
            return super().run_node(node)
        name = family(node)
        self._precision = self._narrowed.get(node)
        arguments = self.fetch_args_kwargs_from_env(node)
        if name == "getitem":
            (source, index), _ = arguments
            assert isinstance(source, Traced)
            error = None if source.error is None else source.error[index]
            return Traced(source.native[index], source.wide[index], error)

        call = OperatorCall(node, arguments)
        native = call.native()
        if name == ROW_QUANTIZE:
            return Traced(native, widen(native), _row_quantize_error(call, native))
        if name.startswith("quantize_"):
            return Traced(native, native, _quantize_error(call, native))
        if name.startswith("dequantize_"):
            return Traced(
                native, widen(native), _dequantize_error(call, self._in_device_dtype(native))
            )
        if not any(map(is_inexact, leaves(native))) or name.startswith("choose_qparams"):
            return without_error(native)
        if name in operator_classes.CONTRACTIONS and not call.node.kwargs:
            # A float32 convolution takes a bias of any dtype, and a float64 one does not.
            call = OperatorCall(node, map_aggregate(arguments, _as_float))
            wide = call.wide()
            return Traced(
                native, wide, _contraction_error(call, name, self._in_device_dtype(native), wide)
            )
        wide = call.wide()
        return Traced(
            native, wide, self._general_error(call, name, self._in_device_dtype(native), wide)
        )

    def _in_device_dtype(self, native: Any) -> Any:
        """Cast float32 tensors to the narrower dtype, if any, in which the device holds them."""
        dtype = self._precision or (torch.float16 if self._in_half else None)
        if dtype is None:
            return native
        return map_tensors(
            lambda tensor: tensor.to(dtype) if tensor.dtype is torch.float32 else tensor, native
        )

    def _given(self, value: Any) -> Traced:
        if isinstance(value, Traced):
            return value
        exact = without_error(value)
        if not self._in_half:
            return exact
        return Traced(
            value, exact.wide, _with_cast_error(None, self._in_device_dtype(value), exact.wide)
        )

    def _general_error(self, call: OperatorCall, name: str, native: Any, wide: Any) -> Any:
        rounds = name not in operator_classes.UNROUNDED
        errors = [
            _own_error(call, name, result, exact) if rounds and is_inexact(result) else None
            for result, exact in zip(leaves(native), leaves(wide), strict=True)
        ]
        for operand in call.operands:
            if not (isinstance(operand.native, torch.Tensor) and is_inexact(operand.native)):
                continue
            nudge = operand.error
            if rounds and name not in ("_to", "_to_copy"):
                nudge = _add(
                    nudge, _roundoff(self._in_device_dtype(operand.native)) * operand.wide.abs()
                )
            if nudge is None:
                continue
            moved = [
                leaves(call.wide({operand: value})) for value in self._nudged(call, operand, nudge)
            ]
            for number, exact in enumerate(leaves(wide)):
                if isinstance(exact, torch.Tensor) and is_inexact(exact):
                    shifts = [
                        (results[number] - exact).abs().nan_to_num(0, math.inf) for results in moved
                    ]
                    errors[number] = _add(errors[number], torch.stack(shifts).amax(0))
        if not rounds:
            errors = list(map(_with_cast_error, errors, leaves(native), leaves(wide)))
        return with_leaves(wide, errors)

    def _nudged(
        self, call: OperatorCall, operand: Traced, nudge: torch.Tensor
    ) -> Iterator[torch.Tensor]:
        nudge = nudge.nan_to_num(0, 0)
        yield operand.wide + nudge
        yield operand.wide - nudge
        # An operator such as softmax ignores a nudge that moves all its inputs the same way.
        if call.mixes_elements:
            for _ in range(_RANDOM_NUDGES):
                signs = torch.randint(2, nudge.shape, generator=self._generator) * 2 - 1
                yield operand.wide + nudge * signs


def _narrow_results(program: ExportedProgram) -> dict[str, torch.dtype]:
    """Return, by name, the dtype of each node that is yet to be decomposed and gives 16 bits."""
    return {
        node.name: dtype
        for node in calls(program.graph_module)
        if (dtype := getattr(node.meta.get("val"), "dtype", None))
        in (torch.float16, torch.bfloat16)
        and not _is_core(node)
        and family(node) not in operator_classes.UNROUNDED
    }


def _narrowed_steps(
    decomposed: ExportedProgram, narrow: dict[str, torch.dtype]
) -> dict[Node, torch.dtype]:
    """Return the steps of the `narrow` nodes that work on 16-bit data, unlike coordinates."""
    steps: dict[Node, torch.dtype] = {}
    for node in decomposed.graph.nodes:
        for source in node.meta.get("from_node", ()):
            if (dtype := narrow.get(source.name)) and any(
                operand in steps or getattr(operand.meta.get("val"), "dtype", None) is dtype
                for operand in node.all_input_nodes
            ):
                steps[node] = dtype
    return steps


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """Decompose a program, so that its operators are of few kinds and none works in place."""
    nodes = list(calls(program.graph_module))
    # A decomposition of these may compute in a wider dtype than a kernel has to.
    kept = {node.target for node in nodes if family(node) in operator_classes.APPROXIMATED}
    # Decomposing takes far longer than the rest, even where there is nothing to decompose.
    if all(map(_is_core, nodes)):
        return program
    decompositions = torch.export.default_decompositions()
    for target in kept:
        decompositions.pop(target, None)  # type: ignore[no-untyped-call]
    decomposed: ExportedProgram = program.run_decompositions(decompositions)
    return decomposed


def _is_core(node: Node) -> bool:
    return family(node) == "getitem" or torch.Tag.core in getattr(node.target, "tags", ())


def _as_float(argument: Any) -> Any:
    if isinstance(argument, Traced) and not is_inexact(argument.wide):
        return Traced(argument.native, map_tensors(torch.Tensor.double, argument.wide))
    return argument


def _own_error(call: OperatorCall, name: str, native: Any, wide: Any) -> torch.Tensor:
    if not isinstance(native, torch.Tensor):
        native = wide = torch.tensor(wide, dtype=torch.float64)
    size: torch.Tensor = wide.abs()
    weight = _PLAIN
    if name in operator_classes.APPROXIMATED:
        weight, size = _APPROXIMATED, size + operator_classes.APPROXIMATED[name]
    elif name in operator_classes.NORMALIZATIONS:
        weight, size = _NORMALIZED, size + size.nan_to_num(0, 0).square().mean().sqrt()
    elif call.mixes_elements:
        weight += math.sqrt(_terms_summed(call, name, size))
    # At least a whole epsilon: correct rounding alone averages over a third of half of one.
    relative = max(weight * _roundoff(native), torch.finfo(native.dtype.to_real()).eps)
    error = relative * size + _underflow(native)
    if name in ("sigmoid", "_softmax"):
        return error + _flush_error(call, name, native, wide)
    if name == "upsample_bilinear2d":
        return error + _interpolation_error(call, native)
    return error


def _flush_error(
    call: OperatorCall, name: str, native: torch.Tensor, wide: torch.Tensor
) -> torch.Tensor:
    """Bound what is lost where the exponential inside is subnormal, and kernels take it as zero."""
    tiny = torch.finfo(native.dtype).tiny
    if name == "sigmoid" or wide.numel() == 0:
        return rules.WEIGHT_OF_A_JUMP * torch.where(wide < tiny, wide, 0.0)
    axis = call.args[1]
    lost = torch.where(wide < tiny * wide.amax(axis, keepdim=True), wide, 0.0)
    # What is missing from the sum makes every other element larger.
    return rules.WEIGHT_OF_A_JUMP * (lost + wide * lost.sum(axis, keepdim=True))


def _interpolation_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor:
    """Bound the effect of rounded weights, which are the fractions of rounded coordinates."""
    source = call.args[0]
    neighbours = torch.nn.functional.max_pool2d(source.wide.abs(), 3, stride=1, padding=1)
    coordinates = torch.empty(0, dtype=torch.promote_types(source.native.dtype, torch.float32))
    weights = _roundoff(native) + _roundoff(coordinates) * sum(source.wide.shape[-2:])
    error: torch.Tensor = weights * call.wide({source: neighbours})
    return error


def _with_cast_error(error: torch.Tensor | None, native: Any, wide: Any) -> torch.Tensor | None:
    """Add to `error` the rounding where a fill value, or a wider source, meets the dtype."""
    if not (isinstance(native, torch.Tensor) and is_inexact(native)):
        return error
    was_cast = widen(native) != wide
    if error is not None:
        was_cast &= error == 0
    if not was_cast.any():
        return error
    # Twice epsilon: one value may fill every element, and its one error is then the mean.
    rounding = 2 * torch.finfo(native.dtype.to_real()).eps * wide.abs() + _underflow(native)
    return _add(error, torch.where(was_cast, rounding, 0.0))


def _terms_summed(call: OperatorCall, name: str, result: torch.Tensor) -> float:
    source = call.operands[0].native if call.operands else None
    if not isinstance(source, torch.Tensor) or source.dim() == 0:
        return 0.0
    if name in ("_softmax", "cumsum"):
        return float(source.shape[call.args[1]])
    return source.numel() / max(result.numel(), 1) - 1 if source.numel() > result.numel() else 0.0


def _contraction_error(
    call: OperatorCall, name: str, native: torch.Tensor, wide: torch.Tensor
) -> torch.Tensor:
    left_at, right_at, added_at = operator_classes.CONTRACTIONS[name]
    left, right = call.args[left_at], call.args[right_at]
    added = None if added_at is None else call.args[added_at]

    def product(
        first: torch.Tensor, second: torch.Tensor, term: torch.Tensor | None
    ) -> torch.Tensor:
        changed = {left_at: first, right_at: second}
        if added_at is not None and added is not None:
            changed[added_at] = torch.zeros_like(added.wide.abs()) if term is None else term
        return call.with_positional(changed)

    summed = product(left.wide.abs(), right.wide.abs(), added.wide.abs() if added else None)
    terms = right.wide[0].numel() if name == "convolution" else left.wide.shape[-1]
    # Each product rounds once, and each addition rounds a partial sum near the result's size.
    own = _roundoff(native) * (2 * summed + math.sqrt(terms) * wide.abs()) + _underflow(native)
    variance = own.square()
    added_variance = None if added is None or added.error is None else added.error.square()
    if left.error is not None:
        variance += product(left.error.square(), right.wide.abs().square(), None)
    if right.error is not None or added_variance is not None:
        right_error = torch.zeros_like(right.wide.abs()) if right.error is None else right.error
        variance += product(left.wide.abs().square(), right_error.square(), added_variance)
    # Squaring would lose a bound that is near either end of float64's range.
    return torch.maximum(variance.sqrt().nan_to_num(0, 0), own)


def _quantize_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor | None:
    source, scale = call.args[0], call.args[1]
    # The affine operators have their block size before their scale.
    scale = call.args[2] if isinstance(scale, list | tuple) else scale
    if is_dynamic_quantize(call.node):
        # Each scale covers a run of consecutive elements: a token, or the whole tensor.
        scales = scale.wide.reshape(-1, 1)
        rows = [tensor.reshape(len(scales), -1) / scales for tensor in _value_and_error(source)]
        return _dynamic_error(rows[0], rows[1], [-1]).reshape(native.shape)
    if source.error is None:
        return None
    own = torch.full(native.shape, rules.STEPS_AFTER_STATIC_QUANTIZE, dtype=torch.float64)
    finest = scale.wide.min() if isinstance(scale, Traced) else scale
    return torch.hypot(own, source.error / finest)


def _row_quantize_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor:
    source, axes = call.args[:2]
    per_unit = row_qparams(source.native, axes)[0].double()
    values, error = _value_and_error(source)
    steps = _dynamic_error(values * per_unit, error * per_unit, axes)
    return steps / per_unit + _roundoff(native) * native.double().abs()


def _value_and_error(source: Traced) -> tuple[torch.Tensor, torch.Tensor]:
    """Return an operand in float64, and its error once it has been multiplied by a scale."""
    return source.wide, _add(source.error, _roundoff(source.native) * source.wide.abs())


def _dynamic_error(values: torch.Tensor, error: torch.Tensor, axes: list[int]) -> torch.Tensor:
    """Bound the error of values that are quantized on their own range along `axes`.

    The values, their error so far and the result are all in steps.
    """
    # An error in either end of the range stretches the whole row's grid.
    ends = [(side * values).amax(axes, keepdim=True).clamp(min=0) for side in (1, -1)]
    reached = [(side * values + error).amax(axes, keepdim=True).clamp(min=0) for side in (1, -1)]
    span = ends[0] + ends[1]
    stretch = values.abs() * (reached[0] + reached[1] - span) / span.clamp(min=1)
    reach = error + stretch
    to_tie = (values - values.floor() - 0.5).abs()
    # The nearer the tie, the likelier the flip.
    flip = (rules.WEIGHT_OF_A_JUMP * (1 - to_tie / reach.clamp(max=0.5))).clamp(min=1)
    return torch.where(to_tie <= reach, torch.hypot(flip, reach), stretch)


def _dequantize_error(call: OperatorCall, native: torch.Tensor) -> torch.Tensor:
    error: torch.Tensor = _roundoff(native) * native.double().abs()
    source = call.args[0]
    if source.error is not None:
        zeros = torch.zeros_like(source.native)
        step = call.wide({source: zeros + 1}) - call.wide({source: zeros})
        error = error + source.error * step.abs()
    return error


def _roundoff(tensor: torch.Tensor) -> float:
    dtype = tensor.dtype.to_real()
    return rules.ROUNDINGS_ALLOWED.get(dtype_name(dtype), 1) * torch.finfo(dtype).eps / 2


def _underflow(tensor: torch.Tensor) -> float:
    """Wide types may flush subnormal values to zero. For half, those are too large to lose."""
    info = torch.finfo(tensor.dtype.to_real())
    return info.tiny * info.eps if info.tiny > 1e-30 else info.tiny


def _add(error: torch.Tensor | None, more: torch.Tensor) -> torch.Tensor:
    return more if error is None else error + more
