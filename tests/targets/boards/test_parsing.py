"""What boards and runners say, which may be cut off or be nonsense."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.values import DTYPE_NAMES
from harness.core.verdicts import Failure
from harness.targets.boards.attempt import parse_record
from harness.targets.boards.chipsets import chipset_in, compiled_for
from harness.targets.boards.dialects import Etconform, Samsung
from harness.targets.boards.facts import parse_facts
from harness.targets.boards.faults import BoardFault

RECORD = "a log\nabc begin\nabc file 12ab 0/0.bin\nabc ended 10 134\n"


def test_a_record_counts_only_whole_and_under_its_own_mark():
    record = parse_record("abc", RECORD)
    assert (record.number, record.status, record.hashes) == (10, 134, {"0/0.bin": "12ab"})
    for mark, text in [("abd", RECORD), *(("abc", RECORD[:n]) for n in range(len(RECORD)))]:
        with pytest.raises(BoardFault):
            parse_record(mark, text)


@given(st.text())
def test_no_log_changes_the_record(log):
    assert parse_record("abc", f"{log}\n{RECORD}").status == 134


@pytest.mark.parametrize(
    ("said", "chipset"),
    [
        ("s5e9955", "E9955"),
        ("S5E9945", "E9945"),
        ("samsung,erd9965 samsung,s5e9965", "E9965"),
        ("Exynos 2500", "E9955"),
        ("SM8650", None),
        ("MT6991", None),
        ("msm9955", None),
        ("raspberrypi,5-model-b brcm,bcm2712", None),
    ],
)
def test_chipsets_as_boards_name_them(said, chipset):
    assert chipset_in(said) == chipset


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_stray_bytes_name_no_chipset(before, after):
    assert compiled_for(before + b"EETO" + after) is None


def test_an_android_emulator_is_no_hardware():
    said = "sha256sum=x\nmachine=aarch64\nro.build.version.release=15\nro.boot.qemu=1\n"
    facts = parse_facts(said)
    assert (facts.platform, facts.emulated) == ("aarch64-android", True)


@pytest.mark.parametrize(
    ("dialect", "status", "log", "blamed"),
    [
        (Samsung(), 134, "E Failed to load enn api library\nF failed with status 0x1", "rig"),
        (Samsung(), 134, "F Loading of method forward failed with status 0x14", "runtime_error"),
        (Samsung(), 0, "E EnnExecuteModel Failed", "runtime_error"),
        (Samsung(), 1, "E Failed to parse model file program.pte", "runtime_error"),
        (
            Samsung(),
            134,
            "E Missing operator: [0] cortex_m::f.out\nF failed with status",
            "infra_error",
        ),
        (
            Samsung(),
            134,
            "E Missing operator: [0] aten::f.out\nF failed with status",
            "infra_error",
        ),
        (Samsung(), 134, "E Memory allocation failed: 9B\nF failed with status", "infra_error"),
        (Samsung(), 134, "E Failed to allocate buffers for model_id = 0x1", "infra_error"),
        (Samsung(), 134, "E EnnInitialize failed: 1\nF failed with status 0x1", "rig"),
        (Samsung(), 134, "F Directory or have no visit permission: out/0", "rig"),
        (Etconform(), 2, "etconform_runner: cannot write out/0/0.bin", "rig"),
        (
            Etconform(),
            3,
            "etconform_runner: built without the kernel cortex_m::f.out",
            "infra_error",
        ),
        (Etconform(), 3, "a launcher's own error", "rig"),
        (Samsung(), 139, "", "crash"),
        (Etconform(), 1, "etconform_runner: libc.so.6: version not found (required by x)", "rig"),
        (Etconform(), 1, "E Backend EnnBackend is not registered.\netconform_runner: no", "rig"),
        (Etconform(), 126, "Permission denied", "rig"),
        (Etconform(), 137, "", "rig"),
        (Etconform(), 255, "", "rig"),
    ],
)
def test_who_an_exit_is_blamed_on(dialect, status, log, blamed):
    with pytest.raises((Failure, BoardFault)) as raised:
        dialect.check_exit(status, log)
    assert getattr(raised.value, "verdict", "rig") == blamed


@given(st.integers(0, 100), st.integers(0, 4), st.binary(max_size=3))
def test_damaged_outputs_are_read_whole_or_refused(place, cut, inserted):
    text = b'{"outputs": [{"scalar": false, "dtype": "Float", "shape": [2], "dim_order": [0]}]}'
    files = {"outputs.json": text[:place] + inserted + text[place + cut :], "0.bin": bytes(8)}
    with contextlib.suppress(BoardFault):
        assert [len(value.data) for value in Etconform().outputs(files, ())] == [8]


def test_every_dtype_that_the_runner_can_name_is_understood():
    names = "Byte Char Short Int Long Half Float Double ComplexFloat ComplexDouble Bool BFloat16"
    names += " Float8_e5m2 Float8_e4m3fn Float8_e5m2fnuz Float8_e4m3fnuz UInt16 UInt32 UInt64"
    entries = [
        {"scalar": False, "dtype": name, "shape": [0], "dim_order": [0]} for name in names.split()
    ]
    files = {f"{number}.bin": b"" for number in range(len(entries))}
    files["outputs.json"] = json.dumps({"outputs": entries}).encode()
    outputs = Etconform().outputs(files, ())
    assert [value.spec.dtype for value in outputs] == list(DTYPE_NAMES.values())
