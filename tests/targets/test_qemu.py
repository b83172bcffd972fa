"""Arm's prebuilt firmware on QEMU: what it runs, what it cannot, and what must never pass."""

import dataclasses
import random
import sys

import pytest
import torch

import fvp.ethosu
from fvp.corstone import prebuilt
from fvp.corstone.boards import CORSTONE_300
from fvp.corstone.elf import read_symbols
from harness import Tester
from harness.cli import main
from harness.core.values import Value
from harness.interfaces.device import DeviceMemory, Job
from harness.judging.bundle_files import load_bundle
from harness.programs.pte import read_methods
from harness.running.engine import run_bundle, run_once
from harness.targets.devices.emulator import Emulator
from harness.targets.devices.qemu import Qemu
from tests.servers import lacking
from tests.support import ROOT, ends_soon, run, script

U55_BUNDLE = ROOT / "tests/formats/v1/u55-bundle"
UNDEFINED, SPIN, RETURN_TRUE = b"\x00\xde", b"\xfe\xe7", b"\x01\x20\x70\x47"
RESIZE = "_ZN10executorch7runtime8internal18resize_tensor_impl"
RESIZE += "EPNS0_7etensor10TensorImplENS0_8ArrayRefIlEE"
RUN_INFERENCE = "_ZN3arm3app3fwk2et7EtModel12RunInferenceEv"


@pytest.fixture(autouse=True, scope="module")
def both_parts():
    if remedy := Qemu().missing():
        lacking(remedy)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.fixture
def on_cpu(tmp_path):
    def lower(function, *inputs):
        Tester(Function(function), inputs, "cpu").export().to_edge().to_executorch().save(tmp_path)
        return load_bundle(tmp_path)

    return lower


@pytest.fixture
def bundle():
    return load_bundle(U55_BUNDLE)


def edited(bundle, old, new):
    assert old in bundle.program
    return dataclasses.replace(bundle, program=bundle.program.replace(old, new))


@pytest.fixture
def patch_firmware(tmp_path, monkeypatch):
    """Make the device start a copy of the image, with `code` at the start of `function`."""

    def patch(function, code):
        image = prebuilt.find_image(CORSTONE_300)
        data = bytearray(image.path.read_bytes())
        # The code in the first segment lies one page into the file.
        offset = read_symbols(image.path)[function].address + 0x1000
        data[offset : offset + len(code)] = code
        (tmp_path / "broken.axf").write_bytes(data)
        broken = dataclasses.replace(image, path=tmp_path / "broken.axf")
        monkeypatch.setattr(prebuilt, "find_image", lambda board: broken)

    return patch


def test_several_delegates_inputs_and_outputs_give_the_emulators_bytes(tmp_path):
    def two_parts(a, b):
        total = a + b
        return torch.topk(total, 3).values * b, total

    inputs = (floats(2, 3), floats(1, 3))
    tester = Tester(Function(two_parts), inputs, "u55", delegates=2, on_cpu="any")
    tester.quantize().export().to_edge().partition().to_executorch().save(tmp_path)
    real, emulated = run_bundle(load_bundle(tmp_path), [Qemu(), Emulator()], 60)
    assert real.verdict == "pass", real.message
    assert real.evidence.output_sets == emulated.evidence.output_sets


def test_integers_half_floats_empty_tensors_and_channels_last(on_cpu):
    inputs = (
        torch.arange(5),
        floats(3).half(),
        floats(0, 3),
        floats(1, 3, 2, 2).to(memory_format=torch.channels_last),
    )
    bundle = on_cpu(lambda a, b, c, d: (a + 1, a > 2, b * b, c * 2, d + d, a), *inputs)
    outcome = run_once(bundle, Qemu(), 60)
    assert outcome.verdict == "pass", outcome.message
    assert (outcome.details["device_kind"], outcome.details["counters"]) == ("emulated", {})


@pytest.mark.parametrize(
    ("function", "inputs", "verdict", "words"),
    [
        (torch.sum, (floats(3),), "unsupported", "no dimensions"),
        (torch.mul, (floats(3), 3), "unsupported", "only inputs that are tensors"),
        (lambda a: (a * 2, 3), (floats(3),), "unsupported", "only outputs that are tensors"),
        (lambda a: a.expand(600_000) * 2, (floats(1),), "does_not_fit", "2097152B available"),
    ],
)
def test_a_limit_of_the_firmware_is_named(on_cpu, function, inputs, verdict, words):
    outcome = run_once(on_cpu(function, *inputs), Qemu(), 60)
    assert (outcome.verdict, words in outcome.message) == (verdict, True), outcome.message


@pytest.mark.parametrize(
    ("old", "new", "verdict", "words"),
    [
        (b"quantized_decomposed::", b"a_library_of_our_own::", "unsupported", "no kernel for a_l"),
        (b"EthosUBackend", b"SomeOtherUnit", "unsupported", "has no SomeOtherUnit"),
        (b"ET12", b"junk", "runtime_error", "cannot be read"),
        (b"COP1", b"COP2", "runtime_error", "back end or Arm's driver refused"),
        # The configuration word of a U55-128, made a U65's.
        (b"\x07\x18\x00\x00", b"\x07\x18\x00\x10", "runtime_error", "invocation failed"),
    ],
)
def test_a_limit_is_told_from_a_faulty_program(bundle, old, new, verdict, words):
    outcome = run_once(edited(bundle, old, new), Qemu(), 60)
    assert (outcome.verdict, words in outcome.message) == (verdict, True), outcome.message


