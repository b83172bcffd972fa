import json
import shlex
import shutil
import sys

import pytest

from harness.cli import main
from harness.reports.run_reader import RunReader
from tests.sample_results import result, saved, saved_run
from tests.support import ROOT, run

FILES, FORMATS = ROOT / "tests/programs/files", ROOT / "tests/formats"
CASE = {"module": "m", "inputs": "i", "options": ["needs", "quantize", "export"]}
OLD, NEW = ({"commit": digit * 40, "dirty": False, "content": digit * 16} for digit in "ab")
OTHER_PROGRAM = {"program_sha256": "1" * 64}


def hashed(verdict="pass", revision=OLD, **fields):
    own = {"case_hashes": CASE, "revisions": {"executorch": revision}}
    if verdict in ("pass", "mismatch"):
        own |= {"references_hash": "r", "device_identity": {"runner_sha256": "c" * 64}}
    return result(verdict=verdict, **own | fields)


@pytest.fixture
def diff(tmp_path, capsys):
    def run(old, new, *options):
        main(["diff", saved(tmp_path / "old", old), saved(tmp_path / "new", new), *options])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "only the device changed"),
        (
            {"device_identity": {"runner_sha256": "d" * 64}},
            "only the device changed (runner_sha256 cccccccccccc -> dddddddddddd)",
        ),
        ({"device": "qemu"}, "only the device changed (emulator -> qemu)"),
        (OTHER_PROGRAM, "the program changed"),
        ({"data_hash": "d"}, "the program changed, in its data files"),
        ({"references_hash": "s"}, "the program is the same, but its references or rules changed"),
        ({"seed": 1, **OTHER_PROGRAM}, "the case changed, in its seed"),
        ({"case_hashes": CASE | {"inputs": "j"}}, "the case changed, in its inputs"),
        (
            {"case_hashes": CASE | {"module": "n", "options": ["other"]}, **OTHER_PROGRAM},
            "the case changed, in its module and options",
        ),
        (
            {"verdict": "lowering_error", "case_hashes": CASE | {"options": ["needs"]}},
            "the program changed: only the old run made one",
        ),
        (
            {"verdict": "not_run", "case_hashes": None},
            "the new run's rig did not get as far as a program",
        ),
        (
            {"case_hashes": None, "references_hash": None, **OTHER_PROGRAM},
            "the program changed, and whether the case changed is not recorded",
        ),
        (
            {"case_hashes": None, "references_hash": None},
            "the program is the same, and whether the case changed is not recorded",
        ),
    ],
)
def test_a_change_has_its_cause_and_commits(diff, fields, cause):
    new = hashed(**{"verdict": "mismatch", "revision": NEW} | fields)
    line = f"{cause}; executorch aaaaaaaaaaaa -> bbbbbbbbbbbb"
    assert f"\n      {line}\n" in diff(hashed(), new)
    assert f"| {line} |" in diff(hashed(), new, "--markdown").replace("\\", "")


def test_a_dropped_expectation_does_not_accuse_the_device(diff):
    old = hashed("mismatch", expected=True, expectation="known")
    assert "only the expectation changed" in diff(old, hashed("mismatch"))


def test_an_edit_shows_without_a_new_commit(diff):
    text = diff(hashed(), hashed("mismatch", OLD | {"dirty": True, "content": "b" * 16}))
    assert f"-> commit aaaaaaaaaaaa, dirty, content {'b' * 16}" in text
    assert "bisect" not in text


def test_the_command_to_bisect_keeps_a_case_as_text(diff):
    words = ["pytest", "a.py::b[$(c) d]", ";", "e"]
    new = hashed("crash", NEW, repeat="./run pytest 'a.py::b[$(c) d]' ; e")
    start, step = diff(hashed(), new).splitlines()[-2:]
    assert start.split()[-3:] == ["start", "b" * 12, "a" * 12]
    assert step.endswith(f'etconform bisect -C "$PWD" --verdict=crash {shlex.join(words)}')
    assert step.split()[:2] == ["./run", "git"]


@pytest.mark.parametrize(
    "new",
    [
        hashed("infra_error", NEW),
        hashed("lowering_error", NEW, import_failed=True),
        hashed("mismatch", NEW, seed=1),
        hashed("mismatch", NEW, repeat="etconform replay bundles"),
    ],
)
def test_no_command_is_given_where_no_commit_is_to_blame(diff, new):
    assert "bisect" not in diff(hashed(), new)


