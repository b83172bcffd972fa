"""A cell of the dtype matrix: one overload, called with one combination of dtypes."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from harness import Case, Input, Result, Verdict
from harness.core.toolchain import toolchain
from harness.core.verdicts import Failure, Stage
from harness.graphs.fx import DELEGATE_CALL
from harness.graphs.operator_classes import UNROUNDED
from harness.graphs.tensors import dtype_name, leaves, with_leaves
from harness.lowering.queries import ListOperators, PassesEdgeCheck
from harness.lowering.toolchain_state import importing_toolchain
from harness.suites.dtypes.calls import Call, Dtype, Index, Scalar, Tensor
from harness.suites.dtypes.declines import Decline, find_decline
from harness.suites.dtypes.edges import edges
from harness.suites.parts import Function
from harness.testing.chain import Chain

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)
SCALAR_TYPES = (bool, int, float)
# How the contract names a scalar's type.
_SCALAR_DTYPES = {bool: torch.bool, int: torch.int32, float: torch.float32}
# The standard tier has the cells that use just one of these.
_STANDARD = ({torch.float32}, {torch.bfloat16}, {torch.int32}, {torch.uint16})
_PASSES_CHECK = "passes_edge_check"


@dataclass(frozen=True)
class Facts:
    """What eager PyTorch and ExecuTorch's dtype contract say of one combination of dtypes."""

    # The dtypes of eager PyTorch's results, or None if it refuses.
    results: tuple[torch.dtype, ...] | None
    refusal: str
    allowed: bool
    # Whether only inputs of all ones got past eager PyTorch's checks on values.
    needs_ones: bool


@dataclass(frozen=True)
class Binding:
    """An overload's arguments, with an Input in place of each tensor."""

    overload: str
    arguments: Call

    @property
    def inputs(self) -> list[Input]:
        """List the inputs among the arguments, in order."""
        return [leaf for leaf in leaves(self.arguments) if isinstance(leaf, Input)]

    def __call__(self, *tensors: torch.Tensor) -> Any:
        """Call the overload, with `tensors` in the places of its inputs."""
        given = iter(tensors)
        filled = [
            next(given) if isinstance(leaf, Input) else leaf for leaf in leaves(self.arguments)
        ]
        # oneDNN takes over by what the processor can do, and accepts other dtypes than ATen does.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return _operator(torch.ops.aten, self.overload)(**with_leaves(self.arguments, filled))

    @functools.cached_property
    def facts(self) -> Facts:
        """Find out whether eager PyTorch takes these dtypes, and whether the contract does."""
        generator = torch.Generator().manual_seed(0)
        drawn = [given._random(generator) for given in self.inputs]
        refusal = ""
        # A refusal of the values must not be taken for one of the dtypes.
        for ones, tensors in ((False, drawn), (True, [torch.ones_like(x) for x in drawn])):
            try:
                with warnings.catch_warnings(action="ignore"):
                    results = tuple(output.dtype for output in leaves(self(*tensors)))
            except Exception as error:
                refusal = str(error).partition("\n")[0]
            else:
                return Facts(results, "", self._contract_allows(results), ones)
        return Facts(None, refusal, any(self._contract_allows((dtype,)) for dtype in DTYPES), False)

    def _contract_allows(self, results: tuple[torch.dtype, ...]) -> bool:
        schema = _edge_schema(self.overload)
        found = {
            name: list(map(_dtype_of, leaves([value]))) for name, value in self.arguments.items()
        }
        for number, returned in enumerate(schema.returns):
            found[returned.name or f"__ret_{number}"] = list(results[number : number + 1]) or [None]
        named = {name: found[name] for name in found if name in schema.dtype_constraint}
        # The contract has one dtype for a list, so each of its elements has to fit.
        return all(
            schema.dtype_constraint.validate(dict(zip(named, dtypes, strict=True)))
            for dtypes in itertools.product(*named.values())
        )


def _operator(namespace: Any, overload: str) -> Any:
    name, _, suffix = overload.partition(".")
    return getattr(getattr(namespace, name), suffix or "default")


@functools.cache
def _edge_schema(overload: str) -> Any:
    # ExecuTorch keeps each operator that is looked up, which would look like a change to it.
    with importing_toolchain():
        from executorch.exir.dialects._ops import ops

        return _operator(ops.edge.aten, overload)._schema


