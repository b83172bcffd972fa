"""The FVP driver with Arm's prebuilt firmware, against stand-ins for the simulator."""

import dataclasses
import shlex
import sys

import pytest

from fvp.corstone import prebuilt
from fvp.corstone.boards import BOARDS, CORSTONE_300, Pools
from fvp.corstone.elf import read_symbols
from fvp.corstone.semihosting import read_pools
from harness.interfaces.device import DeviceMemory
from harness.interfaces.registry import load_target
from harness.judging.bundle_files import load_bundle
from harness.running.engine import run_once
from harness.targets.devices.qemu import Qemu
from tests.servers import lacking
from tests.support import ROOT, script

STAND_IN = shlex.join([sys.executable, str(ROOT / "tests/doubles/prebuilt_fvp.py")]) + ' "$@"'
COPIED = "echo 'INFO - 1 output tensor/s worth 32 bytes copied to 0x93000000'"
DONE = "echo 'INFO - Inference completed.'"
RIGHT = f"cp {ROOT}/tests/formats/v1/u55-bundle/expected/0/0.bin outputs.bin"


@pytest.fixture(autouse=True, scope="module")
def both_parts():
    if remedy := Qemu().missing():
        lacking(remedy)


@pytest.fixture
def fvp(tmp_path, monkeypatch):
    """The device of `family`, with a simulator of shell lines on PATH, and no firmware named."""

    def make(body, family="u55", lab=""):
        version = '[ "$1" = --version ] && echo "Fast Models" && exit'
        script(tmp_path / BOARDS[family].binary, f'{version}\necho "$*" >{tmp_path}/call\n{body}')
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        (tmp_path / "lab.toml").write_text(lab)
        return load_target(family, tmp_path / "lab.toml").devices[0]

    return make


@pytest.fixture
def bundle():
    whole = load_bundle(ROOT / "tests/formats/v1/u55-bundle")
    return dataclasses.replace(whole, sets=whole.sets[:1])


def test_the_u55_image_runs_with_no_firmware_named(fvp, bundle):
    device = fvp(STAND_IN, lab="[fvp.u55]\nfast = false")
    outcome = run_once(bundle, device, 60)
    assert (outcome.verdict, outcome.details["device"]) == ("pass", "fvp"), outcome.message
    assert {"cycles", "npu_active", "npu_idle"} <= outcome.details["counters"].keys()

    program = bundle.program.replace(b"quantized_decomposed::", b"a_library_of_our_own::")
    refused = run_once(dataclasses.replace(bundle, program=program), device, 60)
    assert refused.verdict == "unsupported"


def test_the_u85_image_is_started_on_the_corstone_320(fvp, tmp_path):
    device = fvp("exit", "u85", "[npu.u85]\nmacs = 512")
    assert device.missing() is None and "did not run" in device.self_test()
    call = (tmp_path / "call").read_text()
    assert "mps4_board.subsystem.ethosu.num_macs=512" in call
    assert "sse-320-26.03.0-executorch-ethos-U85" in call and "semihosting" not in call
    assert "--dump mps4_board.subsystem.cpu0=outputs.bin@Memory:0x93000000,16 " in call
    assert device.memory == DeviceMemory(4 << 20, 384 << 10, 32 << 20, 15_000_000, 32 << 20)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (f"{RIGHT}; {COPIED}; {DONE}", "pass"),
        (f"{RIGHT}; {COPIED}", "infra_error"),
        (f"{RIGHT}; {DONE}", "runtime_error"),
        (f"{COPIED}; {DONE}", "infra_error"),
        (f"{RIGHT}; truncate -s 1T outputs.bin; {COPIED}; {DONE}", "infra_error"),
        (f"cp 93000000.bin outputs.bin; {COPIED}; {DONE}", "mismatch"),
        (f"{RIGHT}; echo 'ERROR - Inference failed.'; {COPIED}; {DONE}", "runtime_error"),
        ("echo 'Exception caught by function HardFault_Handler'", "crash"),
    ],
)
def test_a_pass_needs_the_outputs_copied_dumped_and_right(fvp, bundle, body, verdict):
    assert run_once(bundle, fvp(body), 60).verdict == verdict


def test_a_program_for_another_memory_mode_or_the_u65_needs_a_build(fvp):
    other_mode = fvp("", "u85", '[npu.u85]\nmemory_mode = "Sram_Only"')
    assert "--memory_mode=Sram_Only" in other_mode.missing()
    remedy = fvp("", "u65").missing()
    assert "--target=ethos-u65-256" in remedy and prebuilt.PACKAGE not in remedy


@pytest.mark.parametrize(("family", "fast_scratch"), [("u55", None), ("u85", "cache_arena")])
def test_the_stated_pools_are_the_images_own(family, fast_scratch):
    image = prebuilt.find_image(BOARDS[family])
    symbols = read_symbols(image.path)
    assert image.pools.method_pool == symbols["_ZN3arm3appL13activationBufE"].size
    assert image.pools.fast_scratch == (symbols[fast_scratch].size if fast_scratch else 0)


def test_the_pools_of_built_firmware_are_read_from_its_symbols(tmp_path):
    data = prebuilt.find_image(CORSTONE_300).path.read_bytes()
    name, renamed = b"_ZN3arm3appL13activationBufE\0", b"temp_allocation_pool".ljust(29, b"\0")
    (tmp_path / "built").write_bytes(data.replace(name, renamed))
    assert read_pools(tmp_path / "built") == Pools(fast_scratch=0, scratch_pool=2 << 20)
    for number, damaged in enumerate((b"", data[:40], data[:100_000], data[:-30_000])):
        (tmp_path / str(number)).write_bytes(damaged)
        assert read_pools(tmp_path / str(number)) == Pools()
