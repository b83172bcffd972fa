"""`etconform coverage`, and the page's section, on runs that are made to order."""

import json
from pathlib import Path

import pytest

from harness.cli import main
from harness.reports.run_folder import RunFolder
from harness.results.declarations import Declaration
from tests.sample_results import result, saved_run
from tests.support import BIN, ROOT, run

ADD, MUL, SUB = (f"aten.{name}.Tensor" for name in ("add", "mul", "sub"))
COMPARED = {"device": "emulator", "errors": {"device vs TOSA graph": [{"max_steps": 0}]}}


def declaring_run(folder, *results, operators=(ADD, MUL, SUB), error=None, **options):
    path = Path(saved_run(folder, *results, **options)) / "run.json"
    declared = {"u85": {"operators": operators, "error": error}}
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
            operators=(ADD, MUL, "<b>"),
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
    assert "2 of 3 declared operators executed (66%), 0 only lowered, 1 with no case" in page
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
