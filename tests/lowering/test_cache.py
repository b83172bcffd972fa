"""The lowering cache saves time, and changes no program and no verdict."""

import dataclasses
import os

import pytest
import torch
from torch import nn

from harness import Backend, Execution, Value, check
from harness.core.cache import lowering_store, trusted_folder
from harness.graphs.model import Example, ModelUnderTest
from harness.interfaces.registry import load_target
from harness.lowering.cache import steps_key, toolchain_key
from harness.lowering.queries import DigestModel
from harness.lowering.stages import Quantize, RunEager
from harness.lowering.state import LoweringState
from harness.lowering.toolchain_state import ToolchainState
from harness.targets.devices.host import Host
from harness.testing import tester
from tests.modules import Call, randn


def key(module, inputs=None, rule=None, **options):
    example = Example("given", (randn(2, 4) if inputs is None else inputs,), True)
    subject = ModelUnderTest(module, (example,), derive=True, **options)
    state = LoweringState(Backend, lambda: subject, 0, rule, True)
    RunEager()(state)
    return DigestModel()(state)


def linear(kind=nn.Linear):
    torch.manual_seed(0)
    return kind(4, 4)


def test_all_that_a_module_brings_is_in_its_key():
    class Renamed(nn.Linear):
        pass

    nudged, tied = linear(), nn.Sequential(linear(), linear())
    nudged.weight.data[0, 0] += 1e-7
    tied[1].weight = tied[0].weight
    keys = [
        *map(key, (linear(), nudged, linear(Renamed), tied, nn.Sequential(linear(), linear()))),
        key(linear(), randn(2, 4) + 1),
        key(linear(), randn(2, 4).t().contiguous().t()),
        key(linear(), rule="exact"),
        key(linear(), dynamic_shapes=({0: torch.export.Dim("rows", max=8)},)),
        # These three agree on the inputs, or in the graph, but not in both.
        key(Call(lambda x: x.clamp(max=100))),
        key(Call(lambda x: x.clamp(max=101))),
        key(Call(lambda x: x.clamp(max=100 if torch.compiler.is_exporting() else 0))),
    ]
    assert None not in keys
    assert len(set(keys)) == len(keys)
    assert key(linear()) == keys[0]


def test_a_module_with_an_operator_of_its_own_has_no_key():
    @torch.library.custom_op("etconform_tests::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(torch.empty_like)
    assert key(Call(lambda x: torch.ops.etconform_tests.double(x))) is None


def test_a_steps_arguments_are_in_its_key():
    def quantize(**arguments):
        return steps_key([Quantize(**arguments)])

    keys = [quantize(calibration=data) for data in (None, [(randn(3),)], [(randn(3) + 1,)])]
    assert len({*keys, quantize(per_channel=False), None}) == 5
    assert quantize(quantizer=object()) is None


def test_the_target_and_the_toolchain_are_in_the_key(monkeypatch):
    target = load_target("u85", None)
    changes = ({}, {"settings": {"npu": "ethos-u85-256"}}, {"lowered_by": ()})

    def key_of(target, state="as loaded", foreign=False):
        return toolchain_key(target, ToolchainState(state, foreign, False))

    keys = [key_of(dataclasses.replace(target, **change)) for change in changes]
    keys.append(key_of(target, "changed"))
    with torch.no_grad():
        keys.append(key_of(target))
    # The second is known only from ExecuTorch's source.
    for name in ("FLATC_EXECUTABLE", "MODEL_CONVERTER_LIB_DIR"):
        monkeypatch.setenv(name, "another")
        keys.append(key_of(target))
    assert len({*keys, None}) == 8
    assert key_of(dataclasses.replace(target, lowered_by=None)) is None
    assert key_of(target, foreign=True) is None
    assert key_of(load_target("portable", None)) == key_of(load_target("cpu", None)) is not None


class Silent(Host):
    def run(self, job):
        outputs = super().run(job).output_sets
        return Execution(
            tuple(tuple(Value(v.spec, bytes(len(v.data))) for v in values) for values in outputs)
        )


def test_a_cached_program_is_still_run_and_judged(entries, monkeypatch):
    assert check(nn.Tanh(), randn(5)).verdict == "pass"
    broken = dataclasses.replace(load_target("cpu", None), devices=[Silent()])
    monkeypatch.setattr(tester, "load_target", {"cpu": broken}.get)
    result = check(nn.Tanh(), randn(5))
    assert (result.verdict, "cache" in result.shortcuts) == ("mismatch", True)


def test_a_damaged_entry_is_rebuilt(entries):
    check(nn.Tanh(), randn(5))
    for entry in entries.iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    results = [check(nn.Tanh(), randn(5)) for _ in range(2)]
    assert [(result.verdict, "cache" in result.shortcuts) for result in results] == [
        ("pass", False),
        ("pass", True),
    ]


def test_a_cache_that_cannot_be_written_only_costs_time(entries):
    entries.write_text("in the way")
    results = [check(nn.Tanh(), randn(5)) for _ in range(2)]
    assert [(result.verdict, "cache" in result.shortcuts) for result in results] == [
        ("pass", False)
    ] * 2


def test_with_the_cache_off_it_is_neither_read_nor_written(entries):
    assert check(nn.Tanh(), randn(5), cache=False, shortcuts=False).shortcuts == ()
    assert not entries.exists()
    check(nn.Tanh(), randn(5))
    assert "cache" not in check(nn.Tanh(), randn(5), cache=False).shortcuts


def test_only_the_owner_can_read_an_entry(entries):
    check(nn.Tanh(), randn(5))
    assert {path.stat().st_mode & 0o077 for path in [entries, *entries.iterdir()]} == {0}


@pytest.mark.parametrize("part", ["root", "folder", "entries"])
@pytest.mark.parametrize("how", ["anyone may write", "another user's"])
def test_a_cache_that_others_can_write_to_is_not_loaded(entries, part, how):
    if how == "another user's" and os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    check(nn.Tanh(), randn(5))
    for path in {"root": [entries.parent], "folder": [entries], "entries": entries.iterdir()}[part]:
        path.chmod(0o777) if how == "anyone may write" else os.chown(path, 65534, 65534)
    store = lowering_store()
    assert store is None or not any(store.read(path.name) for path in entries.iterdir())


@pytest.mark.parametrize("part", [".", "runner", "runner/key", "runner/key/binary"])
def test_a_runner_that_others_can_replace_is_not_used(tmp_path, monkeypatch, part):
    monkeypatch.setenv("ETCONFORM_CACHE", str(tmp_path))
    (trusted_folder("runner") / "key").mkdir()
    (tmp_path / "runner/key/binary").touch()
    assert trusted_folder("runner") == tmp_path / "runner"
    (tmp_path / part).chmod(0o777)
    assert not trusted_folder("runner").is_relative_to(tmp_path)