def test_a_format_1_run_is_compared_and_says_what_it_lacks(tmp_path, capsys):
    stored = FORMATS / "v1/results.jsonl"
    passed, _ = RunReader().read(stored)
    now = hashed("mismatch", suite=passed.suite, case=passed.case, target=passed.target)
    assert main(["diff", str(stored), saved(tmp_path, now)]) == 1
    text = capsys.readouterr().out
    assert "The old run recorded no commits" in text and "The new run recorded no" not in text
    assert "the program changed, and whether the case changed is not recorded\n" in text
    assert text.endswith("(tosa_reference)\n      mismatch\n")


def test_replays_name_the_packages_that_ran_them(tmp_path, capsys):
    for name, revision in (("old", OLD), ("new", NEW)):
        saved(tmp_path / name, hashed())
        facts = {"options": {"replay": ["x"]}, "revisions": {"executorch": revision}}
        (tmp_path / name / "run.json").write_text(json.dumps(facts | {"finished": True}))
    main(["diff", str(tmp_path / "old"), str(tmp_path / "new")])
    assert "Replayed with executorch aaaaaaaaaaaa -> bbbbbbbbbbbb" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("revision", "status"), [(OLD, 0), (OLD | {"commit": NEW["commit"]}, 0), (NEW, 1)]
)
def test_a_merge_keeps_revisions_and_notices_another_commit(tmp_path, revision, status):
    first = saved_run(tmp_path / "1", hashed(), shard="1/2")
    second = saved_run(tmp_path / "2", hashed(case="other", revision=revision), shard="2/2")
    merged = tmp_path / "merged"
    assert main(["report", first, second, "--out", str(merged)]) == status
    commits = [own.revisions["executorch"].commit for own in RunReader().read(merged)]
    assert commits == [OLD["commit"], revision["commit"]]
    for page in ("report.html", "summary.md"):
        assert f"1.6.0 (commit {'a' * 12}, content {'a' * 16})" in (merged / page).read_text()


def programs(capsys, *words):
    status = main(["diff", *map(str, words)])
    printed = capsys.readouterr()
    return status, " ".join((printed.out + printed.err).split())


def test_programs_differ_in_operators_delegates_and_memory(capsys):
    status, text = programs(capsys, FILES / "xnnpack.pte", FILES / "cpu.pte", "--all")
    assert (status, "on the CPU went from 0 to 3" in text) == (1, True)
    assert "forward: aten::convolution.out none -> 2" in text
    assert "forward: XnnpackBackend Conv2d 2 -> none" in text
    assert "forward: calls of XnnpackBackend 1 -> none" in text
    assert "program 3,984 -> 2,576 (-35.3%)" in text


def test_growth_is_a_regression_only_past_a_limit(capsys):
    pair = FILES / "u55.pte", FILES / "u55_int8_io.pte"
    status, text = programs(capsys, *pair, "--markdown")
    assert (status, "| forward: input 0 | float32" in text) == (0, True)
    assert [programs(capsys, *pair, f"--max-growth={n}")[0] for n in (10, 1000)] == [1, 0]


def test_an_npus_operations_are_counted(capsys):
    assert (
        "EthosUBackend convolution none -> 2"
        in programs(capsys, FILES / "cpu.pte", FILES / "u55.pte")[1]
    )


def test_programs_that_differ_only_in_weights_are_not_called_the_same(tmp_path, capsys):
    data = (FILES / "cpu.pte").read_bytes()
    (tmp_path / "other.pte").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    text = programs(capsys, FILES / "cpu.pte", tmp_path / "other.pte")[1]
    assert "hold different programs" in text and "Weights" in text
    same = programs(capsys, FILES / "counter.pte", FILES / "counter.bpte")[1]
    assert "hold the same program" in same


def test_format_1_bundles_are_compared_without_torch():
    script = (
        "import sys; sys.modules['torch'] = sys.modules['executorch'] = None\n"
        "from harness.cli import main; sys.exit(main())"
    )
    bundles = FORMATS / "v1/cpu-bundle", FORMATS / "v1/u55-bundle/bundle.json"
    finished = run(sys.executable, "-c", script, "diff", *bundles)
    assert finished.returncode == 0, finished.stderr
    assert "Cause: the program changed" in finished.stdout and "EthosUBackend" in finished.stdout


def test_bad_input_names_its_fault(tmp_path, capsys):
    bundle = shutil.copytree(FORMATS / "v1/cpu-bundle", tmp_path / "bundle")
    (bundle / "program.pte").write_bytes(b"damaged")
    for other, said in [
        (FORMATS / "v1/run", "is neither"),
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "absent.pte", "There is no file"),
        (bundle, "program.pte"),
    ]:
        status, text = programs(capsys, FILES / "cpu.pte", other)
        assert (status, said in text) == (2, True), text
