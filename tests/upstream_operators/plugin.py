"""A pytest plugin that picks and seeds ExecuTorch's tests, and records how each one ends."""

import gc
import hashlib
import itertools
import json
import random
import time
from pathlib import Path

import pytest

from harness.core.settings import mixed_seed
from harness.plugin.outcomes import RESULTS
from harness.results.exceptions import verdict_of
from harness.results.recording import current_recorder
from tests.arm_operators import records

# Each lowering leaves a few megabytes behind.
TESTS_PER_PROCESS = 150
KEPT_FIELDS = ("id", "target", "verdict", "stage", "program_sha256", "evidence", "message")


def pytest_addoption(parser):
    parser.addoption("--proof-out", type=Path, required=True)
    parser.addoption("--proof-sample", type=int)
    parser.addoption("--proof-modules", type=int)
    parser.addoption("--proof-failures-of", type=Path)


def pytest_configure(config):
    # Lowering allocates millions of objects; with default settings, collecting them dominates.
    gc.disable()
    config.pluginmanager.register(Recorder(config.option))


def seed(name):
    """The tests draw weights and inputs without a seed of their own."""
    import torch

    random.seed(mixed_seed(0, name))
    torch.manual_seed(mixed_seed(0, name))


class Recorder:
    def __init__(self, options):
        self.options = options
        self.out = options.proof_out
        self.record = {}

    def pytest_collectstart(self, collector):
        seed(collector.name)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        chosen = sorted(items, key=lambda item: hashlib.sha256(item.nodeid.encode()).digest())
        chosen = chosen[: self.options.proof_sample]
        if self.options.proof_failures_of:
            ours = records.latest(self.options.proof_failures_of)
            failed = {test for test, record in ours.items() if records.is_failure(record)}
            chosen = [item for item in chosen if item.nodeid in failed]
        (self.out / "selected.txt").write_text("".join(f"{item.nodeid}\n" for item in chosen))
        earlier = records.latest(self.out)
        items[:] = [item for item in chosen if item.nodeid not in earlier][:TESTS_PER_PROCESS]
        gc.collect()
        gc.freeze()
        gc.set_threshold(200_000, 20, 10)
        gc.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        # It shows the process that waits for this one that the tests are progressing.
        Path.cwd().touch()
        seed(item.nodeid)
        self.record = {"id": item.nodeid, "outcome": "started", "error": "", "results": []}
        records.append(self.out, self.record)
        self.record |= {"outcome": "passed", "is_verdict": True}
        started = time.process_time()
        result = yield
        self.record["cpu_seconds"] = round(time.process_time() - started, 2)
        records.append(self.out, self.record)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self):
        """Stop a test when it makes one tester more than `--modules` allows."""
        recorder, count = current_recorder(), itertools.count()
        identify, most = recorder.identify, self.options.proof_modules

        def identify_or_stop(*names):
            if most is not None and next(count) >= most:
                self.record["is_cut"] = True
                pytest.skip(f"cut after {most} modules")
            return identify(*names)

        recorder.identify = identify_or_stop

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        for result in map(json.loads, getattr(report, RESULTS, ())):
            self.record["results"].append({name: result[name] for name in KEPT_FIELDS})
        if call.excinfo is not None and self.record["outcome"] != "failed":
            is_skip = report.skipped and not hasattr(report, "wasxfail")
            self.record["outcome"] = "skipped" if is_skip else "failed"
            self.record["error"] = call.excinfo.exconly()[:3000]
            self.record["expected_failure"] = getattr(report, "wasxfail", None)
            self.record["is_verdict"] = is_skip or verdict_of(call.excinfo.value) is not None
        return report
