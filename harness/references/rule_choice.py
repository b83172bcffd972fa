"""Picks each output's rule from the operators that lead to it, and its dtype."""

from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.fx import family
from harness.graphs.operator_classes import CLAMPS, TIE_PRONE, UNROUNDED
from harness.judging import rules
from harness.judging.bundle import OutputRule
from harness.judging.compare import QParams
from harness.judging.rules import Bounded, QuantizedRule, Rule

_LONGEST_CHAIN = 4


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


def choose_rules(
    program: ExportedProgram, outputs: list[object], named: Rule | None, in_half: bool = False
) -> list[OutputRule]:
    """Return a rule for each output. A `named` rule replaces the choice wherever it fits.

    Raises:
        Failure: An `invalid_case`, if the named rule fits no output.
    """
    histories: dict[Node, _RoundingHistory] = {}
    for node in program.graph.nodes:
        histories[node] = _history(node, [histories[source] for source in node.all_input_nodes])
    output_rules = [
        _choose(output, histories[output], named, in_half)
        if isinstance(output, Node)
        else OutputRule(rules.EXACT.name)
        for output in outputs
    ]
    chosen = dict.fromkeys(rule.name for rule in output_rules)
    # quantized_swaying only permits wider limits, which a graph may turn out not to need.
    if named is not None and named is not rules.QUANTIZED_SWAYING and named.name not in chosen:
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
    return output_rules


def _qparams(node: Node) -> QParams | None:
    """Return the scale and zero point of a node that quantizes or dequantizes with fixed ones."""
    if family(node) not in ("quantize_per_tensor", "dequantize_per_tensor"):
        return None
    scale, zero_point = node.args[1:3]
    fixed = isinstance(scale, float | int) and isinstance(zero_point, int)
    return QParams(float(scale), zero_point) if fixed else None  # type: ignore[arg-type]


def _history(node: Node, before: list[_RoundingHistory]) -> _RoundingHistory:
    roundings = max((source.roundings for source in before), default=0)
    work = frozenset[str]().union(*(source.unrounded_work for source in before))
    all_qparams = frozenset[QParams]().union(*(source.all_qparams for source in before))
    tie_prone = any(source.tie_prone for source in before)
    name, qparams = family(node), _qparams(node)
    if name == "quantize_per_tensor" and qparams is not None:
        requantizes = bool(all_qparams - {qparams}) and not work
        tie_prone |= requantizes or bool(work & TIE_PRONE)
        return _RoundingHistory(
            roundings + bool(work or requantizes), frozenset(), frozenset({qparams}), tie_prone
        )
    if qparams is not None:
        return _RoundingHistory(roundings, work, frozenset({qparams}), tie_prone)
    if name not in UNROUNDED:
        work |= {name}
    return _RoundingHistory(roundings, work, all_qparams, tie_prone)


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
        rule = rules.FLOAT
    if named is not None and _fits(named, qparams, inexact):
        rule = named
    return OutputRule(rule.name, qparams)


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
    # Whether it fits shows only once the graph has been run.
    if rule is rules.QUANTIZED_SWAYING:
        return False
    if isinstance(rule, QuantizedRule):
        return qparams is not None
    return inexact and qparams is None if isinstance(rule, Bounded) else True
