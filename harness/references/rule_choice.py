"""Picks each output's rule from the operators that lead to it, and its dtype."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.fx import family
from harness.graphs.layers import QUANTIZER_STEPS
from harness.graphs.operator_classes import CLAMPS, RECURRENT, TIE_PRONE, UNROUNDED
from harness.graphs.tensors import leaves
from harness.judging import rules
from harness.judging.bundle import OutputRule
from harness.judging.compare import QParams
from harness.judging.rules import Bounded, QuantizedRule, Rule
from harness.references.control_flow import CONTROL_FLOW
from harness.references.dynamic_quantization import is_dynamic_quantize
from harness.references.traced import named_arguments

_LONGEST_CHAIN = 4
# After more dynamic roundings than this, so many values may flip that bounds hide a fault.
_LONGEST_DYNAMIC_CHAIN = 2


@dataclass(frozen=True)
class _RoundingHistory:
    """What has happened to a value on its way from the inputs."""

    # On the longest path. Quantizing an input does not count: every device does that alike.
    roundings: int = 0
    # The operators that computed something since the last quantization.
    unrounded_work: frozenset[str] = frozenset()
    # Those of the nearest quantize or dequantize step on each path.
    all_qparams: frozenset[QParams] = frozenset()
    tie_prone: bool = False
    # The operators that compute something, on the longest path.
    depth: int = 0
    # The dynamic quantize steps, on the path that has the most.
    dynamic_roundings: int = 0
    # Whether any path holds a quantize step, one rounding of which outweighs every float's.
    was_quantized: bool = False
    narrow_weights: bool = False


# For each buffer that a scenario changes, what has happened to its value.
StateHistories = Mapping[str, _RoundingHistory]


def choose_rules(
    program: ExportedProgram,
    named: Rule | None,
    in_half: bool = False,
    state: StateHistories | None = None,
) -> list[OutputRule]:
    """Return a rule for each output of a functional `program`.

    Args:
        program: It returns the inputs that it changes, too.
        named: A rule that replaces the choice wherever it fits.
        in_half: Whether the device computes float32 values in float16.
        state: What earlier calls have done to the values in its buffers.
    """
    histories = _histories(program, state or {})
    return [
        _choose(output, histories[output], named, in_half)
        if isinstance(output, Node)
        else OutputRule(rules.EXACT.name)
        for spec, output in _outputs(program)
        if spec.kind.name in ("USER_OUTPUT", "USER_INPUT_MUTATION")
    ]


def follow_state(program: ExportedProgram, state: StateHistories) -> StateHistories:
    """Return `state` with what one call of a functional `program` does to its buffers added."""
    histories = _histories(program, state)
    written = {
        spec.target: histories[output]
        for spec, output in _outputs(program)
        if spec.kind.name == "BUFFER_MUTATION"
    }
    return joined_states([state, written])


def joined_states(states: Sequence[StateHistories]) -> StateHistories:
    """Return, for each buffer, the history that covers all of those in `states`."""
    names = dict.fromkeys(name for state in states for name in state)
    return {name: _joined([state[name] for state in states if name in state]) for name in names}


def require_named_rule(named: Rule | None, output_rules: Iterable[OutputRule]) -> None:
    """Raise a Failure, an `invalid_case`, if the rule `named` became that of no output."""
    chosen = dict.fromkeys(rule.name for rule in output_rules)
    if named is not None and named.name not in chosen:
        kind = (
            "quantized outputs"
            if isinstance(named, QuantizedRule)
            else "floats that are not quantized"
        )
        message = (
            f"The rule '{named.name}' fits no output: it is for {kind}. "
            f"Name no rule, and the outputs get {', '.join(map(repr, chosen))}"
        )
        raise Failure(Verdict.INVALID_CASE, message, stage=Stage.REFERENCE)


def _outputs(program: ExportedProgram) -> Iterable[tuple[Any, Any]]:
    returned = leaves(program.graph.output_node().args)
    return zip(program.graph_signature.output_specs, returned, strict=True)


def _histories(program: ExportedProgram, state: StateHistories) -> dict[Node, _RoundingHistory]:
    buffers = program.graph_signature.inputs_to_buffers
    return _followed(program.graph_module, lambda node: state.get(buffers.get(node.name, "")))


def _followed(
    module: GraphModule, given: Callable[[Node], _RoundingHistory | None]
) -> dict[Node, _RoundingHistory]:
    """Return each node's history, where `given` may know that of a placeholder."""
    histories: dict[Node, _RoundingHistory] = {}
    for node in module.graph.nodes:
        before = [histories[source] for source in node.all_input_nodes]
        if family(node) in CONTROL_FLOW:
            histories[node] = _after_control_flow(module, node, _joined(before))
        else:
            histories[node] = (node.op == "placeholder" and given(node)) or _history(node, before)
    return histories


def _after_control_flow(
    module: GraphModule, node: Node, before: _RoundingHistory
) -> _RoundingHistory:
    """Return the history that covers each branch, or two turns of a loop."""
    names = [str(source.target) for source in node.all_input_nodes if source.op == "get_attr"]
    graphs: list[Any] = list(map(module.get_submodule, names))
    for _ in range(2 if family(node) in ("while_loop", "scan") else 1):
        before = _joined([_at_end(graph, before) for graph in graphs])
    return before


def _at_end(module: GraphModule, of_inputs: _RoundingHistory) -> _RoundingHistory:
    return _followed(module, lambda _: of_inputs)[module.graph.output_node()]


