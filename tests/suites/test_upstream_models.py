"""Listing the models of ExecuTorch's operator suite."""

import importlib.util
import sys
import textwrap

import pytest
import torch

from harness.core.errors import UsageError
from harness.core.verdicts import Failure, Verdict
from harness.suites.upstream.cases import UpstreamCase
from harness.suites.upstream.models import SKIPS, find_models, operators_folder
from tests.support import ROOT, run

TESTS = """
    import pytest, torch, unittest
    from torch import nn

    def test_two(test_runner):
        for size in (3, 4):
            test_runner.lower_and_run_model(nn.Linear(size, 2), (torch.randn(size),))

    @pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
    def test_typed(test_runner, dtype):
        test_runner.lower_and_run_model(nn.ReLU(), (torch.ones(2, dtype=dtype),))

    def test_flow(test_runner):
        layer = nn.Tanh() if test_runner._flow.quantize else nn.ReLU()
        test_runner.lower_and_run_model(layer, (torch.ones(2),))

    @unittest.skip("Not today")
    def test_skipped(test_runner):
        pass

    def test_misfit(test_runner):
        test_runner.lower_and_run_model(nn.Linear(3, 2), (torch.ones(5),))

    def test_stops(test_runner):
        test_runner.lower_and_run_model(nn.ReLU(), (torch.ones(2),))
        test_runner.something_new()
"""


@pytest.fixture
def models(tmp_path):
    (tmp_path / "test_toy.py").write_text(textwrap.dedent(TESTS))
    return {model.id.removeprefix("toy.test_"): model for model in find_models(tmp_path)}


def test_each_model_has_an_id_of_its_own(models):
    assert list(models) == [
        *("flow.0", "flow.quantizable.0", "misfit.0", "skipped.0", "stops.0", "stops.1"),
        *("two.0", "two.1", "typed.float32.0", "typed.int8.0"),
    ]
    assert models["two.1"].build().module.in_features == 4
    assert models["typed.int8.0"].build().inputs[0].dtype is torch.int8
    assert isinstance(models["flow.0"].build().module, torch.nn.ReLU)
    assert isinstance(models["flow.quantizable.0"].build().module, torch.nn.Tanh)


def test_the_seed_decides_the_weights_and_the_inputs(models):
    def values(seed):
        torch.manual_seed(seed)
        subject = UpstreamCase.of(models["two.1"])._subject()
        return subject.module.weight.tolist(), subject.examples[0].arguments[0].tolist()

    assert values(1) == values(1)
    assert all(one != other for one, other in zip(values(1), values(2), strict=True))


def test_listing_leaves_the_generator_alone(tmp_path):
    (tmp_path / "test_toy.py").write_text(textwrap.dedent(TESTS))
    before = torch.get_rng_state()
    find_models(tmp_path)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("name", "reason"),
    [("skipped.0", "ExecuTorch skips this test: Not today"), ("misfit.0", "Eager PyTorch refuses")],
)
def test_a_model_that_upstream_cannot_run_is_unsupported(models, name, reason):
    with pytest.raises(Failure, match=reason) as raised:
        UpstreamCase.of(models[name])._subject()
    assert raised.value.verdict is Verdict.UNSUPPORTED


def test_a_test_that_breaks_keeps_its_earlier_models_and_reports_the_rest(models):
    assert UpstreamCase.of(models["stops.0"])._subject().examples
    with pytest.raises(AttributeError, match="something_new"):
        UpstreamCase.of(models["stops.1"])._subject()


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "found no model in"), ("import gone", "cannot load .*test_toy.py.*'gone'")],
)
def test_a_folder_without_usable_tests_is_an_error(tmp_path, source, message):
    (tmp_path / "test_toy.py").write_text(source)
    with pytest.raises(UsageError, match=f"{message}.*--ignore suites/test_upstream.py"):
        find_models(tmp_path)


def test_an_executorch_without_the_folder_is_an_error(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="has no such folder"):
        operators_folder()


def test_every_installed_model_is_listed_and_builds():
    models = find_models(operators_folder())
    ids = {UpstreamCase.of(model).id for model in models}
    assert len(ids) == len(models) > 900
    assert {"add.test_add_dtype.float32.0", "conv2d.test_conv2d_padding_modes.3"} <= ids
    assert len({model.file for model in models}) >= 80
    skipped = 0
    for model in models:
        try:
            assert isinstance(model.build().module, torch.nn.Module)
        except SKIPS:
            skipped += 1
    assert skipped < 50


def test_only_the_full_tier_reads_the_files_and_no_tier_imports_the_toolchain():
    program = """
        import sys, pytest
        for tier in ("standard", "full"):
            pytest.main(["suites/test_upstream.py", "--co", "-qq", "--target=cpu", "--tier", tier])
            loaded = [getattr(module, "__dict__", {}) for module in sys.modules.values()]
            read = any("/test/suite/" in str(names.get("__file__")) for names in loaded)
            print(tier, "read" if read else "unread", "executorch.exir" in sys.modules)
    """
    printed = run(sys.executable, "-c", textwrap.dedent(program), cwd=ROOT).stdout
    assert "standard unread False" in printed and "full read False" in printed, printed
