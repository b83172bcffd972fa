"""What each back end declares, and which operators a real result records."""

import functools

import pytest
import torch
from torch import nn

from harness import Backend, Call, check
from harness.interfaces.registry import load_target
from harness.lowering.toolchain_state import importing_toolchain
from harness.reports.coverage import CoverageTally
from harness.reports.run_file import RunPart
from harness.results.recording import Recorder, recording
from harness.suites.parts import Function
from harness.targets.backends import samsung_operators
from tests.support import ON_1_5

X = torch.linspace(-2, 2, 12).reshape(3, 4)


class Declarations(Recorder):
    def __init__(self):
        self.declared = {}

    def note_declaration(self, target, read):
        self.declared.setdefault(target, read())


def covered(module, target, inputs=(X,), **options):
    with recording(recorder := Declarations()):
        result = check(module, inputs, target, **options)
    assert result, str(result)
    (tally := CoverageTally()).add(result)
    return tally.by_target([RunPart.model_construct(declared=recorder.declared)])[target]


def declared(target):
    with importing_toolchain():
        return set(load_target(target, None).load_backend().declared_operators())


def test_an_operator_that_the_toolchain_adds_is_a_new_gap(monkeypatch):
    assert "aten.lgamma.default" not in declared("tosa_int")
    from executorch.backends.arm.operator_support import tosa_profile_supported_op_lists as lists

    torch.manual_seed(0)
    more = lists.TOSA_PRO_INT_SupportList | {torch.ops.aten.lgamma.default}
    monkeypatch.setattr(lists, "TOSA_PRO_INT_SupportList", more)
    found = covered(nn.Sequential(nn.Linear(4, 8), nn.ReLU()), "tosa_int")
    assert found.executed == {"aten.linear.default": {"int8": 1}, "aten.relu.default": {"int8": 1}}
    assert {"aten.lgamma.default", "aten.tanh.default"} <= set(found.no_case)


class Branches(nn.Module):
    def __init__(self, threshold):
        super().__init__()
        self.threshold = threshold

    def forward(self, x):
        return torch.cond(x.sum() > self.threshold, lambda y: y.sin(), lambda y: y.cos(), (x,))

    def unused(self, x):
        return x.tanh()


def test_kernels_in_branches_count_once_every_branch_has_run():
    calls = [Call("forward", (X + 1,)), Call("forward", (X - 1,))]
    found = covered(Branches(1), "cpu", methods={"unused": (X,)}, calls=calls)
    assert {"aten.cos.out", "aten.sin.out"} <= found.executed.keys()
    assert found.undeclared == {"higher_order.cond": {"float32": 1}}
    assert found.only_lowered == ["aten.tanh.out"]
    assert "aten.exp.out" in found.no_case


def test_kernels_in_branches_are_only_lowered_if_one_never_ran():
    found = covered(Branches(1e30), "cpu")
    assert found.executed["aten.gt.Scalar_out"] == {"float32": 1}
    assert found.only_lowered == ["aten.cos.out", "aten.sin.out"]


def test_delegates_in_branches_count_and_control_flow_on_the_cpu_does_not():
    calls = [Call("forward", (X + 1,)), Call("forward", (X - 1,))]
    found = covered(Branches(1), "tosa_fp", calls=calls, on_cpu="any")
    assert {"aten.cos.default", "aten.sin.default"} <= found.executed.keys()
    assert not found.undeclared


def branch(low, high, x):
    return torch.cond(low < high, lambda y: y + y, lambda y: y - y * y, (x,))


def loop(low, high, x):
    carried = (low, high, x)
    return torch.while_loop(lambda n, m, y: n < m, lambda n, m, y: (n + n, m - n, y * y), carried)


@pytest.mark.parametrize(("forward", "name"), [(branch, "cond"), (loop, "while_loop")])
def test_control_flow_within_a_delegate_counts(forward, name):
    # In integers, since `prepare_pt2e` quantizes no branch, and Arm then leaves it on the CPU.
    int32 = functools.partial(torch.tensor, dtype=torch.int32)
    inputs = [(*map(int32, ends), X.int()) for ends in ((1, 5), (5, 1))]
    calls = [Call("forward", own) for own in inputs]
    found = covered(Function(forward), "u85", inputs[0], calls=calls)
    inner = {"aten.add.Tensor", "aten.mul.Tensor", "aten.sub.Tensor"}
    assert {f"higher_order.{name}", *inner} <= found.executed.keys()


def test_an_operator_that_the_quantizer_decomposes_into_the_delegate_counts():
    # Its parts do not say where they came from.
    indices = torch.tensor([[1, 2, 8, 4]], dtype=torch.int32)
    found = covered(nn.Embedding(9, 8), "tosa_int", (indices,))
    assert found.executed["aten.embedding.default"] == {"int8": 1}
    assert not found.undeclared


def test_a_decomposed_operator_counts_only_if_all_of_it_ran_in_the_delegate():
    def forward(x):
        # `sign` is unused, and `eye` stays on the CPU in part.
        x.sign()
        return torch.selu(x), x + torch.eye(3, 4)

    found = covered(Function(forward), "tosa_int", on_cpu="any")
    assert found.executed["aten.selu.default"] == {"int8": 1}
    assert {"aten.sign.default", "aten.eye.default"} <= set(found.no_case)


def test_a_table_that_cannot_be_read_fails_no_case(monkeypatch):
    from harness.lowering.stages import Partition, PartitionOutcome

    class Moved(Backend):
        def declared_operators(self):
            raise ImportError("moved")

    monkeypatch.setattr(Partition, "_partition", lambda step, state: PartitionOutcome())
    outcome = Partition()._run(type("State", (), {"backend": Moved()}))
    assert (outcome.declared, outcome.declaration_error) == ((), "ImportError('moved')")


def test_the_u55_and_u65_declare_the_integer_profile_less_their_gaps():
    integer, u55 = declared("tosa_int"), declared("u55")
    assert {"aten.convolution.default", "aten.where.self"} <= integer <= declared("u85")
    assert "aten.convolution.default" in u55
    assert "aten.where.self" not in u55
    assert declared("u65") == u55


def test_xnnpack_declares_by_precision():
    floats, static, dynamic = map(declared, ("xnnpack", "xnnpack_int8", "xnnpack_dynamic"))
    assert "aten.linear.default" in floats & static & dynamic
    assert "aten.add.Tensor" in static - dynamic
    assert "aten.sqrt.default" in floats - static
    assert not [name for name in static | dynamic if name.startswith("aten.") and "quant" in name]


@pytest.mark.skipif(ON_1_5, reason="Samsung's passes need ExecuTorch 1.6")
def test_samsungs_builders_and_list_are_read_without_its_sdk():
    assert {"aten.convolution.default", "aten.addmm.default"} <= declared("exynos_int8")


def test_a_new_samsung_builder_is_declared(tmp_path):
    for name, text in {
        "builders/op_new.py": 'import sdk\nclass New:\n    target = ["aten.erf.default", "add"]',
        "partition/enn_partitioner.py": "SUPPORTED_OPS = [exir_ops.edge.aten.add.Scalar]",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert samsung_operators.declared_operators(tmp_path) == {"aten.erf.default", "aten.add.Scalar"}
