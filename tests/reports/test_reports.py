import json
import re
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import JUnitXml

from harness import UsageError
from harness.cli import main
from harness.reports import REPORT_FILES, write_reports
from harness.reports.terminal import Summary
from harness.results.results_file import read_results
from tests.sample_results import result, saved
from tests.support import ROOT, run

KNOWN = {"expected": True, "expectation": "Vela loses the padding"}
RUN = [
    result("good", seed=7, earlier_attempts=[result("good", "infra_error")]),
    result("wrong", "mismatch"),
    result("known", "mismatch", **KNOWN),
    result("mended", expectation="Vela loses the padding"),
    result("rig", "infra_error"),
    result("absent", "not_run"),
    result("declined", "unsupported"),
    result("split", differs_from=["fvp"]),
    result("split", differs_from=["emulator"], device="fvp", device_kind="simulated"),
]


def junit_cases(folder):
    (suite,) = JUnitXml.fromfile(str(folder / "junit.xml"))
    return {re.sub(r"test_ops\[|-u85\]", "", case.name): case for case in suite}


def outcomes(folder):
    cases = junit_cases(folder).items()
    return {
        name: "".join(type(outcome).__name__ for outcome in case.result) for name, case in cases
    }


def test_junit_fails_what_pytest_fails(tmp_path):
    write_reports(RUN, tmp_path)
    assert outcomes(tmp_path) == {
        "good": "",
        "wrong": "Failure",
        "known": "Skipped",
        "mended": "Failure",
        "rig": "Error",
        "absent": "Skipped",
        "declined": "Skipped",
        "split on emulator": "Failure",
        "split on fvp": "Failure",
    }
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    totals = {"tests": "9", "failures": "4", "errors": "1"}
    assert totals.items() <= root.attrib.items()
    assert (totals | {"skipped": "3"}).items() <= root[0].attrib.items()
    good = root.find(".//testcase[@name='test_ops[good-u85]']/properties")
    properties = {element.get("name"): element.get("value") for element in good}
    wanted = {"verdict": "pass", "device": "emulator", "seed": "7", "attempts": "2"}
    assert wanted.items() <= properties.items()
    assert RUN[1].repeat in junit_cases(tmp_path)["wrong"].result[0].text


def test_in_a_certification_only_waivers_excuse(tmp_path):
    waivers = {RUN[1].id: "Erratum 12"}
    write_reports(RUN[:4], tmp_path, statement={"Product": "NPU 2"}, waivers=waivers)
    assert outcomes(tmp_path) == {"good": "", "wrong": "Skipped", "known": "Failure", "mended": ""}
    for name in REPORT_FILES:
        assert "Erratum 12" in (tmp_path / name).read_text()
    assert "| Product | NPU 2 |" in (tmp_path / "summary.md").read_text()


_LOGGED = st.lists(
    st.sampled_from(["\0", "\x1b[31m", "]]>", "\uffff", "\udc80", "\r", "|", "<", "&", "\n"])
    | st.text(max_size=3),
    max_size=6,
).map("".join)


@settings(max_examples=30)
@given(_LOGGED)
def test_no_logged_byte_breaks_a_report(tmp_path_factory, logged):
    folder = tmp_path_factory.mktemp("report")
    name = logged.encode(errors="ignore").decode()
    fields = {"device": f"d{name}", "device_identity": {name: name}, "expectation": name}
    failure = result(name, "mismatch", name, name, message=f"a{logged}z", **fields)
    write_reports([failure], folder, notes=[logged])
    assert "z\n" in ElementTree.parse(folder / "junit.xml").find(".//failure").text
    lines = (folder / "summary.md").read_text().partition("### Failures\n\n")[2].split("\n")
    assert [re.sub(r"\\.", "", line).count("|") for line in lines[:4]] == [6, 6, 6, 0]


def test_a_huge_run_gives_a_small_summary(tmp_path):
    failures = [result(f"c{n}", "crash", message="x" * 20_000) for n in range(100)]
    write_reports(failures, tmp_path)
    summary = (tmp_path / "summary.md").read_text()
    assert len(summary) < 10_000
    assert summary.startswith("## Conformance report: 100 failed\n")
    assert "70 further results" in summary
    assert "No program was executed" in summary