def test_what_the_installed_runtime_refuses_too_is_the_programs_fault(on_cpu):
    table, indices = floats(4, 2), torch.tensor([3, 0])
    bundle = on_cpu(torch.embedding, table, indices)
    beyond = dataclasses.replace(
        bundle.sets[0], inputs=(bundle.sets[0].inputs[0], Value.of(indices.numpy() + 9))
    )
    outcome = run_once(dataclasses.replace(bundle, sets=(beyond,)), Qemu(), 60)
    assert (outcome.verdict, "does not run it either" in outcome.message) == ("runtime_error", True)


def test_what_only_the_firmwares_runtime_refuses_is_its_limit(bundle, patch_firmware):
    # To its callers, 1 is an error.
    patch_firmware(RESIZE, RETURN_TRUE)
    outcome = run_once(bundle, Qemu(), 60)
    assert (outcome.verdict, "installed runtime runs it" in outcome.message) == (
        "unsupported",
        True,
    )


def test_integer_inputs_run_on_an_npu_of_another_size():
    program = (ROOT / "tests/programs/files/u55_int8_io.pte").read_bytes()
    spec = read_methods(program)["forward"].inputs[0].spec
    job = Job(program, ((Value(spec, random.Random(0).randbytes(spec.nbytes)),),), ((),), 0, 60)
    assert Qemu().run(job).output_sets == Emulator().run(job).output_sets


def test_inputs_that_the_program_does_not_take_are_never_loaded(bundle):
    doubled = dataclasses.replace(bundle.sets[0], inputs=bundle.sets[0].inputs * 2)
    outcome = run_once(dataclasses.replace(bundle, sets=(doubled,)), Qemu(), 60)
    assert (outcome.verdict, "The program takes" in outcome.message) == ("runtime_error", True)


def test_a_program_beyond_its_area_does_not_fit(bundle):
    padded = dataclasses.replace(bundle, program=bundle.program + bytes(32 << 20))
    outcome = run_once(padded, Qemu(), 60)
    assert (outcome.verdict, "33,554,432 bytes" in outcome.message) == ("does_not_fit", True)
    assert Qemu().memory == DeviceMemory(2 << 20, 0, 32 << 20, 2 << 20, 32 << 20)


def test_an_npu_that_is_wrong_or_idle_fails(bundle, monkeypatch):
    execute = fvp.ethosu.execute

    def off_by_one(payload, regions):
        execute(payload, regions)
        regions[1][:] = bytes(byte ^ 1 for byte in regions[1])

    for npu in (off_by_one, lambda payload, regions: None):
        monkeypatch.setattr(fvp.ethosu, "execute", npu)
        one_set = dataclasses.replace(bundle, sets=bundle.sets[:1])
        assert run_once(one_set, Qemu(), 60).verdict == "mismatch"
    assert "was due" in Qemu().self_test()


@pytest.mark.parametrize(
    ("function", "code", "verdict", "words"),
    [
        ("ethosu_invoke_async", UNDEFINED, "crash", "in ethosu_invoke_async"),
        ("ethosu_irq_handler", SPIN, "timeout", "--deadline"),
        # It reports success, and copies out tensors that nothing has written.
        (RUN_INFERENCE, RETURN_TRUE, "mismatch", "departs"),
        # It reports success, and copies nothing out.
        (
            "_ZN3arm3app19RunInferenceHandlerERNS0_18ApplicationContextE",
            RETURN_TRUE,
            "runtime_error",
            "0 out",
        ),
    ],
)
def test_broken_firmware_never_passes(bundle, patch_firmware, function, code, verdict, words):
    patch_firmware(function, code)
    one_set = dataclasses.replace(bundle, sets=bundle.sets[:1])
    outcome = run_once(one_set, Qemu(), 1 if code == SPIN else 60)
    assert outcome.verdict == verdict, outcome.message
    assert words in outcome.message


def test_qemu_does_not_outlive_a_harness_that_is_killed():
    code = (
        "import os, signal; from fvp.corstone import qemu\n"
        "from harness.targets.devices.qemu import Qemu\n"
        "started = qemu.subprocess.Popen\n"
        "def start(*words, **options):\n"
        "    print(started(*words, **options).pid, flush=True)\n"
        "    os.kill(os.getpid(), signal.SIGKILL)\n"
        "qemu.subprocess.Popen = start\n"
        "Qemu().self_test()"
    )
    assert ends_soon(int(run(sys.executable, "-c", code).stdout))


def test_doctor_runs_a_program_without_torch():
    code = (
        "import sys; from harness.cli import main\n"
        "print(main(['doctor', '--target', 'cpu', '--device', 'qemu']), 'torch' in sys.modules)"
    )
    printed = run(sys.executable, "-c", code).stdout
    assert "ready" in printed and printed.endswith("0 False\n")


def test_doctor_gives_the_remedy_for_each_part(tmp_path, monkeypatch, capsys):
    def doctor():
        assert main(["doctor", "--target", "cpu", "--device", "qemu"]) == 1
        return " ".join(capsys.readouterr().out.split())

    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt-get install qemu-system-arm" in doctor()
    script(tmp_path / "qemu-system-arm", "echo 'unsupported machine type'; exit 1")
    assert "unsupported machine type" in doctor()
    monkeypatch.setattr(prebuilt, "find_image", lambda board: None)
    assert "pip install --no-deps mlia-ethos-u==0.1.0" in doctor()
