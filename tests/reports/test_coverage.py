"""`etconform coverage`, and the page's section, on runs that are made to order."""

import json
from pathlib import Path

import pytest

from harness.cli import main
from harness.core.errors import UsageError
from harness.reports.run_folder import RunFolder
from harness.results.cannot_execute import load_records, obstacles
from harness.results.declarations import Declaration
from tests.sample_results import result, saved_run
from tests.support import BIN, ROOT, run

ADD, MUL, SUB = (f"aten.{name}.Tensor" for name in ("add", "mul", "sub"))
COMPARED = {"device": "emulator", "errors": {"device vs TOSA graph": [{"max_steps": 0}]}}


def declaring_run(folder, *results, operators=(ADD, MUL, SUB), error=None, records=(), **options):
    path = Path(saved_run(folder, *results, **options)) / "run.json"
    declared = {"u85": {"operators": operators, "error": error, "cannot_execute": records}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"declared": declared}))
    return str(folder)


@pytest.fixture
def coverage(capsys):
    def read(folder):
        capsys.readouterr()
        assert main(["coverage", str(folder), "--json"]) == 0
        return json.loads(capsys.readouterr().out)["targets"]

    return read


def test_each_declared_operator_falls_in_one_class(tmp_path, coverage):
    folder = declaring_run(
        tmp_path,
        result("a", operator_dtypes={ADD: ["int8"], "aten.odd.default": ["int8"]}),
        result("b", operator_dtypes={ADD: ["int32", "int8"]}, left_on_cpu=[MUL]),
        result("c", "lowering_error"),
    )
    assert coverage(folder)["u85"] == {
        "declared": 3,
        "problem": None,
        "executed": {ADD: {"int32": 1, "int8": 2}},
        "never_right": [],
        "only_lowered": [MUL],
        "no_case": [SUB],
        "cannot_execute": {},
        "stale_records": {},
        "undeclared": {"aten.odd.default": {"int8": 1}},
        "failed_early": 1,
    }


@pytest.mark.parametrize(
    ("verdict", "fields"),
    [
        ("not_run", {}),
        ("runtime_error", {"device": "emulator"}),
        ("not_delegated", {}),
        ("invalid_case", COMPARED),
        ("unsupported", COMPARED),
        ("mismatch", {"errors": {}}),
        ("pass", {"operator_dtypes": {ADD: []}}),
    ],
)
def test_an_operator_is_not_executed_unless_it_ran_and_was_compared(
    tmp_path, coverage, verdict, fields
):
    given = result(verdict=verdict, **({"operator_dtypes": {ADD: ["int8"]}} | fields))
    found = coverage(declaring_run(tmp_path, given))["u85"]
    assert (found["executed"], found["only_lowered"]) == ({}, [ADD])


def test_an_operator_with_only_wrong_outputs_is_marked(tmp_path, coverage):
    wrong = result("a", "mismatch", operator_dtypes={ADD: ["int8"], MUL: ["int8"]})
    right = result("b", operator_dtypes={MUL: ["int8"]})
    found = coverage(declaring_run(tmp_path, wrong, right))["u85"]
    assert (list(found["executed"]), found["never_right"]) == ([ADD, MUL], [ADD])


def test_an_unknown_declaration_gives_its_reason_and_no_share(tmp_path, capsys):
    results = result(operator_dtypes={ADD: ["int8"]}), result(target="u55", verdict="unsupported")
    assert main(["coverage", declaring_run(tmp_path, *results, operators=(), error="Moved")]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "u55: Its declared operators are unknown: no case got as far as its back end",
        "u85: Its declared operators are unknown: Moved",
        f"  Undeclared       {ADD}: int8 x1",
    ]


def test_merged_shards_add_up_on_the_page_without_torch(tmp_path, coverage):
    shards = [
        declaring_run(
            tmp_path / case,
            result(case, operator_dtypes={name: ["int8"]}),
            operators=(ADD, MUL, "<b>", "<i>"),
            records=[{"operators": ["<i>"], "reason": "<u>"}],
            shard=shard,
        )
        for case, name, shard in (("a", ADD, "1/2"), ("b", MUL, "2/2"))
    ]
    merged = tmp_path / "merged"
    words = ["report", *shards, "--out", merged]
    finished = run(BIN / "etconform", *words, PYTHONPROFILEIMPORTTIME=1)
    assert finished.returncode == 0, finished.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    page = (merged / "report.html").read_text()
    assert "2 of 4 declared operators executed (50%), 0 only lowered, 1 with no case, 1 ca" in page
    assert page.count("<p>&lt;u&gt;</p>") == 1
    assert "<code>&lt;b&gt;</code>" in page
    assert list(coverage(merged)["u85"]["executed"]) == [ADD, MUL]