def test_the_summary_shows_the_cause_and_makes_no_markup(tmp_path):
    fields = {"message": "Exception: a pass failed", "cause": "<img src=x> [a](b) @all"}
    write_reports([result("a", "lowering_error", **fields)], tmp_path)
    assert r"| \<img src=x\> \[a\](b) \@all |" in (tmp_path / "summary.md").read_text()


def test_shards_merge_into_the_reports_of_the_whole(tmp_path):
    shards = [saved(tmp_path / f"shard {n}", *RUN[n::2]) for n in (1, 0)]
    assert main(["report", *shards, shards[0], "--out", str(tmp_path / "merged")]) == 0
    assert main(["report", saved(tmp_path / "whole", *RUN)]) == 0
    assert len(list(read_results(tmp_path / "merged"))) == len(RUN)
    for name in ("junit.xml", "summary.md"):
        assert (tmp_path / "merged" / name).read_text() == (tmp_path / "whole" / name).read_text()


def test_merging_brings_the_evidence_and_nothing_else(tmp_path):
    for name in "ab":
        (tmp_path / name / "failures/x/1").mkdir(parents=True)
        (tmp_path / name / "failures/x/1/log.txt").write_text(name)
    runs = [saved(tmp_path / name, result(name, "crash", evidence="failures/x/1")) for name in "ab"]
    runs.append(saved(tmp_path / "c", result("c", "crash", evidence="../a/failures/x/1")))
    out = tmp_path / "out"
    assert main(["report", *runs, "--out", str(out)]) == 0
    logs = [r.evidence and (out / r.evidence / "log.txt").read_text() for r in read_results(out)]
    assert logs == ["a", "b", None]


def test_runs_on_different_devices_merge(tmp_path):
    declined = result("declined", "unsupported")
    runs = [saved(tmp_path / name, declined, result(device=name)) for name in ("fvp", "emulator")]
    assert main(["report", *runs, "--out", str(tmp_path / "out")]) == 0
    assert [stored.device for stored in read_results(tmp_path / "out")] == [None, "fvp", "emulator"]


def test_an_earlier_report_survives_a_merge_and_a_refusal(tmp_path, capsys):
    out = saved(tmp_path / "out", result("earlier"))
    first, second = (saved(tmp_path / name, result()) for name in "ab")
    assert main(["report", first, second, "--out", out]) == 2
    assert f"Both {first} and {second}" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["results.jsonl"]
    assert main(["report", first, "--out", out]) == 0
    assert "earlier/1" in capsys.readouterr().out
    assert [stored.case for stored in read_results(tmp_path / "out/earlier/1")] == ["earlier"]


