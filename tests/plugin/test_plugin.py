"""Whole pytest runs. Starting one is slow, so each serves several tests."""

import json
import shlex
import shutil
import textwrap
from types import SimpleNamespace

import pytest

from harness.cli import main
from tests.support import BIN, ROOT, run

SUITE = """
    import os, torch
    from harness import Case
    from harness import Input
    from harness import suite

    class Aborts(torch.nn.Module):
        def forward(self, x):
            os.abort()

    def case(name, length, module=torch.nn.Tanh, **options):
        return Case(name, module, [Input((length,))], **options)

    test_mine = suite([
        case("aborts", 8, Aborts),
        case("fine", 8, tier="smoke"),
        case("rare", 8, tier="full"),
        case("dead_rig", 101),
        case("loose_rig", 102),
        case("wrong", 104),
        case("known", 104),
        case("fixed", 8),
    ])
"""
EXPECTATIONS = """
    format = 2
    [[expect]]
    suite = "mine"
    case = ["known", "fixed"]
    target = "*"
    verdict = "mismatch"
    stage = "compare"
    message = "departs"
    error = { link = "device", output = 0, relative_error = 3, share_wrong = 1 }
    toolchain = { executorch = ">=1" }
    reason = "A known defect"
"""
UNITTEST = """
    import os, unittest, torch
    from parameterized import parameterized
    from harness import Tester
    from harness import check

    def lowered(length):
        inputs = (torch.linspace(-1, 1, length),)
        return Tester(torch.nn.Tanh(), inputs, "vendor").export().to_edge().to_executorch()

    class TestOps(unittest.TestCase):
        @parameterized.expand([("small", 4), ("large", 9)])
        def test_sizes(self, _, length):
            lowered(length).run_method_and_compare_outputs()

        @unittest.expectedFailure
        def test_known(self):
            lowered(104).run_method_and_compare_outputs()

        def test_subtests(self):
            for length in (5, 6):
                with self.subTest(length):
                    lowered(length).run_method_and_compare_outputs()

        def test_only_lowers(self):
            self.assertTrue(lowered(4).program)

        def test_unsupported(self):
            shapes = ({0: torch.export.Dim.AUTO},)
            Tester(torch.nn.Tanh(), (torch.ones(4),), "u85", dynamic_shapes=shapes).export()
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def project(folder, files):
    """With a vendor's package installed in it, which registers the target `vendor`."""
    entry = "[etconform.targets]\nvendor = unreliable_target:target\n"
    metadata = "Metadata-Version: 2.1\nName: vendor\nVersion: 1\n"
    write(folder / "site/vendor-1.dist-info", {"entry_points.txt": entry, "METADATA": metadata})
    shutil.copy(ROOT / "tests/doubles/unreliable_target.py", folder / "site")
    write(folder, files)
    return folder


def run_pytest(folder, *options):
    finished = run(BIN / "pytest", *options, cwd=folder, PYTHONPATH=folder / "site")
    path = folder / "out/results.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    results = {line["case"]: line for line in lines}
    assert len(results) == len(lines)
    text = finished.stdout + finished.stderr
    return SimpleNamespace(folder=folder, status=finished.returncode, text=text, results=results)


@pytest.fixture(scope="module", params=[(), ("-n", "1")], ids=["plain", "xdist"])
def whole(request, tmp_path_factory):
    files = {"test_mine.py": SUITE, "expectations/e.toml": EXPECTATIONS, "test_ops.py": UNITTEST}
    folder = project(tmp_path_factory.mktemp("project"), files)
    return run_pytest(
        folder, "--target", "vendor", "--seed", "7", "--report", "out", *request.param
    )


def test_a_whole_run(whole):
    verdicts = {case: result["verdict"] for case, result in whole.results.items()}
    assert verdicts == {
        "aborts": "crash",
        "fine": "pass",
        "dead_rig": "infra_error",
        "loose_rig": "pass",
        "wrong": "mismatch",
        "known": "mismatch",
        "fixed": "pass",
        "TestOps::test_sizes_0_small": "pass",
        "TestOps::test_sizes_1_large": "pass",
        "TestOps::test_known": "mismatch",
        "TestOps::test_subtests": "pass",
        "TestOps::test_subtests#2": "pass",
        "TestOps::test_only_lowers": "not_run",
        "TestOps::test_unsupported": "unsupported",
    }, whole.text
    assert whole.status == 1
    assert "4 failed, 5 passed, 2 skipped, 2 xfailed" in whole.text
    check_results_file(whole)
    check_retries(whole)
    check_expectations(whole)
    check_terminal(whole)
    check_evidence(whole)


def check_results_file(whole):
    fine = whole.results["fine"]
    assert fine["id"] == "test_mine.py::test_mine[fine-vendor]"
    assert (fine["format"], fine["suite"], fine["seed"], fine["device"]) == (
        2,
        "mine",
        7,
        "unreliable",
    )
    assert len(fine["program_sha256"]) == 64
    assert fine["errors"]["device vs float model"][0]["elements"] == 24
    assert fine["timings"].keys() >= {"export", "run", "compare"}
    assert whole.results["aborts"]["device"] is None


