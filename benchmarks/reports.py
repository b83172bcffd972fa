"""How long the reports of 50,000 results take to build and to open.

    ./run python benchmarks/reports.py RUN

The results of RUN, a --report folder, are repeated under new names. Each copy's messages and
figures are made its own, so that the reports cannot store them once.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from harness.reports import PAGE_FILE, REPORT_FILES
from harness.results.result import Result
from harness.results.results_file import RESULTS_FILE, read_results

RESULTS = 50_000
REPEATS = 3
_FAILSAFE = "import signal, sys; signal.alarm(600); from harness.cli import main; sys.exit(main())"
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def _copy(result: Result, number: int) -> Result:
    case = f"{result.case}_{number}"
    changes = {
        "case": case,
        "id": result.id.replace(result.case, case),
        "repeat": result.repeat and result.repeat.replace(result.case, case),
        "message": f"{result.message} ({number})",
        "errors": {
            comparison: [
                {k: v and v * (1 + number / RESULTS) for k, v in e.items()} for e in outputs
            ]
            for comparison, outputs in result.errors.items()
        },
        "error_map": result.error_map and result.error_map.model_copy(update={"label": case}),
    }
    return result.model_copy(update=changes)


def _grow(run: Path, folder: Path) -> None:
    results = itertools.islice(itertools.cycle(read_results(run)), RESULTS)
    with (folder / RESULTS_FILE).open("w", encoding="utf-8") as file:
        file.writelines(
            _copy(result, n).model_dump_json() + "\n" for n, result in enumerate(results)
        )


def _build(folder: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes of the whole command."""
    started = time.perf_counter()
    command = [sys.executable, "-c", _FAILSAFE, "report", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"etconform report ended with status {status}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _open(page_path: Path) -> list[tuple[float, float, float]]:
    """Seconds and the renderer's CPU seconds until it is painted; seconds for a first search."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(REPEATS):
            page = browser.new_page()
            devtools = page.context.new_cdp_session(page)
            devtools.send("Performance.enable")
            started = time.perf_counter()
            page.goto(page_path.as_uri())
            page.wait_for_selector(".result")
            page.evaluate(_PAINTED)
            opening = time.perf_counter() - started
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            cpu = next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")
            started = time.perf_counter()
            page.fill("[name=search]", "conv")
            page.evaluate(_PAINTED)
            times.append((opening, cpu, time.perf_counter() - started))
            page.close()
    return times


def main() -> None:
    """Measure the reports of the run that the command line names, and print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN", type=Path)
    run = parser.parse_args().run
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _grow(run, folder)
        builds = [_build(folder) for _ in range(REPEATS)]
        wall, cpu, memory = map(statistics.median, zip(*builds, strict=True))
        print(f"build: {wall:.1f} s, {cpu:.1f} CPU s, {memory:.0f} MB (median of {REPEATS})")
        opening, cpu, search = map(statistics.median, zip(*_open(folder / PAGE_FILE), strict=True))
        print(f"open: {opening:.2f} s, {cpu:.2f} CPU s; first search: {search:.2f} s")
        for file in (RESULTS_FILE, *REPORT_FILES):
            print(f"{file}: {(folder / file).stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
