"""The target `portable` runs no optimized kernel, and refuses what it has no other kernel for."""

import re
import threading

import pytest
import torch

from harness import Case, Input, check
from harness.core.settings import Settings
from harness.core.toolchain import toolchain
from harness.core.verdicts import Failure, Verdict
from harness.finding.attempts import Model, TargetSetup, attempt
from harness.finding.graph_form.capture import capture
from harness.finding.reproducers.script import make_script
from harness.graphs.tensors import to_values
from harness.interfaces.device import Job
from harness.interfaces.registry import load_target
from harness.lowering.toolchain_state import importing_toolchain
from harness.plugin.recorder import obstacle_records
from harness.results.cannot_execute import obstacles
from harness.suites import must_pass
from harness.suites.parts import Function
from harness.targets.devices import host
from harness.targets.runner.build import executorch_root
from harness.targets.runner.portable_kernels import kernel_functions, read_portable_kernels
from tests.support import ON_1_5

aten = torch.ops.aten
X = torch.linspace(-0.9, 0.7, 64).reshape(2, 4, 4, 2)
SEVEN = torch.tensor(7.0)


def job_of(function, *inputs):
    """Lower `function` with its operators as they are, which the usual stages would change."""
    with importing_toolchain():
        from executorch import exir
    config = exir.EdgeCompileConfig(
        _check_ir_validity=False,
        _skip_dim_order=True,
        preserve_ops=[aten.linear.default, aten.grid_sampler_2d.default],
    )
    edge = exir.to_edge(torch.export.export(Function(function), inputs), compile_config=config)
    return Job(edge.to_executorch().buffer, (to_values(inputs),), ((),), 0, 60)


def device(target):
    return load_target(target, None).devices[0]


def with_two_kernels(x, divisor):
    return (
        x / divisor,
        aten.div.Scalar(x, 3),
        x.sum((1, 3), keepdim=True),
        aten.grid_sampler_2d(x, x, 0, 1, True),
        x.to(torch.float16),
    )


def test_only_portable_kernels_run_where_the_wheel_has_both(tmp_path, monkeypatch):
    job = job_of(with_two_kernels, X, SEVEN)
    # The dynamic linker logs each of the library's functions when it is first called.
    monkeypatch.setenv("LD_DEBUG", "bindings")
    monkeypatch.setattr(host, "_local", threading.local())
    called, outputs = {}, {}
    for target in ("cpu", "portable"):
        monkeypatch.setenv("LD_DEBUG_OUTPUT", str(tmp_path / target))
        (values,) = device(target).run(job).output_sets
        outputs[target] = [torch.tensor(value.array) for value in values]
        log = "".join(path.read_text() for path in tmp_path.glob(f"{target}.*"))
        called[target] = set(re.findall(r"6native\d+opt_(\w+?)_outE", log))
    both = {"div", "div_scalar", "sum_dim", "grid_sampler_2d", *([] if ON_1_5 else ["to_copy"])}
    assert called == {"cpu": both, "portable": set()}
    torch.testing.assert_close(outputs["portable"], list(with_two_kernels(X, SEVEN)))
    # The optimized kernel multiplies by the reciprocal.
    assert outputs["portable"][0].equal(X / SEVEN)
    assert not outputs["cpu"][0].equal(X / SEVEN)


def test_each_optimized_function_of_the_wheel_is_accounted_for():
    root = executorch_root()
    optimized = {name for name in kernel_functions(root) if name.startswith("opt_")}
    optimized_only = {*device("cpu").linked_kernels()} - {*device("portable").linked_kernels()}
    assert "aten.linear.out" in optimized_only
    assert len(optimized) == len(read_portable_kernels(root).replaced) + len(optimized_only)


def test_the_records_name_just_the_kernels_that_the_wheel_leaves_out():
    replaced = read_portable_kernels(executorch_root()).replaced
    held = host.kernels_of(host.runner_path(), "--portable")
    recorded = obstacles(obstacle_records(), "portable", toolchain())
    on_host = {name for entry in recorded if entry.devices == ("host",) for name in entry.operators}
    assert on_host == set(map(host.operator_name, replaced - set(held)))


def test_an_operator_with_no_portable_kernel_is_a_runtime_error():
    job = job_of(torch.nn.functional.linear, X, X[0, 0])
    assert device("cpu").run(job).output_sets
    with pytest.raises(Failure, match=r"no portable kernel for aten::linear\.out") as raised:
        device("portable").run(job)
    assert raised.value.verdict is Verdict.RUNTIME_ERROR


@pytest.mark.parametrize(("function", "is_left_out"), [(torch.exp, True), (torch.sin, False)])
def test_a_case_is_off_the_list_if_the_wheel_left_its_kernel_out(function, is_left_out):
    case = Case("one", lambda: Function(function), [Input((2, 3))])
    targets = [load_target(name, None) for name in ("cpu", "portable")]
    on = must_pass._entry("test", "suite", case, targets, {})["on"]
    assert (on["cpu"]["proves_nothing"], on["portable"]["proves_nothing"]) == (False, is_left_out)


def test_a_program_is_unsupported_if_the_wheel_left_its_kernel_out():
    with pytest.raises(Failure, match=r"optimized kernel for aten::exp\.out") as raised:
        device("portable").run(job_of(torch.exp, X))
    assert raised.value.verdict is Verdict.UNSUPPORTED


@pytest.mark.parametrize(("function", "needs_etconform"), [(torch.abs, False), (torch.sum, True)])
def test_a_script_uses_the_python_runtime_only_for_the_same_kernels(function, needs_etconform):
    # The kernel of an integer remainder takes the wrong sign.
    module = Function(lambda x: function(torch.remainder(x, 3)))
    model = Model(module, (torch.arange(-8, 0),))
    setup = TargetSetup("portable", Settings())
    failure = attempt(model, setup)
    assert failure.result.verdict is Verdict.MISMATCH
    assert make_script(capture(model), failure, setup).needs_etconform == needs_etconform


def test_a_kernels_refusal_is_not_buried_under_the_search_for_kernels():
    x = torch.arange(24.0).reshape(1, 2, 3, 4).transpose(2, 3)
    result = check(Function(lambda x: x.relu().sin().cos().abs().neg()), (x,), "portable")
    assert result.verdict is Verdict.RUNTIME_ERROR
    assert "dim order" in result.message
    assert "not found" not in result.message