def check_retries(whole):
    retried = {case: len(result["earlier_attempts"]) for case, result in whole.results.items()}
    assert {case: n for case, n in retried.items() if n} == {"dead_rig": 2, "loose_rig": 1}
    assert (whole.folder / "attempts-104").read_text() == "xxx"
    (attempt,) = whole.results["loose_rig"]["earlier_attempts"]
    assert attempt["verdict"] == "infra_error"
    assert "the rig's log" in (whole.folder / "out" / attempt["evidence"] / "log.txt").read_text()


def check_expectations(whole):
    assert [case for case, result in whole.results.items() if result["expected"]] == ["known"]
    assert "FAILED test_mine.py::test_mine[fixed-vendor]" in whole.text
    assert "An expectation says otherwise" in whole.text


def check_terminal(whole):
    assert "executorch 1." in whole.text
    assert "device unreliable (vendor): " in whole.text
    assert "First broken link: device" in whole.text
    assert "Repeat with: pytest 'test_mine.py::test_mine[wrong-vendor]' --seed=7" in whole.text
    assert "2 pass, 1 crash, 1 expected, 1 infra_error, 1 mismatch, 1 unexpected pass" in whole.text
    for noise in ("Traceback", "Fatal Python error", "Warning", "harness/"):
        assert noise not in whole.text


def check_evidence(whole):
    folder = whole.folder / "out" / whole.results["wrong"]["evidence"]
    assert main(["judge", str(folder), str(folder / "outputs")]) == 1
    assert main(["judge", str(folder), str(folder / "expected")]) == 0
    assert whole.results["fine"]["evidence"] is None


def test_a_killed_worker_loses_no_result(tmp_path):
    suite = SUITE.replace('case("aborts", 8, Aborts)', 'case("killer", 103, tier="smoke")')
    options = ["--target=vendor", "--tier=smoke", "--report=out", "-n1", "-p", "no:rerunfailures"]
    finished = run_pytest(project(tmp_path, {"test_mine.py": suite}), *options)
    verdicts = {case: result["verdict"] for case, result in finished.results.items()}
    assert verdicts == {"killer": "infra_error", "fine": "pass"}, finished.text


@pytest.mark.long
def test_the_printed_command_repeats_a_case_and_the_seed_decides_the_program(tmp_path):
    """From the checkout, and into a folder that exists, which pytest takes for the tests' own."""

    def result_of(*arguments):
        finished = run(BIN / "pytest", *arguments, "--report", tmp_path, cwd=ROOT)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        assert "Network summary" not in finished.stdout + finished.stderr
        return json.loads((tmp_path / "results.jsonl").read_text())

    first = result_of("-k", "1x6x4x4", "--target", "u85", "--seed", "3", "-s")
    words = shlex.split(first["repeat"])
    arguments = words[words.index("pytest") + 1 :]
    assert result_of(*arguments)["program_sha256"] == first["program_sha256"]
    assert result_of(*arguments, "--seed=4")["program_sha256"] != first["program_sha256"]
    assert json.loads((tmp_path / "earlier/1/results.jsonl").read_text()) == first


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--target", "u86"], "Did you mean 'u85'?"),
        (["--target", "u85", "--device", "fvp"], "FVP_Corstone_SSE-320 is not on PATH"),
        (["--target", "cpu", "--device", "emulator"], "Choose from: board, host"),
        (["--device", "bord"], "There is no device 'bord'"),
        (["--lab", "absent.toml"], "absent.toml: No such file"),
        (["--deadline", "soon"], "positive number of seconds"),
        (["--report", "test_mine.py/out"], "Cannot write a report"),
        (["--seed", "1", "faulty"], "e.toml is not valid TOML"),
    ],
)
def test_bad_input_stops_the_run_before_any_case(tmp_path, options, remedy):
    write(tmp_path, {"test_mine.py": SUITE, "faulty/expectations/e.toml": "["})
    finished = run(BIN / "pytest", *options, cwd=tmp_path, PATH="/usr/bin:/bin")
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert remedy in finished.stderr
    assert "Traceback" not in finished.stderr
    assert "collected" not in finished.stdout


def test_an_expectation_that_covers_no_test_is_an_error_on_a_full_collection(tmp_path):
    stale = EXPECTATIONS.replace('"fixed"', '"renamed"')
    project(tmp_path, {"test_mine.py": SUITE, "expectations/e.toml": stale})
    finished = run_pytest(tmp_path, "--tier=full", "-k", "fine and cpu")
    assert finished.status != 0
    assert "No test has the case 'renamed' in mine" in finished.text
    assert "'known'" not in finished.text


def test_an_unrelated_project_keeps_its_options_and_gets_no_torch(tmp_path):
    conftest = "def pytest_addoption(parser):\n    parser.addoption('--device')\n"
    test = """
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.getoption("device") == "cuda"
            assert not {"torch", "numpy", "pydantic"} & sys.modules.keys()
    """
    write(tmp_path, {"conftest.py": conftest, "test_other.py": test})
    finished = run(BIN / "pytest", "--device", "cuda", cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "tier: standard" not in finished.stdout
    assert "= etconform =" not in finished.stdout
