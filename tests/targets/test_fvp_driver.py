"""The driver, end to end: through the shim, and against scripts that misbehave as an FVP can."""

import dataclasses
import shlex

import pytest

from fvp.corstone import prebuilt, semihosting
from fvp.corstone.boards import BOARDS, CORSTONE_320
from fvp.corstone.log import SimulationError
from harness import Tester, check
from harness.cli import main
from harness.core.limits import MAX_LOG_BYTES
from harness.interfaces.registry import load_target
from harness.judging.bundle_files import load_bundle
from harness.running.engine import run_bundle, run_once
from harness.targets.devices.emulator import Emulator
from harness.targets.devices.firmware import VERDICTS
from harness.targets.devices.self_test import run_small_program
from tests.modules import depthwise
from tests.support import ends_soon, run, script

DONE = "echo 'I [executorch:runner.cpp:1] Program complete, exiting.'"
PMU = "echo 'I [executorch:pmu.cpp:1] ethosu_pmu_cycle_cntr : 411 (411.00 per inference)'"


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shim") / "it's a folder"
    assert main(["fvp-shim", str(folder)]) == 0
    return folder


@pytest.fixture
def shim_in_use(shim, monkeypatch):
    monkeypatch.setenv("PATH", str(shim / "bin"), prepend=":")
    monkeypatch.setenv("EXECUTORCH_ROOT", str(shim))


@pytest.fixture(scope="module")
def bundle_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    Tester(*depthwise(), "u85").quantize().export().to_edge().partition().to_executorch().save(
        folder
    )
    return folder


@pytest.fixture
def devices(tmp_path, shim):
    """The u85 target's devices, with an FVP made of shell lines. `simulate` gives right outputs."""

    def make(body, fvp="", npu=""):
        real = shlex.quote(str(shim / "bin" / CORSTONE_320.binary))
        script(
            tmp_path / "FVP/models/Linux64/fvp",
            f'[ "$1" = --version ] && echo "Fast Models [11.27.25]" && exit\n'
            f'simulate() {{ {real} "$@" >/dev/null; }}\n{body}',
        )
        (tmp_path / "firmware.elf").write_bytes(b"\x7fELF")
        (tmp_path / "lab.toml").write_text(
            f'[npu.u85]\n{npu}\n[fvp.u85]\nbinary = "FVP/models/Linux64/fvp"\n'
            f'firmware = "firmware.elf"\n{fvp}'
        )
        return load_target("u85", tmp_path / "lab.toml").devices

    return make


def outcome_on(device, bundle_folder, deadline=60):
    (outcome,) = run_bundle(load_bundle(bundle_folder), [device], deadline)
    return outcome


@pytest.mark.parametrize("target", ["u55", "u85"])
def test_the_driver_runs_on_the_shim_which_is_never_recorded_as_an_fvp(target, shim_in_use):
    result = check(*depthwise(), target, device="fvp")
    assert result.verdict == "pass", result.message
    assert (result.device, result.device_kind, result.counters) == ("shim", "emulated", {})


def test_a_kernel_that_the_firmware_lacks_is_the_rigs_fault(bundle_folder, shim_in_use):
    bundle = load_bundle(bundle_folder)
    program = bundle.program.replace(b"quantized_decomposed::", b"a_library_of_our_own::")
    fvp = load_target("u85", None).devices[0]
    (outcome,) = run_bundle(dataclasses.replace(bundle, program=program), [fvp], 60)
    assert (outcome.verdict, "a_library_of_our_own::" in outcome.message) == ("infra_error", True)


def test_the_shim_says_what_it_is(shim):
    for binary in (shim / "bin").iterdir():
        assert "not Arm's FVP" in run(binary, "--version", COLUMNS=12).stdout


def test_the_shim_overwrites_only_its_own_files(shim, tmp_path, capsys):
    assert main(["fvp-shim", str(shim)]) == 0
    real = script(tmp_path / "bin" / CORSTONE_320.binary, "echo real")
    assert main(["fvp-shim", str(tmp_path)]) == 2
    assert "is not the shim's" in capsys.readouterr().err
    assert "echo real" in real.read_text()


@pytest.mark.parametrize(
    ("macs", "inputs", "line"),
    [
        (128, "-i inputs/0/0.bin", "Program complete"),
        (256, "-i inputs/0/0.bin", "E: NPU config mismatch"),
        (128, "-i bundle.json", "mismatch!"),
        (128, "-i absent.bin", "Could not open file"),
        (128, "-i inputs/0/0.bin -i inputs/0/0.bin", "Wrong number of inputs"),
    ],
)
def test_the_shim_answers_as_the_firmware_does(shim, bundle_folder, tmp_path, macs, inputs, line):
    prefix = "mps4_board.subsystem"
    finished = run(
        shim / "bin" / CORSTONE_320.binary,
        *("-C", f"{prefix}.ethosu.num_macs={macs}"),
        *("-C", f"{prefix}.cpu0.semihosting-cwd={bundle_folder}"),
        *("-C", f"{prefix}.cpu0.semihosting-cmd_line='r -m program.pte -o {tmp_path}/o {inputs}'"),
        *("-a", bundle_folder / "program.pte", "--timelimit", "60"),
    )
    assert line in finished.stdout
    if line == "Program complete":
        expected = bundle_folder / "expected/0/0.bin"
        assert (tmp_path / "o-0.bin").read_bytes() == expected.read_bytes()
    else:
        assert "Program complete" not in finished.stdout