@dataclass(frozen=True)
class Cell(Case):
    """A case that also holds its verdict against the dtype contract and the declared declines."""

    binding: Binding = dataclasses.field(kw_only=True)

    def _inputs(self) -> list[Input]:
        ones = self.binding.facts.needs_ones
        return [
            dataclasses.replace(given, low=1, high=1, edges=()) if ones else given
            for given in self.inputs
        ]

    def _take_stages(self, chain: Chain) -> None:
        facts = self.binding.facts
        if facts.results is None:
            message = f"Eager PyTorch refuses these dtypes: {facts.refusal}"
            raise Failure(Verdict.UNSUPPORTED, message, stage=Stage.EAGER)
        chain.export()
        if facts.allowed:
            chain.to_edge().partition()
        # ExecuTorch casts some operators' mixed operands first, so users can reach these.
        elif chain._case_run.query(PassesEdgeCheck()):
            chain._case_run.facts[_PASSES_CHECK] = True
            chain.to_edge().partition()
        else:
            # Past the check, to learn whether the runtime agrees with it.
            chain.to_edge({"_check_ir_validity": False}).partition()

    def _before_run(self, chain: Chain, target: str) -> None:
        # With no delegate in it, the program is the one that the target `cpu` judges.
        declared = find_decline(self.id, target, toolchain())
        if declared and DELEGATE_CALL not in chain._case_run.query(
            ListOperators(Stage.TO_EXECUTORCH)
        ):
            raise Failure(Verdict.NOT_DELEGATED, "Nothing was delegated", stage=Stage.PARTITION)

    def _review(self, result: Result) -> Result:
        facts = self.binding.facts
        forbidden = not (facts.allowed or _PASSES_CHECK in result.facts)
        changes: dict[str, Any] = {}
        # A crash is no refusal, whatever the contract says.
        refused = (Verdict.LOWERING_ERROR, Verdict.RUNTIME_ERROR)
        if result.verdict is Verdict.NOT_DELEGATED:
            if decline := self._decline(result):
                changes = _unsupported(decline.reason, result)
        elif result.zeros_would_pass:
            changes = self._set_aside("The right answer is all zeros, which shows nothing", result)
        elif forbidden and result.verdict in refused:
            changes = self._set_aside(
                "The contract forbids these dtypes, and the target agrees", result
            )
        elif forbidden and result.verdict is Verdict.PASS:
            message = "The contract forbids these dtypes, yet the target computes them correctly"
            changes = {
                "verdict": Verdict.LOWERING_ERROR,
                "stage": Stage.TO_EDGE,
                "message": message,
            }
        recorded = {
            **result.facts,
            "overload": self.binding.overload,
            "eager_accepts": facts.results is not None,
            "eager_dtypes": " ".join(map(dtype_name, facts.results or ())),
            "contract_allows": facts.allowed,
            "target_did": result.verdict.value,
        }
        return result.model_copy(update={**changes, "facts": recorded})

    def _decline(self, result: Result) -> Decline | None:
        """Return the declared decline that accounts for all that is left on the CPU, if any."""
        decline = find_decline(self.id, result.target, result.toolchain)
        return decline if decline and decline.accounts_for(result) else None

    def _set_aside(self, reason: str, result: Result) -> dict[str, Any]:
        """Return the changes that make `result` `unsupported`, unless it lost a delegation."""
        on_cpu = result.delegates == 0 or result.left_on_cpu
        if on_cpu and result.target != "cpu" and not self._decline(result):
            return {"verdict": Verdict.NOT_DELEGATED, "stage": Stage.PARTITION}
        return _unsupported(reason, result)


def cells(overload: str, call: Call) -> Iterator[Cell]:
    """Yield a cell of `overload` for each combination of dtypes that `call` can take."""
    slots = leaves(call)
    family = overload.partition(".")[0].removesuffix("_copy")
    for chosen in _combinations(slots):
        filled = [_fill(slot, chosen, family) for slot in slots]
        binding = Binding(overload, with_leaves(call, filled))
        data = _data_dtypes(chosen)
        dtypes = data | {given.dtype for given in binding.inputs}
        needs = [family, *(f"dtype_{dtype_name(dtype)}" for dtype in dtypes)]
        if family not in UNROUNDED | {"_to"} and data & {torch.int8, torch.int16}:
            needs.append("narrow_integer_arithmetic")
        usual = all(chosen["index"] is slot.usual for slot in slots if isinstance(slot, Index))
        standard = data in _STANDARD and usual and chosen.get("scalar", int) is int
        yield Cell(
            "-".join([overload, *map(_label, chosen.values())]),
            functools.partial(Function, binding),
            binding.inputs,
            tier="standard" if standard else "full",
            needs=sorted(needs),
            binding=binding,
        )


def _combinations(slots: list[Any]) -> Iterator[dict[str, Any]]:
    axes: dict[str, tuple[Any, ...]] = {}
    for slot in slots:
        if isinstance(slot, Tensor | Dtype):
            axis = f"group {slot.group}" if isinstance(slot, Tensor) else "dtype"
            axes[axis] = (*DTYPES, None) if slot.optional else DTYPES
        elif isinstance(slot, Scalar):
            axes["scalar"] = SCALAR_TYPES
        elif isinstance(slot, Index):
            axes["index"] = (slot.usual,)
    yield from (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
    if "index" in axes:
        plain = {axis: int if axis == "scalar" else torch.float32 for axis in axes}
        yield from (plain | {"index": dtype} for dtype in DTYPES if dtype not in axes["index"])


def _fill(slot: Any, chosen: dict[str, Any], family: str) -> Any:
    if isinstance(slot, Scalar):
        return slot.values[SCALAR_TYPES.index(chosen["scalar"])]
    if isinstance(slot, Dtype):
        return chosen["dtype"]
    if isinstance(slot, Index):
        return Input(slot.shape, dtype=chosen["index"], low=0, high=slot.size - 1)
    if not isinstance(slot, Tensor):
        return slot
    if (dtype := chosen[f"group {slot.group}"]) is None:
        return None
    found = edges(slot, dtype, family, mixed=len(_data_dtypes(chosen)) > 1)
    return Input(slot.shape, dtype=dtype, low=slot.low, high=slot.high, edges=found)


def _data_dtypes(chosen: dict[str, Any]) -> set[torch.dtype]:
    return {dtype for axis, dtype in chosen.items() if axis not in ("scalar", "index") and dtype}


def _dtype_of(argument: Any) -> torch.dtype | None:
    if isinstance(argument, Input):
        return argument.dtype
    return argument if isinstance(argument, torch.dtype) else _SCALAR_DTYPES.get(type(argument))


def _label(choice: Any) -> str:
    if isinstance(choice, type):
        return f"py{choice.__name__}"
    return "none" if choice is None else dtype_name(choice)


def _unsupported(reason: str, result: Result) -> dict[str, Any]:
    return {"verdict": Verdict.UNSUPPORTED, "message": f"{reason}. {result.message}"}
