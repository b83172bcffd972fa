"""`report` and `diff` call nothing clean that is incomplete, mixed or disjoint."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cli import main
from harness.core import limits
from harness.results.results_file import read_results
from tests.sample_results import TOOLCHAIN, result, saved, saved_run
from tests.support import BIN, ROOT, run_capped, sparse_file

A, B = result("a"), result("b")
BOARD = {"device": "board", "device_kind": "hardware"}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shard(index, *results, **options):
    return saved_run(Path(f"shard-{index}"), *results, **{"shard": f"{index}/2"} | options)


def without_its_last_line(run):
    path = Path(run, "results.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    return run


def torn(run):
    with Path(run, "results.jsonl").open("a") as file:
        file.write('{"format":1,"id":"cut o')
    return run


SECOND_SHARDS = {
    "Missing: 2": lambda: None,
    "did not finish": lambda: torn(shard(2, B, finished=False)),
    "has 1 result, and the run wrote 2": lambda: without_its_last_line(shard(2, B, result("c"))),
    "different seeds: 0, 7": lambda: shard(2, result("b", seed=7), seed=7),
    "different tiers: full, smoke": lambda: shard(2, B, tier="smoke"),
    "differ in executorch": lambda: shard(
        2, result("b", toolchain=TOOLCHAIN | {"executorch": "1.5.1"})
    ),
    "differ in package torchao": lambda: shard(2, B, content={"package torchao": "edited"}),
    "different versions of helpers.py": lambda: shard(2, B, content={"helpers.py": "edited"}),
    "kinds of device: emulated, hardware": lambda: shard(2, result("b", **BOARD)),
    "different tests, targets or devices": lambda: shard(2, B, target=["u85"]),
    "1 of 3 shards": lambda: shard(2, B, shard="2/3"),
}


@pytest.mark.parametrize("gap", SECOND_SHARDS)
def test_a_gap_fails_every_report_and_comparison_and_outlives_the_shards(gap, capsys):
    first = shard(1, A, content={"package torchao": "as released", "helpers.py": "as written"})
    shards = list(filter(None, [first, SECOND_SHARDS[gap]()]))
    whole = saved_run(Path("whole"), A, B)
    assert main(["report", *shards, "--out", "merged"]) == 1
    for folder in shards:
        shutil.rmtree(folder)
    for command in (
        ["report", "merged"],
        ["report", "merged", "--out", "again"],
        ["report", "again/results.jsonl"],
        ["diff", whole, "again"],
        ["diff", "again", whole, "--markdown"],
    ):
        capsys.readouterr()
        assert main(command) == 1, command
        printed = capsys.readouterr().out
        assert gap in printed
        assert "No regression" not in printed
    assert gap in Path("again/summary.md").read_text()
    assert "none failed" not in Path("again/report.html").read_text()
    junit = ElementTree.parse("again/junit.xml")
    assert junit.getroot().get("errors") == "1"
    assert gap in junit.find(".//error").text


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["left", "right", "lost"]), min_size=1, max_size=4))
def test_merging_in_two_steps_is_whole_only_with_every_shard(tmp_path_factory, places):
    folder, halves = tmp_path_factory.mktemp("steps"), {}
    for index, place in enumerate(places, 1):
        run = saved_run(
            folder / str(index), result(f"c{index}"), shard=f"{index}/{len(places) + 1}"
        )
        halves.setdefault(folder / place, []).append(run)
    last = saved_run(folder / "last", A, shard=f"{len(places) + 1}/{len(places) + 1}")
    lost = halves.pop(folder / "lost", None)
    for half, runs in halves.items():
        assert main(["report", *runs, "--out", str(half)]) == 1
    assert main(["report", *map(str, halves), last, "--out", str(folder / "all")]) == bool(lost)


def test_whole_runs_are_clean_though_tests_name_seeds_and_devices_differ():
    runs = [shard(1, A, result("own", seed=5)), shard(2, result("b", seed=6))]
    runs.append(saved_run(Path("lab"), result("a", **BOARD), result("b", **BOARD)))
    assert main(["report", *runs, "--out", "merged"]) == 0
    assert main(["diff", "merged", "merged"]) == 0


def test_the_journal_of_a_released_run_shows_what_it_lost(capsys):
    run = shutil.copytree(ROOT / "tests/formats/v1/run", Path("run"))
    (run / "run.json").write_text((run / "run.json").read_text().replace(":false}", ":true}"))
    assert main(["report", "run"]) == 0
    with (run / "finished.jsonl").open("a") as file:
        print(json.dumps({"format": 1, "test": "t::died", "failed": True, "results": 0}), file=file)
    assert main(["report", str(without_its_last_line(run))]) == 1
    (run / "run.json").unlink()
    assert main(["report", "run"]) == 1
    printed = capsys.readouterr().out
    for gap in (
        "left no result: t::died",
        "has 2 results, and the run wrote 3",
        "lost its run.json",
    ):
        assert gap in printed


@pytest.mark.parametrize(
    ("old", "new", "tier", "doubt"),
    [
        (A, B, "full", "no result in common"),
        (result("a", "not_run"), result("a", "not_run"), "full", "No case passed or failed"),
        (result("a", **BOARD), A, "full", "from hardware to emulated for 1 result"),
        (A, A, "smoke", "The tier went from full to smoke"),
    ],
)
def test_runs_that_cannot_be_compared(capsys, old, new, tier, doubt):
    runs = saved_run(Path("old"), old), saved_run(Path("new"), new, tier=tier)
    assert main(["diff", *runs]) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("Incomplete comparison")
    assert doubt in printed


def under(folder, **fields):
    return result("a", **fields, id=folder + A.id.removeprefix("suites/"))


@pytest.mark.parametrize("folder", ["", "checkout/suites/", "copy_of_suites/"])
def test_a_case_under_another_root_is_the_same_case(folder, capsys):
    assert main(["report", saved(Path("a"), A), saved(Path("b"), under(folder))]) == 2
    assert "Both a and b have a result" in capsys.readouterr().err


def test_a_skipped_case_under_another_root_counts_once():
    runs = [saved(Path(f"run-{n}"), under(n, verdict="unsupported")) for n in ("", "suites/")]
    assert main(["report", *runs]) == 0
    assert len(list(read_results(Path("report")))) == 1


def test_tests_of_one_name_in_two_folders_are_two_cases():
    assert main(["report", shard(1, under("")), shard(2, under("more/"))]) == 0
    other = saved(Path("b"), under("arm/", program_sha256="1" * 64))
    assert main(["report", saved(Path("a"), under("samsung/")), other]) == 0


@pytest.mark.parametrize(
    ("name", "size", "limit"),
    [
        ("results.jsonl", 3 * limits.GIB, limits.RESULT_LINE),
        ("results.jsonl", limits.RESULTS_FILE.size + 1, limits.RESULTS_FILE),
        ("finished.jsonl", 3 * limits.GIB, limits.RESULT_LINE),
        ("run.json", 3 * limits.GIB, limits.RUN_FILE),
    ],
)
def test_a_huge_file_is_refused_under_a_cap_on_memory(name, size, limit):
    sparse_file(Path(saved_run(Path("run"), A), name), size)
    finished = run_capped(BIN / "etconform", "diff", "run", "run")
    assert finished.returncode == 2
    assert name in finished.stderr
    assert f"size limit of {limits.size_text(limit.size)}" in finished.stderr


def nested_attempts(depth):
    return result(earlier_attempts=[nested_attempts(depth - 1)] if depth else [])


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("results.jsonl", lambda: nested_attempts(20).model_dump_json(), "levels of nesting"),
        ("results.jsonl", lambda: '{"operators":[' + "[]," * 20_000_000 + "[]]}", "values"),
        ("run.json", lambda: '{"options":' * 100_000, "levels of nesting"),
    ],
)
def test_a_deep_or_wide_file_is_refused_under_a_cap_on_memory(name, text, limit):
    path = Path(saved_run(Path("run"), A), name)
    path.write_text(text() + "\n")
    finished = run_capped(BIN / "etconform", "report", "run")
    path.unlink()
    assert finished.returncode == 2
    assert limit in finished.stderr