LINE = result().model_dump_json().encode()


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (re.sub(rb'"format":\d', b'"format":9,"novel":1', LINE) + b"\n", "has format 9"),
        (LINE[:50], "is cut off"),
        (LINE[:50] + b"\n" + LINE, "is damaged"),
        (b"\xff\xfe\x00\n", "is not UTF-8"),
        (b"[" * 5000 + b"\n", "levels of nesting"),
        (LINE.replace(b'"pass"', b'"fine"'), "verdict"),
        (LINE.replace(b'"emulator"', b"null"), "a pass needs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("command", ["report", "diff", "expect"])
def test_a_bad_line_is_refused_by_name(tmp_path, capsys, command, second, cause):
    (tmp_path / "results.jsonl").write_bytes(LINE + b"\n" + second)
    assert main([command, *[str(tmp_path)] * (2 if command == "diff" else 1)]) == 2
    error = capsys.readouterr().err
    assert f"{tmp_path}/results.jsonl, line 2" in error
    assert cause in error
    assert [path.name for path in tmp_path.iterdir()] == ["results.jsonl"]


def test_a_file_that_went_through_windows_is_read(tmp_path):
    (tmp_path / "results.jsonl").write_bytes(b"\xef\xbb\xbf" + LINE + b"\r\n\r\n" + LINE)
    assert list(read_results(tmp_path)) == [result(), result()]


@given(st.integers(1, len(LINE) - 1))
def test_a_torn_end_is_skipped_only_on_request(tmp_path_factory, length):
    folder = tmp_path_factory.mktemp("torn")
    (folder / "results.jsonl").write_bytes(LINE + b"\n" + LINE[:length])
    assert list(read_results(folder, skip_torn_end=True)) == [result()]
    with pytest.raises(UsageError, match="line 2 is cut off"):
        list(read_results(folder))


def test_results_of_format_1_lose_nothing_and_make_reports(tmp_path):
    sample = ROOT / "tests/formats/v1/results-in-full.jsonl"
    for line, stored in zip(sample.read_text().splitlines(), read_results(sample), strict=True):
        assert json.loads(line).items() <= stored.model_dump(mode="json").items()
    assert main(["report", str(sample), "--out", str(tmp_path)]) == 0
    assert "1 expected, 1 passed" in (tmp_path / "summary.md").read_text()


def test_reporting_imports_no_torch_and_survives_an_ascii_terminal(tmp_path):
    old = saved(tmp_path / "old", result())
    new = saved(tmp_path / "new", result(verdict="crash", message="Überlauf"))
    commands = [["--help"], ["report", new], ["diff", old, new]]
    code = (
        "import sys; from harness.cli import main\n"
        f"print([main(words) for words in {commands!r}], 'torch' in sys.modules)"
    )
    printed = run(sys.executable, "-c", code, PYTHONIOENCODING="ascii").stdout
    assert "\\xdcberlauf\n" in printed and printed.endswith("\n[0, 0, 1] False\n")


def test_help_imports_nothing_heavy():
    code = "import sys; from harness.cli import main; main(['--help']); print(*sys.modules)"
    loaded = run(sys.executable, "-c", code).stdout.splitlines()[-1].split()
    assert "harness.cli.diff" in loaded
    assert not {"numpy", "pydantic", "pytest", "hypothesis"} & set(loaded)


def test_the_newer_verdicts_fail_in_every_report(tmp_path, capsys):
    results = [result("deep", "inconclusive"), result("big", "does_not_fit")]
    results.append(result("wrong", "mismatch", first_departure="layer3.1.conv2"))
    write_reports(results, tmp_path)
    assert outcomes(tmp_path) == {"deep": "Error", "big": "Failure", "wrong": "Failure"}
    assert "First departure: layer3.1.conv2" in junit_cases(tmp_path)["wrong"].result[0].text
    summary = (tmp_path / "summary.md").read_text()
    for text in ("3 failed", "| inconclusive |", "| does_not_fit |", "mismatch at layer3.1.conv2"):
        assert text in summary
    assert "1 does_not_fit, 1 inconclusive, 1 mismatch" in terminal_lines(results)[1]
    old = saved(tmp_path / "old", *(result(case) for case in ("deep", "big", "wrong")))
    assert main(["diff", old, saved(tmp_path / "new", *results)]) == 1
    printed = capsys.readouterr().out
    for text in ("New failures (3)", "pass -> inconclusive", "pass -> does_not_fit"):
        assert text in printed


def terminal_lines(results):
    summary = Summary()
    for added in results:
        summary.add(added)
    return [" ".join(line.split()) for line in summary.lines(100)]


def test_no_summary_adds_a_boards_results_to_an_emulators(tmp_path):
    results = [result("a"), result("a", "mismatch", device="board", device_kind="hardware")]
    results += [result("b", "unsupported", target) for target in ("u85", "u55")]
    results.append(result("a", target="u55"))
    assert terminal_lines(results)[1:] == [
        "u55 emulator (emulated) 1 pass, 1 unsupported",
        "u85 emulator (emulated) 1 pass",
        "u85 board (hardware) 1 mismatch",
        "u85 nothing 1 unsupported",
    ]
    write_reports(results, tmp_path)
    assert (tmp_path / "summary.md").read_text().splitlines()[4:8] == [
        "| u55 | emulator (emulated) |  | 1 | 1 |",
        "| u85 | emulator (emulated) |  | 1 |  |",
        "| u85 | board (hardware) | 1 |  |  |",
        "| u85 | nothing |  |  | 1 |",
    ]
