import re

import pytest

from harness.cli import main
from tests.sample_results import TOOLCHAIN, result, saved

KNOWN = {"expected": True, "expectation": "known"}
GOOD, WRONG, EXPECTED = result(), result(verdict="mismatch"), result(verdict="mismatch", **KNOWN)
ABSENT, CRASH = result(verdict="not_run"), result(verdict="crash")
FVP = {"device": "fvp", "device_kind": "simulated"}
ON_CPU = {"delegates": 1, "left_on_cpu": ["aten.add"]}
NEW, LOST, OTHER = "New failures", "Lost delegation", "Other changes of verdict"


@pytest.fixture
def diff(tmp_path, capsys):
    def run(old, new, *options):
        steady = result("steady")
        runs = [saved(tmp_path / name, steady, *own) for name, own in (("old", old), ("new", new))]
        status = main(["diff", *runs, *options])
        text = capsys.readouterr().out
        return status, re.findall(r"^(?:### )?(\w.*) \(\d+\)$", text, re.MULTILINE), text

    return run


def cycles(count, **fields):
    return result(counters={"ethosu_pmu_cycle_cntr": count}, **fields)


def differing(count):
    return result(errors={"a vs b": [{"max_steps": 1, "elements": 1000, "differing": count}]})


@pytest.mark.parametrize(
    ("old", "new", "status", "sections"),
    [
        ([GOOD], [GOOD], 0, []),
        ([WRONG], [WRONG], 0, []),
        ([WRONG], [EXPECTED], 0, []),
        ([GOOD], [WRONG], 1, [NEW]),
        ([GOOD], [EXPECTED], 1, [NEW]),
        ([GOOD], [result(differs_from=["fvp"])], 1, [NEW]),
        ([EXPECTED], [CRASH], 1, [NEW]),
        ([ABSENT], [WRONG], 1, [NEW]),
        ([ABSENT], [EXPECTED], 0, [OTHER]),
        ([WRONG], [CRASH], 0, [OTHER]),
        ([WRONG], [ABSENT], 0, [OTHER]),
        ([GOOD], [ABSENT], 1, ["Passed before, and no longer run"]),
        ([WRONG], [GOOD], 0, ["Fixes"]),
        ([EXPECTED], [result(expectation="known")], 0, ["Fixes"]),
        ([], [GOOD], 0, ["Cases that came"]),
        ([], [WRONG], 1, [NEW, "Cases that came"]),
        ([GOOD], [], 0, ["Cases that went"]),
        ([GOOD], [result(verdict="not_delegated", **ON_CPU)], 1, [LOST]),
        ([GOOD], [result(**ON_CPU)], 1, [LOST]),
        ([GOOD], [result(verdict="unsupported", delegates=0)], 1, [LOST]),
        ([result(**ON_CPU)], [GOOD], 0, []),
        ([GOOD], [result(steps=1)], 0, ["Drift in error"]),
        ([GOOD], [result(steps=1, seed=1)], 0, []),
        ([differing(1)], [differing(3)], 0, []),
        ([differing(1)], [differing(19)], 0, ["Drift in error"]),
        ([GOOD], [result(program_bytes=1040)], 0, []),
        ([GOOD], [result(program_bytes=1060)], 0, ["Drift in program size"]),
        ([cycles(100)], [cycles(200)], 0, ["Drift in cycles"]),
        ([cycles(100)], [cycles(200, device="another")], 0, []),
        ([GOOD, result(**FVP)], [result(verdict="mismatch", **FVP), GOOD], 1, [NEW]),
        ([GOOD, result(**FVP)], [CRASH], 1, [NEW]),
        ([GOOD, result(**FVP)], [GOOD], 0, ["Cases that went"]),
        ([GOOD], [result(id="elsewhere.py::test_ops[conv-u85]")], 0, []),
    ],
)
def test_each_change_lands_in_its_section(diff, old, new, status, sections):
    assert diff(old, new)[:2] == (status, sections)
    assert diff(old, new, "--markdown")[:2] == (status, sections)


def test_it_says_what_changed_and_by_how_much(diff):
    toolchain = TOOLCHAIN | {"executorch": "1.5.1"}
    old = [result(toolchain=toolchain)]
    text = diff(old, [result(program_bytes=1500, steps=2, **ON_CPU)])[2]
    assert text.startswith("1 regression from ")
    for line in [
        "executorch 1.5.1, 1.6.0 -> 1.6.0",
        "ops: conv on u85 (emulator)",
        "now on the CPU: aten.add",
        "device vs TOSA graph: 0 -> 2 steps",
        "1,000 -> 1,500 bytes (+50.0%)",
    ]:
        assert line in text


def test_strict_counts_growth_and_lost_cases(diff):
    assert diff([cycles(100)], [cycles(102)], "--strict")[0] == 0
    assert diff([cycles(100)], [cycles(102)], "--strict", "--drift", "1")[0] == 1
    assert diff([cycles(100)], [cycles(50)], "--strict")[0] == 0
    assert diff([GOOD], [], "--strict")[0] == 1


def test_long_lists_are_cut_unless_all_is_asked_for(diff):
    many = [result(f"c{n:02}") for n in range(25)]
    assert "and 5 more" in diff([], many)[2]
    assert "c24" in diff([], many, "--all")[2]


def test_an_empty_run_is_not_good_news(tmp_path, capsys):
    assert main(["diff", saved(tmp_path / "old", GOOD), saved(tmp_path / "new")]) == 2
    assert "has no results" in capsys.readouterr().err
