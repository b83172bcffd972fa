"""Picks each output's rule from the operators that lead to it, and its dtype."""

from dataclasses import dataclass

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.fx import family
from harness.graphs.operator_classes import CLAMPS, TIE_PRONE, UNROUNDED
from harness.judging import rules as table
from harness.judging.bundle import OutputRule
from harness.judging.compare import QParams
from harness.judging.rules import Bounded, QuantizedRule, Rule

_LONGEST_CHAIN = 4


@dataclass(frozen=True)
class _History:
    """What has happened to a value on its way from the inputs."""

    # On the longest path. Quantizing an input does not count: every device does that alike.
    roundings: int = 0
    # The operators that computed something since the last quantization.
    unrounded_work: frozenset[str] = frozenset()
    grids: frozenset[QParams] = frozenset()
    tie_prone: bool = False


def choose_rules(
    program: ExportedProgram, outputs: list[object], named: Rule | None, in_half: bool = False
) -> list[OutputRule]:
    """Return a rule for each output. A `named` rule replaces the choice wherever it fits.

    Raises:
        Failure: An `invalid_case`, if the named rule fits no output.
    """
    histories: dict[Node, _History] = {}
    for node in program.graph.nodes:
        histories[node] = _history(node, [histories[each] for each in node.all_input_nodes])
    rules = [
        _choose(output, histories[output], named, in_half)
        if isinstance(output, Node)
        else OutputRule(table.EXACT.name)
        for output in outputs
    ]
    chosen = dict.fromkeys(rule.name for rule in rules)
    # quantized_swaying only permits wider limits, which a graph may turn out not to need.
    if named is not None and named is not table.QUANTIZED_SWAYING and named.name not in chosen:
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
    return rules


def _grid(node: Node) -> QParams | None:
    """Of a node that quantizes or dequantizes with one fixed scale."""
    if family(node) not in ("quantize_per_tensor", "dequantize_per_tensor"):
        return None
    scale, zero_point = node.args[1:3]
    fixed = isinstance(scale, float | int) and isinstance(zero_point, int)
    return QParams(float(scale), zero_point) if fixed else None  # type: ignore[arg-type]


def _history(node: Node, before: list[_History]) -> _History:
    roundings = max((each.roundings for each in before), default=0)
    work = frozenset[str]().union(*(each.unrounded_work for each in before))
    grids = frozenset[QParams]().union(*(each.grids for each in before))
    tie_prone = any(each.tie_prone for each in before)
    name, grid = family(node), _grid(node)
    if name == "quantize_per_tensor" and grid is not None:
        requantizes = bool(grids - {grid}) and not work
        tie_prone |= requantizes or bool(work & TIE_PRONE)
        return _History(
            roundings + bool(work or requantizes), frozenset(), frozenset({grid}), tie_prone
        )
    if grid is not None:
        return _History(roundings, work, frozenset({grid}), tie_prone)
    if name not in UNROUNDED:
        work |= {name}
    return _History(roundings, work, grids, tie_prone)


def _choose(node: Node, history: _History, named: Rule | None, in_half: bool) -> OutputRule:
    example = node.meta.get("val")
    inexact = isinstance(example, float | torch.SymFloat) or (
        isinstance(example, torch.Tensor) and (example.is_floating_point() or example.is_complex())
    )
    grid: QParams | None = None
    rule: Rule = table.EXACT
    if family(node).startswith("quantize_"):
        grid = QParams(1.0, 0)
        # This rounding is the output itself, and need not be the one that PyTorch makes at a tie.
        if history.roundings == 0:
            history = _History(roundings=1, tie_prone=True)
        rule = _steps_rule(history, isinstance(example, torch.Tensor) and example.itemsize > 1)
    elif (
        inexact and len(history.grids) == 1 and not history.unrounded_work and _stays_on_grid(node)
    ):
        (grid,) = history.grids
        if history.roundings:
            rule = _steps_rule(history, _is_wide(node))
    elif inexact and (history.unrounded_work - CLAMPS or history.roundings or in_half):
        rule = table.FLOAT
    if named is not None and _fits(named, grid, inexact):
        rule = named
    return OutputRule(rule.name, grid)


def _stays_on_grid(node: Node) -> bool:
    """Whether a dequantized value reaches this node without a fill value joining it."""
    if _grid(node) is not None:
        return True
    fills = family(node) in ("pad", "constant_pad_nd", "masked_fill", "where")
    sources = [each for each in node.all_input_nodes if family(each) != "sym_size"]
    return not fills and bool(sources) and all(map(_stays_on_grid, sources))


def _is_wide(node: Node) -> bool:
    while _grid(node) is None:
        node = node.all_input_nodes[0]
    low, high = node.args[3:5]
    return isinstance(low, int) and isinstance(high, int) and high - low > 255


def _steps_rule(history: _History, wide: bool) -> QuantizedRule:
    if wide:
        return table.QUANTIZED_16 if history.roundings == 1 else table.QUANTIZED_16_CHAIN
    if history.roundings == 1:
        return table.QUANTIZED_TIES if history.tie_prone else table.QUANTIZED
    return table.QUANTIZED_CHAIN if history.roundings <= _LONGEST_CHAIN else table.QUANTIZED_DEEP


def _fits(rule: Rule, grid: QParams | None, inexact: bool) -> bool:
    # Whether it fits shows only once the graph has been run.
    if rule is table.QUANTIZED_SWAYING:
        return False
    if isinstance(rule, QuantizedRule):
        return grid is not None
    return inexact and grid is None if isinstance(rule, Bounded) else True