def _joined(histories: Sequence[_RoundingHistory]) -> _RoundingHistory:
    return _RoundingHistory(
        max((source.roundings for source in histories), default=0),
        frozenset[str]().union(*(source.unrounded_work for source in histories)),
        frozenset[QParams]().union(*(source.all_qparams for source in histories)),
        any(source.tie_prone for source in histories),
        max((source.depth for source in histories), default=0),
        max((source.dynamic_roundings for source in histories), default=0),
        any(source.was_quantized for source in histories),
        any(source.narrow_weights for source in histories),
    )


def _qparams(node: Node) -> QParams | None:
    """Return the scale and zero point of a node that quantizes or dequantizes with fixed ones."""
    if family(node) not in ("quantize_per_tensor", "dequantize_per_tensor"):
        return None
    scale, zero_point = node.args[1:3]
    fixed = isinstance(scale, float | int) and isinstance(zero_point, int)
    return QParams(float(scale), zero_point) if fixed else None  # type: ignore[arg-type]


def _dequantizes_narrow_weights(node: Node) -> bool:
    if family(node) not in ("dequantize_per_tensor", "dequantize_per_channel"):
        return False
    given = named_arguments(node)
    is_narrow: bool = given["quant_max"] - given["quant_min"] < 2**4
    return is_narrow and node.all_input_nodes[0].op == "placeholder"


def _history(node: Node, before: list[_RoundingHistory]) -> _RoundingHistory:
    history, name, qparams = _joined(before), family(node), _qparams(node)
    work = history.unrounded_work
    if _dequantizes_narrow_weights(node):
        history = replace(history, narrow_weights=True)
    if name.startswith("quantize_"):
        dynamic = history.dynamic_roundings + is_dynamic_quantize(node)
        history = replace(history, dynamic_roundings=dynamic, was_quantized=True)
    if name == "quantize_per_tensor" and qparams is not None:
        requantizes = bool(history.all_qparams - {qparams}) and not work
        history = replace(
            history,
            roundings=history.roundings + bool(work or requantizes),
            unrounded_work=frozenset(),
            tie_prone=history.tie_prone or requantizes or bool(work & TIE_PRONE),
        )
    if qparams is not None:
        return replace(history, all_qparams=frozenset({qparams}))
    if name in UNROUNDED:
        return history
    computes = name not in CLAMPS and not name.startswith(QUANTIZER_STEPS)
    steps = _LONGEST_CHAIN + 1 if name in RECURRENT else computes
    return replace(history, unrounded_work=work | {name}, depth=history.depth + steps)


def _choose(node: Node, history: _RoundingHistory, named: Rule | None, in_half: bool) -> OutputRule:
    example = node.meta.get("val")
    inexact = isinstance(example, float | torch.SymFloat) or (
        isinstance(example, torch.Tensor) and (example.is_floating_point() or example.is_complex())
    )
    qparams: QParams | None = None
    rule: Rule = rules.EXACT
    if family(node).startswith("quantize_"):
        qparams = QParams(1.0, 0)
        # This rounding is the output itself, and need not be the one that PyTorch makes at a tie.
        if history.roundings == 0:
            history = _RoundingHistory(roundings=1, tie_prone=True)
        rule = _quantized_rule(history, isinstance(example, torch.Tensor) and example.itemsize > 1)
    elif (
        inexact
        and len(history.all_qparams) == 1
        and not history.unrounded_work
        and _stays_on_grid(node)
    ):
        (qparams,) = history.all_qparams
        if history.roundings:
            rule = _quantized_rule(history, _is_wide(node))
    elif inexact and (history.unrounded_work - CLAMPS or history.roundings or in_half):
        is_deep = history.depth > _LONGEST_CHAIN and not history.was_quantized
        rule = rules.FLOAT_DEEP if is_deep else rules.FLOAT
    if named is not None and _fits(named, qparams, inexact):
        return OutputRule(named.name, qparams, narrow_weights=history.narrow_weights)
    # A dynamic rounding rules float_deep out, and a deep graph's bounds alone admit small faults.
    is_deep_dynamic = history.dynamic_roundings > 0 and history.depth > _LONGEST_CHAIN
    many_flips = history.dynamic_roundings > _LONGEST_DYNAMIC_CHAIN
    # Ties all round one way, which alone is beyond a chain's mean error, and later layers scale it.
    has_ties = rule is rules.QUANTIZED_CHAIN and history.tie_prone
    by_layer = history.roundings > _LONGEST_CHAIN or many_flips or is_deep_dynamic or has_ties
    return OutputRule(rule.name, qparams, by_layer, history.narrow_weights)


def _stays_on_grid(node: Node) -> bool:
    """Return whether a dequantized value reaches this node without a fill value joining it."""
    if _qparams(node) is not None:
        return True
    fills = family(node) in ("pad", "constant_pad_nd", "masked_fill", "where")
    sources = [source for source in node.all_input_nodes if family(source) != "sym_size"]
    return not fills and bool(sources) and all(map(_stays_on_grid, sources))


def _is_wide(node: Node) -> bool:
    while _qparams(node) is None:
        node = node.all_input_nodes[0]
    low, high = node.args[3:5]
    return isinstance(low, int) and isinstance(high, int) and high - low > 255


def _quantized_rule(history: _RoundingHistory, wide: bool) -> QuantizedRule:
    if wide:
        return rules.QUANTIZED_16 if history.roundings == 1 else rules.QUANTIZED_16_CHAIN
    if history.roundings == 1:
        return rules.QUANTIZED_TIES if history.tie_prone else rules.QUANTIZED
    return rules.QUANTIZED_CHAIN if history.roundings <= _LONGEST_CHAIN else rules.QUANTIZED_DEEP


def _fits(rule: Rule, qparams: QParams | None, inexact: bool) -> bool:
    if isinstance(rule, QuantizedRule):
        return qparams is not None
    return inexact and qparams is None if isinstance(rule, Bounded) else True