def test_a_timed_run_gives_counters_and_a_fast_one_gives_none(devices, bundle_folder, tmp_path):
    body = f'echo "$PWD $LD_LIBRARY_PATH $*" >>{tmp_path}/calls; simulate "$@"; {PMU}; {DONE}'
    (tmp_path / "FVP/python/lib").mkdir(parents=True)
    timed = outcome_on(devices(body, "fast = false")[0], bundle_folder)
    fast = outcome_on(devices(body)[0], bundle_folder)
    assert (timed.verdict, timed.details["device"]) == ("pass", "fvp")
    assert timed.details["counters"] == {"ethosu_pmu_cycle_cntr": 411}
    assert (fast.verdict, fast.details["counters"]) == ("pass", {})

    calls = (tmp_path / "calls").read_text().splitlines()
    assert ["extra_args=--fast" in call for call in calls] == [False] * 3 + [True] * 3
    assert len({call.split()[0] for call in calls}) == 6
    assert all("ethosu.num_macs=128" in call and "FVP/python/lib" in call for call in calls)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("exit 0", "infra_error"),
        (DONE, "infra_error"),
        ('simulate "$@"', "infra_error"),
        (f'simulate "$@"; {DONE}; exit 1', "infra_error"),
        (f'simulate "$@"; truncate -s -4 out-0.bin; {DONE}', "infra_error"),
        (f"truncate -s 1T out-0.bin; {DONE}", "infra_error"),
        (f'simulate "$@"; cp out-0.bin out-1.bin; {DONE}', "infra_error"),
        (f'simulate "$@"; echo "E [executorch:x] oops" >&2; {DONE}', "runtime_error"),
        (f"head -c 2592 /dev/zero >out-0.bin; {DONE}", "mismatch"),
        (f'simulate "$@"; echo etconform fvp-shim; {DONE}', "infra_error"),
        ("echo 'Hard fault. irq=-13, pc=0x1'; exit 1", "crash"),
        ("kill -SEGV $$", "crash"),
    ],
)
def test_a_pass_needs_the_marker_no_error_and_right_outputs(devices, bundle_folder, body, verdict):
    assert outcome_on(devices(body)[0], bundle_folder).verdict == verdict


CHATTER = "yes 'Output[0][123]: (float) 0.123456' | head -c 2000000; echo"


@pytest.mark.parametrize(
    ("middle", "verdict"),
    [
        (PMU, "pass"),
        ("echo 'E [executorch:x] oops'", "runtime_error"),
        ("echo 'Hard fault. irq=-13'", "crash"),
        ("echo etconform fvp-shim", "infra_error"),
    ],
)
def test_a_long_log_is_cut_and_its_middle_still_counts(devices, bundle_folder, middle, verdict):
    body = f'echo first; simulate "$@"; {CHATTER}; {middle}; {DONE}; {CHATTER}; echo last'
    outcome = outcome_on(devices(body, "fast = false")[0], bundle_folder)
    log = outcome.evidence.log
    assert outcome.verdict == verdict
    assert log.startswith("first\n") and log.endswith("last\n") and len(log) <= MAX_LOG_BYTES
    if verdict == "pass":
        assert outcome.details["counters"] == {"ethosu_pmu_cycle_cntr": 411}


def test_a_simulator_that_prints_past_the_limit_never_passes(devices, bundle_folder, monkeypatch):
    monkeypatch.setattr("fvp.process.MAX_PRINTED_BYTES", 1_000_000)
    for ending in ("yes", f"{CHATTER}; {DONE}"):
        outcome = outcome_on(devices(f'simulate "$@"; {DONE}; {ending}')[0], bundle_folder)
        assert (outcome.verdict, "printed more than" in outcome.message) == ("timeout", True)


def test_a_simulator_that_ignores_its_limit_is_killed_with_its_children(
    devices, bundle_folder, tmp_path
):
    fvp, _ = devices(f"sleep 1000 & echo $! >{tmp_path}/pid; wait")
    assert outcome_on(fvp, bundle_folder, deadline=0.1).verdict == "timeout"
    assert ends_soon(int((tmp_path / "pid").read_text()))


