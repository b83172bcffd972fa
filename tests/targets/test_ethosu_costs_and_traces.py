"""Vela's estimates, and the module behind a fault, on a network that is really compiled."""

import dataclasses
import functools
import re
import struct
from pathlib import Path

import pytest
import torch
from torch import nn

from fvp.ethosu.blob import Blob
from fvp.ethosu.stream.isa import LONG, Register
from fvp.ethosu.stream.payload import unpack_payload
from harness import Tester, check
from harness.interfaces.device import DeviceKind, Execution
from harness.lowering.toolchain_state import importing_toolchain
from harness.running.engine import run_bundle
from harness.targets.devices.emulator import Emulator
from harness.targets.devices.ethosu_trace import EthosUTracer
from tests.modules import randn, seeded
from tests.support import ROOT

X = (randn(1, 3, 16, 16),)
LAB = ROOT / "tests/formats/v2/lab/lab.toml"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(8, 8, 3, padding=1)
        self.conv2 = nn.Conv2d(8, 8, 3, padding=1, groups=8)

    def forward(self, x):
        return x + self.conv2(self.conv1(x).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.layer = nn.Conv2d(3, 8, 3), nn.Sequential(Block(), Block())
        self.pool, self.gate = nn.MaxPool2d(2), nn.Tanh()

    def forward(self, x):
        return self.gate(self.pool(self.layer(self.stem(x))))


@functools.cache
def bundle_on(target):
    tester = Tester(seeded(Net), X, target, layers=False, lab=LAB if target == "u85" else None)
    return tester.quantize().export().to_edge().partition().to_executorch()._case_run.bundle()


def result_of(bundle, device=None):
    (outcome,) = run_bundle(bundle, [device or Emulator()], 300)
    return outcome.to_result(bundle.provenance)


def planted(bundle, module, register, change):
    """Changes what the last write to `register` before the operation of `module` says."""
    ((blob, known),) = bundle.tracer._maps.items()
    offset = next(o.offsets[0] for o in known.operations if known.modules[o.source] == module)
    payload = Blob(blob).block("cmd_data")
    words = list(unpack_payload(payload)[1])
    old, position, writes = struct.pack(f"<{len(words)}I", *words), 0, []
    while position < offset // 4:
        writes += [position] * (words[position] & 0xFFFF == register)
        position += 2 if words[position] & LONG else 1
    if register & LONG:
        words[writes[-1] + 1] += change
    else:
        words[writes[-1]] = (words[writes[-1]] + (change << 16)) & 0xFFFFFFFF
    faulty = blob.replace(old, struct.pack(f"<{len(words)}I", *words))
    program = bundle.program.replace(blob, faulty)
    return dataclasses.replace(bundle, program=program, tracer=EthosUTracer({faulty: known}))


@pytest.mark.parametrize("target", ["u55", "u85"])
def test_cycles_by_layer_add_up_and_follow_the_model(target):
    result = result_of(bundle_on(target))
    assert (result.memory["fast_scratch"] > 0) == (target == "u85")
    by_layer = result.estimated_layer_cycles
    assert result.verdict == "pass", result.message
    assert sum(by_layer.values()) == result.estimates["cycles"] > 10_000
    assert list(by_layer) == [
        "stem",
        *(f"layer.{n}{part}" for n in (0, 1) for part in (".conv1", ".conv2", "")),
        *("pool", "gate"),
    ]


@pytest.mark.parametrize("target", ["u55", "u85"])
@pytest.mark.parametrize(
    ("module", "register", "change"),
    [
        ("stem", Register.OFM_ZERO_POINT, 3),
        ("layer.0.conv2", Register.OFM_ZERO_POINT, 3),
        ("layer.1.conv1", Register.IFM_BASE0, 16),
        ("layer.1.conv2", Register.SCALE_BASE, 16),
    ],
)
def test_a_fault_in_one_operation_is_traced_to_its_module(target, module, register, change):
    result = result_of(planted(bundle_on(target), module, register, change))
    assert result.first_departure == module, result.message
    assert f"of the module {module}" in result.message


# The U85's later layers read fast scratch, whose size is whatever the commands reach.
@pytest.mark.parametrize(("target", "module"), [("u55", "layer.1.conv1"), ("u85", "stem")])
def test_a_refused_command_is_traced_to_its_module(target, module):
    result = result_of(planted(bundle_on(target), module, Register.IFM_BASE0, 1 << 24))
    assert (result.verdict, result.first_departure) == ("runtime_error", module)


class Board(Emulator):
    """Stands for hardware, which may get the outputs wrong by itself."""

    kind = DeviceKind.HARDWARE

    def __init__(self, is_sound):
        self.is_sound = is_sound

    def run(self, job):
        output_sets = super().run(job).output_sets
        return Execution(output_sets if self.is_sound else output_sets[::-1])


def test_another_device_is_traced_only_as_far_as_the_emulator_shares_its_fault():
    sound = bundle_on("u55")
    faulty = planted(sound, "layer.0.conv2", Register.OFM_ZERO_POINT, 3)
    for bundle, board, module, words in (
        (faulty, Board(is_sound=True), "layer.0.conv2", "the fault is in the command stream"),
        (faulty, Board(is_sound=False), None, "its fault may lie elsewhere"),
        (sound, Board(is_sound=False), None, "No layer can be named"),
    ):
        result = result_of(bundle, board)
        assert (result.verdict, result.first_departure) == ("mismatch", module)
        assert words in result.message


def test_a_weight_that_the_compiler_changes_is_traced_through_check(monkeypatch):
    with importing_toolchain():
        from ethosu.vela import vela
        from tosa.TosaGraph import TosaGraph
    compile_soundly = vela.main

    def compile_wrongly(arguments):
        graph = (path := Path(arguments[-1])).read_bytes()
        block = TosaGraph.GetRootAs(changed := bytearray(graph)).Regions(0).Blocks(0)
        tensors = map(block.Tensors, range(block.TensorsLength()))
        weights = [t for t in tensors if t.DataLength() == 8 * 8 * 3 * 3]
        max(weights, key=lambda tensor: tensor.Name()).DataAsNumpy()[:72] = 0
        path.write_bytes(changed)
        compile_soundly(arguments)
        path.write_bytes(graph)

    monkeypatch.setattr(vela, "main", compile_wrongly)
    result = check(seeded(Net), X, "u85", layers=False)
    assert (result.verdict, result.link) == ("mismatch", "device")
    assert result.first_departure == "layer.1.conv1", result.message


def test_the_labs_config_gives_the_bytes_of_plain_executorch_calls(monkeypatch):
    with importing_toolchain():
        from executorch.backends.arm import quantizer as arm
        from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
        from executorch.exir import to_edge_transform_and_lower
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    module = seeded(lambda: nn.Conv2d(3, 8, 3)).eval()
    tester = Tester(module, X, "u55", lab=LAB).quantize(calibration=[X]).export().to_edge()
    result = tester.partition().to_executorch().run_method_and_compare_outputs(X).result
    assert result.estimates["milliseconds"] == pytest.approx(result.estimates["cycles"] / 300e3)
    assert re.fullmatch(r"board\.ini \w{16}", result.settings["config_ini"])
    assert str(LAB.parent) not in result.model_dump_json(exclude={"repeat"})

    monkeypatch.chdir(LAB.parent)
    spec = EthosUCompileSpec("ethos-u55-64", "My_Board", "My_Mode", config_ini="board.ini")
    quantizer = arm.EthosUQuantizer(spec)
    quantizer.set_global(arm.get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(module, X).module(check_guards=False), quantizer)
    prepared(*X)
    exported = torch.export.export(convert_pt2e(prepared), X)
    edge = to_edge_transform_and_lower(exported, partitioner=[EthosUPartitioner(spec)])
    assert edge.to_executorch().buffer == tester.program
