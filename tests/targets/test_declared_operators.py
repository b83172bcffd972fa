"""What each back end declares, and which operators a real result records."""

import pytest
import torch
from torch import nn

from harness import Backend, Call, check
from harness.interfaces.registry import load_target
from harness.lowering.toolchain_state import importing_toolchain
from harness.reports.coverage import CoverageTally
from harness.reports.run_file import RunPart
from harness.results.recording import Recorder, recording
from harness.targets.backends import samsung_operators
from tests.support import ON_1_5

X = torch.linspace(-2, 2, 12).reshape(3, 4)


class Declarations(Recorder):
    def __init__(self):
        self.declared = {}

    def note_declaration(self, target, read):
        self.declared.setdefault(target, read())


def covered(module, target, **options):
    with recording(recorder := Declarations()):
        result = check(module, (X,), target, **options)
    assert result, result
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
    def forward(self, x):
        return torch.cond(x.max() > 0, lambda y: y.sin(), lambda y: y.cos(), (x.abs(),))

    def unused(self, x):
        return x.tanh()


def test_a_kernel_in_a_branch_or_an_uncalled_method_is_only_lowered():
    found = covered(Branches(), "cpu", methods={"unused": (X,)}, calls=[Call("forward", (X,))])
    assert found.executed["aten.abs.out"] == {"float32": 1}
    assert {"aten.cos.out", "aten.sin.out", "aten.tanh.out"} <= set(found.only_lowered)
    assert "aten.exp.out" in found.no_case
    assert not found.undeclared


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
