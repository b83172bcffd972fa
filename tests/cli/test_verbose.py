"""`-v` shows what the rig is doing, for every command."""

import contextlib
import logging
import os
import sys
from importlib.metadata import entry_points

import pytest

from harness.cli import main
from harness.core.verbose import show_log
from tests.replaying_project import BUNDLE
from tests.support import ROOT, run

COMMANDS = sorted({point.name for point in entry_points(group="etconform.commands")} - {"run"})


@pytest.mark.parametrize("words", [["-v", "replay"], ["replay", "--verbose"]])
def test_the_option_goes_before_or_after_the_command(words, capsys, tmp_path):
    assert main([*words, str(BUNDLE), "--report", str(tmp_path)]) == 0
    printed = capsys.readouterr()
    for line in ("Running ", f"Writing {tmp_path / 'report.html'}"):
        assert printed.err.count(line) == 1
        assert line not in printed.out
    assert main(["replay", str(BUNDLE)]) == 0
    assert "Running " not in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_lists_it(name, capsys):
    # `bisect` returns its status, since git gives each one a meaning.
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
    assert "-v, --verbose" in capsys.readouterr().out


def test_run_passes_it_to_pytest(monkeypatch):
    given = []
    monkeypatch.setattr("harness.plugin.installed_suites.run_pytest", given.append)
    main(["-v", "run", "-k", "add"])
    assert given == [["-v", "-k", "add"]]


def test_it_is_no_command_by_itself(capsys):
    assert main(["-v"]) == 2
    assert "usage: etconform" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_a_warning_is_printed_once_with_or_without_it(flags):
    code = (
        "import logging, sys; from harness.cli import main; from harness.judging import judge\n"
        "logging.basicConfig()\n"
        "logger = logging.getLogger(judge.__name__)\n"
        "def noisy(*given, judge=judge.judge):\n"
        "    logger.info('a step'); logger.warning('a worry'); return judge(*given)\n"
        "judge.judge = noisy\n"
        "sys.exit(main())"
    )
    words = ["judge", BUNDLE, BUNDLE / "expected", *flags]
    finished = run(sys.executable, "-c", code, *words, cwd=ROOT)
    assert finished.returncode == 0, finished.stderr
    assert finished.stderr.count("a worry") == 1
    assert finished.stderr.count("a step") == len(flags)


def test_a_forked_child_does_not_log_into_its_result():
    logger = logging.getLogger("harness.lowering.anything")
    with show_log(logging.NullHandler(), propagate=True):
        assert logger.isEnabledFor(logging.INFO)
        if (child := os.fork()) == 0:
            os._exit(logger.parent.level)
    assert os.waitpid(child, 0)[1] == 0