def test_an_incomplete_run_says_so(tmp_path, capsys):
    assert main(["coverage", declaring_run(tmp_path, result(), shard="1/2")]) == 0
    assert "Warning: Only 1 of 2 shards are here" in capsys.readouterr().out


def test_a_resumed_run_keeps_what_was_declared(tmp_path, coverage):
    first = RunFolder(tmp_path, {})
    first.begin()
    first.note_declarations({"u85": Declaration(operators=(ADD,)).model_dump_json()})
    first.append([result()])
    first.close(finished=False)
    second = RunFolder(tmp_path, {})
    assert second.resume(lambda kept: None, dict)
    second.append([result()])
    second.close(finished=True)
    assert coverage(tmp_path)["u85"]["no_case"] == [ADD]


def test_a_released_run_is_refused_with_the_remedy(capsys):
    assert main(["coverage", str(ROOT / "tests/formats/v1/run")]) == 2
    assert "Run the cases again with --report" in capsys.readouterr().err


def recorded_run(folder, *operators, **record):
    """A run that executes ADD, lowers MUL and has no case for SUB."""
    ran = result(operator_dtypes={ADD: ["int8"], MUL: []}, device="emulator")
    return declaring_run(folder, ran, records=[{"operators": operators, "reason": "Why", **record}])


def test_a_record_explains_a_gap_and_adds_nothing_to_the_share(tmp_path, capsys, coverage):
    folder = recorded_run(tmp_path, MUL, SUB)
    assert coverage(folder)["u85"]["cannot_execute"] == {MUL: "Why", SUB: "Why"}
    assert main(["coverage", folder, "--strict"]) == 0
    assert capsys.readouterr().out.splitlines()[::2] == [
        "u85: 1 of 3 declared operators executed (33%), 0 only lowered, 0 with no case, "
        "2 cannot be executed",
        f"  Cannot execute   {MUL}, {SUB}: Why",
    ]


@pytest.mark.parametrize(
    ("operators", "stale"),
    [
        ((MUL,), {}),
        ((SUB,), {}),
        ((ADD, MUL, SUB), {ADD: "executed"}),
        ((MUL, SUB, "aten.gone.default"), {"aten.gone.default": "undeclared"}),
    ],
)
def test_strict_fails_on_a_gap_or_a_stale_record(tmp_path, coverage, operators, stale):
    folder = recorded_run(tmp_path, *operators)
    found = coverage(folder)["u85"]
    assert (list(found["executed"]), found["stale_records"]) == ([ADD], stale)
    assert not stale.keys() & found["cannot_execute"].keys()
    assert main(["coverage", folder, "--strict"]) == 1
    assert main(["coverage", folder, "--strict", "--json"]) == 1


def test_a_record_for_another_device_neither_explains_nor_goes_stale(tmp_path, coverage):
    found = coverage(recorded_run(tmp_path, ADD, SUB, devices=["fvp"]))["u85"]
    assert (found["no_case"], found["cannot_execute"], found["stale_records"]) == ([SUB], {}, {})


def test_strict_needs_each_named_target_and_its_declaration(tmp_path, capsys):
    results = result(operator_dtypes={ADD: ["int8"]}), result(target="u55", verdict="unsupported")
    words = ["coverage", declaring_run(tmp_path, *results, operators=(ADD,)), "--strict"]
    assert main(words) == 1
    assert main([*words, "--target", "u85"]) == 0
    assert main([*words, "--target", "u85", "--target", "u65"]) == 2
    assert "has no result on 'u65'" in capsys.readouterr().err


RECORD = """format = 2
[[record]]
target = "u[58]5"
operators = "aten.add.Tensor"
toolchain = { executorch = "==1.6.*" }
reason = "Why"
"""


def records_in(folder, text):
    (folder / "cannot_execute").mkdir()
    (folder / "cannot_execute" / "mine.toml").write_text(text)
    return load_records([folder])


def test_a_record_holds_for_its_targets_and_toolchains(tmp_path):
    records = records_in(tmp_path, RECORD)
    (found,) = obstacles(records, "u85", {"executorch": "1.6.0"})
    assert (found.operators, found.reason) == ((ADD,), "Why")
    assert not obstacles(records, "u65", {"executorch": "1.6.0"})
    assert not obstacles(records, "u85", {"executorch": "1.7.0"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("u[58]5", "u95", "fits no installed target"),
        ("==1.6.*", "1.6", "is no range"),
        ("Why", " ", "reason"),
    ],
)
def test_a_bad_record_is_refused_with_its_file(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=f"mine.toml.*{message}"):
        records_in(tmp_path, RECORD.replace(old, new))
