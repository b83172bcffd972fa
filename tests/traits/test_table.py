"""The tables of operators and traits give the inputs that they promise."""

import math

import numpy as np
import pytest
import torch

from harness.core.errors import UsageError
from harness.core.settings import Settings
from harness.core.values import Value
from harness.core.verdicts import Verdict
from harness.finding.loading.suite_cases import SuiteCase, installed_cases
from harness.graphs.tensors import leaves
from harness.interfaces.device import Execution
from harness.interfaces.registry import load_target
from harness.operators import OPERATORS, operator_case
from harness.targets.devices.host import Host
from harness.traits.table import TRAITS, with_traits
from tests.modules import seeded


def examples(name):
    return seeded(operator_case(name)._subject).examples


def values(name, position=0):
    return torch.cat([example.arguments[position].flatten() for example in examples(name)])


def test_each_row_has_a_name_of_its_own_and_runs_eagerly():
    assert len({operator.name for operator in OPERATORS}) == len(OPERATORS)
    for operator in OPERATORS:
        if operator.name not in ("cond", "while_loop"):
            for variant in ([], *([name] for name in operator.variants)):
                model = with_traits(operator, variant).model()
                assert leaves(model.module(*model.examples[-1].arguments)), operator.name


def test_the_suite_crosses_each_operator_with_each_kind_of_trait_on_the_cpu():
    cpu = load_target("cpu", None)
    usages = [own.case.usage for own in installed_cases("traits") if own.case._tier_on(cpu)]
    assert len({usage.name for usage in usages}) == len(usages)
    pairs = {(usage.operator.name, trait) for usage in usages for trait in usage.traits}
    for operator in filter(lambda own: own.takes_traits and not cpu.lacks(own.name), OPERATORS):
        for kind in ({name: None} for name in operator.variants):
            assert (operator.name, *kind) in pairs
        for kind in TRAITS.values():
            applying = [name for name in kind if with_traits(operator, [name])]
            assert not applying or any((operator.name, name) in pairs for name in applying)


def test_values_reach_the_ends_of_the_dtype_with_both_signs_in_every_operand():
    for position in (0, 1):
        floats, info = values("maximum-float16-extremes", position), torch.finfo(torch.float16)
        assert {info.max, -info.max, info.tiny / 4, 0} <= set(floats.tolist())
        assert {-128, 127, -1} <= set(values("remainder-int8-signs-extremes", position).tolist())
    assert {math.inf, -math.inf} <= set(values("sum-infinities").tolist())
    assert values("sum-nan").isnan().any()
    assert values("max_pool2d-negatives").max() <= -1


def test_no_set_holds_what_pytorch_leaves_undefined():
    assert 0 not in values("remainder-int32-signs-extremes", 1)
    shifts = values("bitwise_left_shift-int8-signs-extremes", 1)
    assert (shifts.min(), shifts.max()) == (0, 7)
    for example in examples("mul-int32-signs-extremes"):
        left, right = example.arguments
        assert torch.equal((left * right).long(), left.long() * right.long())


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("channels_last", (105, 1, 21, 3)),
        ("permuted", (105, 35, 1, 5)),
        ("sliced", (225, 75, 15, 2)),
    ],
)
def test_a_layout_reaches_every_input_set_and_the_weights(layout, strides):
    assert {example.arguments[0].stride() for example in examples(f"mul-{layout}")} == {strides}
    module = operator_case(f"mul-{layout}_weights")._subject().module
    assert [weight.stride() for weight in module.parameters()] == [strides]


def test_the_sets_take_every_path_through_nested_branches():
    paths = {tuple(map(float, own.arguments[-2:])) for own in examples("abs-nested_branches")}
    assert {(1, 1), (1, -1), (-1, -1)} == paths


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rellu", "no operator 'rellu'"),
        ("relu-nann", "no trait"),
        ("relu-broadcast", "not all apply"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        operator_case(name)


def run(name, target):
    return SuiteCase("traits", operator_case(name)).run(target, Settings()).result


def test_a_kernel_that_is_wrong_only_on_a_hard_value_fails(monkeypatch):
    assert run("abs-nan", "cpu").verdict is Verdict.PASS
    sound = Host.run

    def loses_nan(self, job):
        sets = sound(self, job).output_sets
        return Execution(tuple((Value.of(np.nan_to_num(own.array)),) for (own,) in sets))

    monkeypatch.setattr(Host, "run", loses_nan)
    assert run("abs-nan", "cpu").verdict is Verdict.MISMATCH


def test_what_a_partitioner_declines_is_never_a_pass():
    assert run("mean-inner_axis", "xnnpack").verdict is Verdict.UNSUPPORTED
