"""The lowering cache and the shortcuts save time, and change no program and no verdict."""

import dataclasses
import fcntl
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch import nn

from harness import Backend, Execution, Value, check, tester
from harness.lowering.memory import path_key, toolchain_key
from harness.lowering.portable import pack
from harness.lowering.stages import Lowering
from harness.lowering.subject import Example, Subject
from harness.registry import load_target
from harness.steps import Step
from harness.verdicts import Stage
from targets.devices.host import Host
from tests.modules import Call, depthwise, randn

GAIN = {"value": 2.0}


def amplified(x):
    return x * GAIN["value"]


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """An empty lowering cache, beside the runner that is built already."""
    from harness.cache import cache_folder

    check(nn.ReLU(), randn(3))
    for kept in cache_folder().iterdir():
        if kept.name != "lowering":
            (tmp_path / kept.name).symlink_to(kept)
    monkeypatch.setenv("ETCONFORM_CACHE", str(tmp_path))
    return tmp_path / "lowering"


def key(module, inputs=None, rule=None, **options):
    example = Example("given", (randn(2, 4) if inputs is None else inputs,), True)
    subject = Subject(module, (example,), derive=True, **options)
    lowering = Lowering(Backend, lambda: subject, 0, rule, True)
    lowering.eager()
    return lowering.fingerprint()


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
        return path_key([Step(Stage.QUANTIZE, "quantize", arguments)])

    keys = [quantize(calibration=each) for each in (None, [(randn(3),)], [(randn(3) + 1,)])]
    assert len({*keys, quantize(per_channel=False), None}) == 5
    assert quantize(quantizer=object()) is None


def test_the_target_and_the_toolchain_are_in_the_key(monkeypatch):
    target = load_target("u85", None)
    changes = ({}, {"settings": {"npu": "ethos-u85-256"}}, {"lowered_by": ("targets",)})
    keys = [toolchain_key(dataclasses.replace(target, **each)) for each in changes]
    monkeypatch.setenv("FLATC_EXECUTABLE", "another")
    assert len({*keys, toolchain_key(target), None}) == 5
    assert toolchain_key(dataclasses.replace(target, lowered_by=None)) is None


def test_a_new_process_runs_a_cached_case_without_importing_executorch(entries):
    first = check(*depthwise(), "u85")
    code = (
        "import sys; from harness import check; from tests.modules import depthwise\n"
        "result = check(*depthwise(), 'u85')\n"
        "print(result.verdict, result.program_sha256, 'executorch.exir' in sys.modules)"
    )
    # torch set this one, here, at its first export.
    fresh = {name: text for name, text in os.environ.items() if name != "TORCHINDUCTOR_CACHE_DIR"}
    again = subprocess.run(
        [sys.executable, "-c", code], env=fresh, capture_output=True, text=True, timeout=300
    )
    assert "cache" not in first.shortcuts
    assert again.stdout.split() == ["pass", first.program_sha256, "False"], again.stderr


class Silent(Host):
    def run(self, job):
        outputs = super().run(job).output_sets
        return Execution(
            tuple(tuple(Value(v.spec, bytes(len(v.data))) for v in each) for each in outputs)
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
    assert [(each.verdict, "cache" in each.shortcuts) for each in results] == [
        ("pass", False),
        ("pass", True),
    ]


def test_a_cache_that_cannot_be_written_only_costs_time(entries):
    entries.write_text("in the way")
    results = [check(nn.Tanh(), randn(5)) for _ in range(2)]
    assert [(each.verdict, "cache" in each.shortcuts) for each in results] == [("pass", False)] * 2


def test_with_the_cache_off_it_is_neither_read_nor_written(entries):
    assert check(nn.Tanh(), randn(5), cache=False, shortcuts=False).shortcuts == ()
    assert not entries.exists()
    check(nn.Tanh(), randn(5))
    assert "cache" not in check(nn.Tanh(), randn(5), cache=False).shortcuts


def test_a_toolchain_that_is_patched_in_memory_is_what_gets_tested(entries):
    assert check(nn.Tanh(), randn(5)).verdict == "pass"
    with mock.patch(
        "executorch.exir.program._program._gen_edge_manager_for_partitioners", side_effect=KeyError
    ):
        assert check(nn.Tanh(), randn(5)).verdict == "lowering_error"
    assert "cache" in check(nn.Tanh(), randn(5)).shortcuts


def test_a_warm_worker_sees_a_global_that_changed_after_its_fork(monkeypatch):
    # Twice, since the first case's own imports make for another fork.
    for _ in range(2):
        before = check(Call(amplified), randn(5), cache=False)
    monkeypatch.setitem(GAIN, "value", 3.0)
    after = check(Call(amplified), randn(5), cache=False)
    plain = check(Call(amplified), randn(5), cache=False, shortcuts=False)
    assert "warm_worker" in after.shortcuts
    assert before.program_sha256 != after.program_sha256 == plain.program_sha256


def test_a_warm_worker_keeps_none_of_the_users_files_open(tmp_path, monkeypatch):
    with (tmp_path / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        monkeypatch.setenv("A_REASON_FOR_A_NEW_WORKER", "1")
        assert "warm_worker" in check(nn.Tanh(), randn(5)).shortcuts
    with (tmp_path / "lock").open("w") as again:
        fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_what_might_arrive_changed_is_not_sent_to_a_warm_worker():
    def imports(x):
        from tests import modules

        return modules.randn(1) + x

    weights = randn(4)
    assert pack(Call(amplified)) is not None
    assert pack(Call(imports)) is None
    assert pack([weights, weights[1:]]) is None
    assert pack(torch.fx.symbolic_trace(nn.Tanh())) is None


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)), randn(1, 2, 5, 5)


@pytest.mark.parametrize(
    ("make", "target", "taken"),
    [
        (depthwise, "u85", {"one_decomposition"}),
        (depthwise, "tosa_int", {"one_decomposition"}),
        (lambda: (linear(), randn(2, 4)), "u85", set()),
        (lambda: (nn.Tanh(), randn(5)), "cpu", {"one_decomposition"}),
        (depthwise, "xnnpack", {"one_decomposition"}),
        (depthwise, "xnnpack_int8", {"no_batch_norm_patterns", "one_decomposition"}),
        (normed, "xnnpack_int8", {"one_decomposition"}),
    ],
)
def test_a_shortcut_makes_the_program_of_the_plain_calls(make, target, taken):
    module, inputs = make()
    fast = check(module, inputs, target, cache=False)
    plain = check(module, inputs, target, cache=False, shortcuts=False)
    assert (set(fast.shortcuts), plain.shortcuts) == ({"warm_worker", *taken}, ())
    assert (fast.verdict, fast.program_sha256) == ("pass", plain.program_sha256)
    assert fast.errors == plain.errors


@pytest.mark.parametrize("legacy", [False, True])
def test_only_a_user_who_chose_the_older_route_is_warned_of_it(legacy):
    chain = tester.Tester(*depthwise(), target="xnnpack").export().to_edge()
    assert ("deprecated" in chain.partition(legacy_to_backend=legacy).log) == legacy


def test_a_failure_is_reported_only_from_the_plain_calls():
    with mock.patch("harness.lowering.upstream.to_edge", None):
        result = check(nn.Tanh(), randn(5), cache=False)
    assert (result.verdict, result.shortcuts) == ("pass", ())
