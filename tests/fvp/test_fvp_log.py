import functools
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fvp.corstone import log as console
from fvp.corstone.log import Fault
from fvp.corstone.semihosting import CONSOLE, read_counters
from harness.targets.devices.firmware import VERDICTS
from tests.support import shared_data

diagnose = functools.partial(console.diagnose, console=CONSOLE)

GOOD = [
    "telnetterminal0: Listening for serial connection on port 5000",
    "Failed to initialize timing-adapter #0",
    "I [executorch:runner.cpp:1 main()] Writing output to file: out-0.bin",
    "I [executorch:runner.cpp:2 main()] Program complete, exiting.",
    "Info: /OSCI/SystemC: Simulation stopped by user.",
]
BAD = {
    "Hard fault. irq=-13, pc=0x10004a2c, lr=0x1000, xpsr=0x0, sp=0x3007": ("crash", "addr2line"),
    "E [executorch:method.cpp:1] Missing operator: [2] aten::{x}.out": (
        "infra_error",
        "aten::{x}.out added",
    ),
    "E [executorch:r.cpp:1] Failed to allocate input file size:9": (
        "infra_error",
        "FILE_ALLOCATOR",
    ),
    "E [executorch:r.cpp:1] Could not open output file out-0.bin (errno: 13)": (
        "infra_error",
        "TMPDIR",
    ),
    "E [executorch:r.cpp:1] Failed to write whole output file out-0.bin, wrote 0 of 8 bytes": (
        "infra_error",
        "free space",
    ),
    "I [executorch:r.cpp:1] Failed to read whole file (i0), read 3 bytes!": (
        "infra_error",
        "cannot read",
    ),
    "E [executorch:method.cpp:1] Backend TOSABackend is not registered.": (
        "infra_error",
        "built without TOSABackend",
    ),
    "E: NPU config mismatch. npu.macs_per_cc=7": ("infra_error", "same --target"),
    "E [executorch:r.cpp:1] input size (4) and tensor size (8) mismatch!": (
        "runtime_error",
        "refused",
    ),
    "I [executorch:r.cpp:1] Loading of method forward failed with status 0x14": (
        "runtime_error",
        "0x14",
    ),
    "F [executorch:r.cpp:1] In function f(), assert failed (x)": ("crash", "stopped itself"),
    "Info: Simulation is stopping. Reason: CPU time has been exceeded.": ("timeout", "--deadline"),
}


def published(name):
    return (shared_data("fvp-logs") / name).read_text()


@pytest.mark.parametrize(
    ("name", "verdict", "remedy"),
    [
        ("missing-operator.log", "infra_error", "aten::exp.out added to --select_ops_list"),
        ("config-mismatch.log", "infra_error", "same --target"),
        ("timeout-u55.log", "timeout", "--pte=semihosting"),
        ("success-u55-add-pmu.log", "infra_error", "never printed 'Program complete"),
    ],
)
def test_a_published_failure_gets_its_verdict_and_remedy(name, verdict, remedy):
    found = diagnose(published(name))
    assert VERDICTS[found.fault] == verdict
    assert remedy in str(found)


def test_each_published_exhausted_pool_is_named():
    method, scratch = map(diagnose, published("allocation-failure-u85.log").split("\n\n"))
    assert VERDICTS[method.fault] == VERDICTS[scratch.fault] == "infra_error"
    assert "METHOD_ALLOCATOR_POOL_SIZE" in str(method)
    assert "SCRATCH_TEMP_ALLOCATOR_POOL_SIZE" in str(scratch)


def test_the_published_success_and_its_counters():
    log = published("success-u85-mv2.log")
    assert diagnose(log) is None
    assert read_counters(log) == {
        "ethosu_pmu_cycle_cntr": 5920305,
        "ethosu_pmu_ext0_rd_data_beat_received": 359921,
        "ethosu_pmu_ext1_rd_data_beat_received": 0,
        "ethosu_pmu_ext0_wr_data_beat_written": 0,
        "ethosu_pmu_npu_idle": 503,
    }
    unnamed = read_counters(published("success-u55-add-pmu.log"))
    assert unnamed == {"ethosu_pmu_cycle_cntr": 411, "ethosu_pmu_cntr0": 6}


def test_harmless_lines_are_no_errors():
    assert diagnose("\r\n".join(GOOD)) is None


@given(
    st.sampled_from(list(BAD)), st.integers(0, len(GOOD)), st.sampled_from(["\n", "\r\n", "\n\r"])
)
def test_one_error_anywhere_outweighs_the_completion_marker(line, place, newline):
    found = diagnose(newline.join([*GOOD[:place], line, *GOOD[place:]]))
    verdict, remedy = BAD[line]
    assert VERDICTS[found.fault] == verdict
    assert remedy in str(found)


@given(
    st.sampled_from([*BAD, "harmless", "\x1b[31mE \x1b[0mcoloured"]),
    st.integers(0, 3000),
    st.sampled_from(["E", "x\n", " E ", "\0"]),
    st.sampled_from(["\n", "\r"]),
)
def test_the_notable_lines_give_the_diagnosis_of_the_whole_log(line, place, filler, newline):
    log = newline.join(["x" + filler * place, line, "x" + filler * 700, *GOOD])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(console, "_CHUNK_BYTES", 64)
        excerpt = console.notable_lines(io.BytesIO(log.encode()), CONSOLE)
    assert getattr(diagnose(excerpt), "fault", None) == getattr(diagnose(log), "fault", None)
    assert (diagnose(log) is None) == (line == "harmless")


@given(st.text())
def test_without_the_marker_nothing_succeeds(log):
    assert diagnose(log).fault in Fault
    assert all(isinstance(count, int) for count in read_counters(log).values())
