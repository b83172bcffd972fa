"""A bundle: a program with its inputs, its references and its rules, as plain data."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from harness.core.revisions import Revision
from harness.core.values import Values
from harness.interfaces.backend import Estimates, Tracer
from harness.judging.compare import QParams
from harness.judging.rules import QUANTIZED_CHAIN, Rule, rule_named
from harness.judging.stated_tolerance import StatedTolerance

FORWARD = "forward"


class Reference(StrEnum):
    """What a bundle may hold beside the expected outputs."""

    # Of a quantized program.
    FLOAT_MODEL = "float_model"
    # Where the expected outputs are the TOSA graph's.
    PYTORCH_GRAPH = "pytorch_graph"
    # For outputs under the float rule.
    FLOAT64 = "float64"
    BOUND = "bound"
    # For outputs under float_deep: PyTorch's own RMS error against float64, as one number.
    PYTORCH_ERROR = "pytorch_error"
    # For outputs under quantized_swaying: those of the nudged runs, stacked along a new first axis.
    NUDGED = "nudged"
    # For an output that is concatenated: the number of the part that each element belongs to.
    PARTS = "parts"
    # Of a probed program: what it returned, and each quantized layer's result before its rounding.
    ACTIVATIONS = "activations"
    UNROUNDED = "unrounded"


@dataclass(frozen=True)
class InputSet:
    """The inputs of one run of the program, with the outputs that they should give."""

    label: str
    # Whether the quantized graph can be held to the float model on these inputs.
    in_range: bool
    inputs: Values
    # What a faultless device returns: the outputs of the last link before it.
    expected: Values
    references: Mapping[Reference, Values] = field(default_factory=dict)
    method: str = FORWARD
    # Whether the call finds the state that the set before it left, or a freshly loaded program.
    continues: bool = False
    # A test's own, which the outputs must meet as well as their rule.
    tolerance: StatedTolerance | None = None


@dataclass(frozen=True)
class OutputRule:
    """The name of one output's rule. `grid` holds the output's QParams if it is quantized."""

    name: str
    grid: QParams | None = None
    # Whether a sound device may miss the rule, since the network before it is deep, or is a chain
    # with a rounding that often lands on a tie. Its layers then decide, where they can be probed.
    by_layer: bool = False
    # Whether the quantizer gave some weights before it 4 bits or fewer.
    narrow_weights: bool = False

    @property
    def is_deep(self) -> bool:
        """Whether the rule is too wide to decide alone, so that even right outputs are probed."""
        return self.by_layer and self.name != QUANTIZED_CHAIN.name


@dataclass(frozen=True)
class CaseHashes:
    """Hashes of what a case consists of, which tell whether it is the same in two runs.

    Attributes:
        module: Of its exported operators, their arguments and its weights.
        inputs: Of the inputs that the case gives.
        options: Of its requirements, and then of the arguments of each stage that it reached.
    """

    module: str
    inputs: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Provenance:
    """The case, the target and the toolchain that a bundle was made from."""

    id: str
    suite: str
    case: str
    target: str
    seed: int
    settings: Mapping[str, str | int]
    toolchain: Mapping[str, str]
    revisions: Mapping[str, Revision] = field(default_factory=dict)
    # None where no module was exported.
    case_hashes: CaseHashes | None = None


@dataclass(frozen=True)
class ProbedLayer:
    """One layer of a network, as its probed program shows it.

    Attributes:
        module: The path of its module, such as `layer3.1.conv2`.
        operator: What it computes, such as `conv2d`.
        output: The number of the probed program's output that holds its result.
        sources: Those of the layers that it reads.
        noise: The quantized graph's RMS distance from the float model here, over the model's RMS.
        line: Where the user's code calls the operator, as in `net.py:12`.
    """

    module: str
    operator: str
    output: int
    sources: tuple[int, ...]
    noise: float | None = None
    line: str | None = None


@dataclass(frozen=True)
class Probes:
    """The evidence by which a network is judged layer by layer.

    Attributes:
        bundle: The probed program, whose first outputs are the shipped one's. It has a rule and a
            reference for each layer, and the `activations` that a device returned.
        layers: In the order of the graph.
        basis: For each input set and output, a digest of the activation that the references of
            later layers were computed from.
    """

    bundle: "Bundle"
    layers: tuple[ProbedLayer, ...]
    basis: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Bundle:
    """All that is needed to run a program and judge its outputs, without torch."""

    program: bytes
    sets: tuple[InputSet, ...]
    # One for each output of `forward`.
    rules: tuple[OutputRule, ...]
    provenance: Provenance
    # The rule between the device and the TOSA graph, where the expected outputs are that graph's.
    tosa_rule: str | None = None
    # What is wrong with the program's delegation, if anything. Such a bundle never passes.
    delegation_problem: str | None = None
    # Rules to judge by in place of the table's, such as an older must-pass list's. Never saved.
    rule_overrides: Mapping[str, Rule] = field(default_factory=dict)
    # The rules of the other methods that the sets call.
    method_rules: Mapping[str, tuple[OutputRule, ...]] = field(default_factory=dict)
    # The .ptd files that hold the program's weights, by name without the suffix.
    data: Mapping[str, bytes] = field(default_factory=dict)
    # What messages call the expected outputs, where the graph that was lowered is not known. The
    # device is then held to them, or to the FLOAT_MODEL values that they were quantized from.
    expected_from: str | None = None
    probes: Probes | None = None
    # Why there are no probes, as the end of a sentence.
    why_unprobed: str | None = None
    estimates: Estimates | None = None
    # Finds the module behind a device's failure. Never saved, since it holds the TOSA graphs.
    tracer: Tracer | None = field(default=None, compare=False)

    def rules_of(self, method: str) -> tuple[OutputRule, ...]:
        """Return the rule for each output of `method`."""
        return self.rules if method == FORWARD else self.method_rules[method]

    @property
    def methods(self) -> list[str]:
        """The methods that the sets call, in the order of their first calls."""
        return list(dict.fromkeys(input_set.method for input_set in self.sets))

    @property
    def by_layer(self) -> bool:
        """Whether its layers may clear an output that misses its rule."""
        return any(output.by_layer for output in self.all_rules)

    @property
    def is_deep(self) -> bool:
        """Whether its layers are probed even if every output meets its rule."""
        return any(output.is_deep for output in self.all_rules)

    @property
    def all_rules(self) -> tuple[OutputRule, ...]:
        """The rules of each of `methods` in turn, which is the order of a result's figures."""
        return tuple(rule for method in self.methods for rule in self.rules_of(method))

    def label(self, number: int) -> str:
        """Return the words by which messages name the input set `number`."""
        own = self.sets[number]
        if not any(input_set.continues for input_set in self.sets):
            method = "" if self.methods == [FORWARD] else f", to {own.method}"
            return f"input set {number} ({own.label}{method})"
        start = next(n for n in range(number, -1, -1) if not self.sets[n].continues)
        return f"call {number - start + 1}, to {own.method} (input set {number}, {own.label})"

    def rule(self, name: str) -> Rule:
        """Return the rule that this bundle's outputs are held to under `name`."""
        return self.rule_overrides.get(name) or rule_named(name)

    @property
    def program_sha256(self) -> str:
        """The program's SHA-256, in hexadecimal."""
        return hashlib.sha256(self.program).hexdigest()