def test_a_difference_between_the_fvp_and_the_emulator_is_reported(devices, bundle_folder):
    bundle = load_bundle(bundle_folder)
    agreeing = run_bundle(bundle, devices(f'simulate "$@"; {DONE}'), 60)
    assert [(outcome.verdict, outcome.details.get("differs_from")) for outcome in agreeing] == [
        ("pass", None)
    ] * 2
    fvp, emulator = run_bundle(bundle, devices(f"head -c 2592 /dev/zero >out-0.bin; {DONE}"), 60)
    assert (fvp.details["differs_from"], emulator.details["differs_from"]) == (
        ("emulator",),
        ("fvp",),
    )


@pytest.mark.parametrize(
    ("fvp", "npu", "ready"),
    [
        ("firmware_macs = 256", "", False),
        ("firmware_macs = 256", "macs = 256", True),
        ('firmware_memory_mode = "Sram_Only"', "", False),
        ('firmware_memory_mode = "Dedicated_Sram_384KB"', "", True),
        ('firmware_memory_mode = "Shared_Sram"', 'memory_mode = "Dedicated_Sram_384KB"', False),
    ],
)
def test_the_firmware_must_match_the_compile_spec(devices, fvp, npu, ready):
    absent = devices("", fvp, npu)[0].missing()
    assert absent is None if ready else "build_executor_runner.sh" in absent


@pytest.mark.parametrize("count", [0, 40])
def test_a_command_line_that_cannot_work_is_never_tried(count):
    with pytest.raises(SimulationError) as raised:
        semihosting.run_on_fvp(None, b"", [b""] * count, [], 60)
    assert VERDICTS[raised.value.fault] == "unsupported"


@pytest.mark.parametrize(
    ("family", "config", "built_for"),
    [
        ("u55", "Ethos_U55_Deep_Embedded", "Ethos_U55_Deep_Embedded"),
        ("u65", "Ethos_U65_Mid_End", "Ethos_U65_High_End"),
        ("u85", "Ethos_U85_SYS_Flash_Low", "Ethos_U85_SYS_DRAM_Mid"),
    ],
)
def test_the_build_command_selects_kernels_and_a_config_that_builds(
    tmp_path, family, config, built_for
):
    (tmp_path / "lab.toml").write_text(
        f'[npu.{family}]\nsystem_config = "{config}"\n'
        f'[fvp.{family}]\nbinary = "fvp"\nfirmware = "absent"'
    )
    remedy = load_target(family, tmp_path / "lab.toml").devices[0].missing()
    assert f"--system_config={built_for} " in remedy
    assert "--select_ops_list=quantized_decomposed::" in remedy and "_to_dim_order_copy" in remedy


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (f'simulate "$@"; {DONE}', 0, "fvp ready"),
        ("echo 'Error: the image is not an ELF file'; exit 1", 1, "not an ELF file"),
        (f"head -c 16 /dev/zero >out-0.bin; {DONE}", 1, "was due"),
    ],
)
def test_doctor_calls_a_simulator_ready_only_after_a_run(
    devices, tmp_path, capsys, body, status, words
):
    devices(body)
    lab = str(tmp_path / "lab.toml")
    assert main(["doctor", "--lab", lab, "--target", "u85"]) == status
    assert words in " ".join(capsys.readouterr().out.split())


def test_each_size_of_npu_has_a_small_program_that_works():
    for board in BOARDS.values():
        for macs in board.mac_counts:
            assert run_small_program(Emulator(), f"ethos-{board.npu}-{macs}") is None


def test_the_u65_runs_on_its_own_simulator_at_the_size_that_was_compiled_for(shim_in_use, tmp_path):
    (tmp_path / "lab.toml").write_text("[npu.u65]\nmacs = 512")
    fvp = load_target("u65", tmp_path / "lab.toml").devices[0]
    assert "FVP_Corstone_SSE-300_Ethos-U65" in fvp.describe()
    assert (fvp.missing(), fvp.self_test()) == (None, None)
    assert "NPU config mismatch" in run_small_program(fvp, "ethos-u65-256")


def test_a_verdict_crosses_the_shim_as_a_field(bundle_folder, shim_in_use):
    bundle = load_bundle(bundle_folder)
    program = bundle.program.replace(b"EthosUBackend", b"SomeOtherUnit")
    fvp, emulator = (
        run_once(dataclasses.replace(bundle, program=program), device, 60)
        for device in load_target("u85", None).devices
    )
    assert fvp.verdict == emulator.verdict == "infra_error"
    assert fvp.message.splitlines()[0] == emulator.message.splitlines()[0]


def test_a_real_simulator_is_not_given_the_placeholder_firmware(shim, tmp_path, monkeypatch):
    script(tmp_path / CORSTONE_320.binary, "echo Fast Models")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(prebuilt, "find_image", lambda board: None)
    remedy = load_target("u85", None).devices[0].missing()
    assert "ETCONFORM_FIRMWARE_U85" in remedy and "mlia-ethos-u" in remedy
    monkeypatch.setenv("EXECUTORCH_ROOT", str(shim))
    assert "the shim's placeholder" in load_target("u85", None).devices[0].missing()
