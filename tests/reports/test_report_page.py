"""report.html in Debian's Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from harness.judging.error_map import Spread, map_errors
from harness.reports import write_reports
from tests.sample_results import result
from tests.servers import require

MARKUP = "</script><!--<script><img src=x onerror=\"document.title='ran'\"> {{ 7*7 }} $&"
ERROR = np.zeros((1, 2, 3, 4))
ERROR[0, 1, 0, :] = 5
BOARD = {"device": "board", "device_kind": "hardware", "device_identity": {"serial": "R58M"}}


def cell(case, verdict="pass", target="cpu"):
    facts = {"overload": case.partition("-")[0]}
    host = {"device": "host", "device_kind": "host"}
    return result(case, verdict, target, "dtype_matrix", facts=facts, **host)


RUN = [
    result("padded", "mismatch", error_map=map_errors(Spread("input set 0", ERROR, "steps"), 0)),
    result("padded", **BOARD),
    result("padded", target="u55", device="fvp", device_kind="simulated"),
    result("pool", "unsupported", operators=[]),
    result("pool", target="u55", operators=["max_pool2d"], device="fvp", device_kind="simulated"),
    result("known", "mismatch", expected=True, expectation="Vela loses the padding"),
    cell("add.Tensor-int8-int8"),
    cell("add.Tensor-int8-float32", "mismatch"),
    cell("full-pyint-bool"),
    cell("full-pyint-bool", "runtime_error", "xnnpack"),
]


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """A page may raise no error, and ask for nothing but itself."""
    problems, pages = [], []

    def open_report(results=RUN, address="", scripts=True, **arguments):
        write_reports(results, tmp_path, **arguments)
        url = (tmp_path / "report.html").as_uri()
        page = browser.new_page(java_script_enabled=scripts)
        pages.append(page)
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.goto(url + address)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert problems == []


def listed(page):
    return page.locator(".result .name b").all_inner_texts()


def grid(page):
    return [" ".join(row.split()) for row in page.locator("#grid tr").all_inner_texts()]


def test_the_matrix_keeps_a_board_apart_from_an_emulator(show):
    page = show(address="#suite=ops")
    assert grid(page) == [
        "Operator u55 simulated u85 emulated u85 hardware",
        "conv2d ✓ 1 ✗ 1 ✓ 1",
        "max_pool2d ✓ 1 · ·",
    ]
    page.get_by_label("conv2d on u85: 1 failed, 1 expected").click()
    assert listed(page) == ["padded", "known"]
    page.reload()
    assert listed(page) == ["padded", "known"]


def test_kinds_of_device_differ_in_more_than_colour(show):
    page = show()
    outlines = page.locator("#targets .kind").evaluate_all(
        """all => all.map(node => [node, getComputedStyle(node)]).map(([node, style]) =>
            [node.textContent, [style.borderStyle, style.borderRadius, style.fontWeight].join()])"""
    )
    assert set(dict(outlines)) == {"host", "emulated", "simulated", "hardware"}
    assert len(set(dict(outlines).values())) == 4
    for text in ("R58M", "executorch", "1.6.0"):
        assert text in page.inner_text("#toolchain")


def test_the_dtype_grid_opens_an_overload_and_changes_target(show):
    page = show()
    page.get_by_role("button", name="Dtypes").click()
    assert grid(page) == ["Overload bool int8", "add.Tensor ✗ 1", "full ✓ 1"]
    page.get_by_role("button", name="add.Tensor", exact=True).click()
    assert grid(page)[2:4] == ["with float32 ✗ 1", "with int8 ✓ 1"]
    assert listed(page) == ["add.Tensor-int8-float32", "add.Tensor-int8-int8"]
    page.locator("#grid-targets").get_by_text("xnnpack").click()
    assert grid(page) == ["Overload bool", "full ✗ 1"]


def test_filters_and_search_narrow_the_list(show):
    page = show()
    page.get_by_label("Search").fill("VELA padding")
    assert listed(page) == ["known"]
    page.get_by_label("Kind of device").select_option("hardware")
    assert "No result fits" in page.inner_text("#list")
    page.get_by_role("button", name="Clear").click()
    assert page.inner_text("#found") == "10 results"
    page.locator(".totals").get_by_text("failed").click()
    expect(page.locator("#found")).to_have_text("3 of 10 results")


def test_a_failure_shows_its_message_its_errors_and_its_command(show):
    page = show(address="#target=u85")
    expect(page.locator(".message")).to_have_text(RUN[0].message)
    assert page.inner_text(".command code") == RUN[0].repeat
    wrong = page.get_by_label("Errors in plane [0, 1]").locator(".wrong")
    assert wrong.evaluate_all("all => all.map(node => node.y.baseVal.value)") == [0] * 4
    assert page.locator(".wrong").count() == 4
    assert "up to 5 steps" in page.inner_text("figcaption")


def test_a_long_list_comes_in_pages(show):
    page = show([result(f"c{n}") for n in range(70)])
    assert len(listed(page)) == 50
    page.get_by_role("button", name="Show more").click()
    assert len(listed(page)) == 70
    expect(page.locator("#more")).to_be_hidden()


def test_users_text_stays_text(show):
    fields = {"message": MARKUP, "repeat": MARKUP, "device": MARKUP, "operators": [MARKUP]}
    failure = result(MARKUP, "mismatch", MARKUP, evidence="javascript:alert(1)", **fields)
    page = show([failure], statement={MARKUP: MARKUP}, waivers={failure.id: MARKUP}, notes=[MARKUP])
    for part in (".message", ".command", ".excuse", "#statement", "#waivers", "#grid", "#targets"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.locator(".body a").evaluate("link => link.protocol") == "file:"
    assert page.title() == "Certification report: 1 waived"


def test_an_empty_run_claims_nothing(show):
    page = show([])
    assert page.inner_text("h1") == "Nothing passed"
    assert "No program was executed" in page.inner_text("main")


def test_the_overview_needs_no_script(show):
    page = show(scripts=False)
    assert page.inner_text("h1") == "3 failed, 5 passed"
    assert "hardware" in page.inner_text("#targets")
    assert "download this file" in page.inner_text("#no-script")
