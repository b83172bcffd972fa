"""report.html in Debian's Chromium."""

from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect

from harness.cli import main
from harness.judging.error_map import Spread, map_errors
from harness.reports import write_reports
from harness.reports.run_file import read_run
from harness.reports.run_folder import RunFolder
from tests.sample_results import result
from tests.support import ROOT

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
MANY = [result(f"c{n:02}", "mismatch", operators=[f"op{n:02}"]) for n in range(70)]
PHONE = {"width": 390, "height": 800}


@pytest.fixture
def show(visit, tmp_path):
    def open_report(results=RUN, address="", scripts=True, viewport=None, **arguments):
        write_reports(results, tmp_path, **arguments)
        path = tmp_path / "report.html"
        return visit(path, address, java_script_enabled=scripts, viewport=viewport)

    return open_report


def overflows(page, selector):
    """The texts that reach past either side of the window."""
    return page.locator(f"html, {selector}").evaluate_all(
        """all => all.filter(node => {
            const {left, right} = node.getBoundingClientRect();
            return left < 0 || Math.max(right, node.scrollWidth) > innerWidth;
        }).map(node => node.textContent.slice(0, 40))"""
    )


def opened(page):
    return page.locator(".result[open] .name b").all_inner_texts()


def facts(page):
    page.wait_for_selector(".body")
    return dict(
        zip(*(page.locator(f".body {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True)
    )


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText")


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


def test_users_text_stays_text(show, tmp_path):
    (tmp_path / "javascript:alert(1)/outputs").mkdir(parents=True)
    fields = {"message": MARKUP, "repeat": MARKUP, "device": MARKUP, "operators": [MARKUP]}
    failure = result(MARKUP, "mismatch", MARKUP, evidence="javascript:alert(1)", **fields)
    page = show([failure], statement={MARKUP: MARKUP}, waivers={failure.id: MARKUP}, notes=[MARKUP])
    for part in (".message", ".command", ".excuse", "#statement", "#waivers", "#grid", "#targets"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.locator(".body a").first.evaluate("link => link.protocol") == "file:"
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


def test_evidence_links_name_what_is_really_there(show, tmp_path):
    for name in ("2/log.txt", "2/bundle.json", "2/program.pte", "2/outputs/0/0.bin", "1/log.txt"):
        path = tmp_path / "failures/a #1" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    first = result("a", "infra_error", evidence="failures/a #1/1")
    failure = result("a", "mismatch", evidence="failures/a #1/2", earlier_attempts=[first])
    elsewhere = result("b", "crash", evidence=f"../{tmp_path.name}/failures/a #1/2")
    page = show([failure, elsewhere])
    page.wait_for_selector(".body")
    links = page.locator(".body a:not([href^='#'])").evaluate_all(
        "all => all.map(link => [link.text, link.href])"
    )
    folder = (tmp_path / "failures/a #1").as_uri()
    assert links == [
        ["log", f"{folder}/1/log.txt"],
        ["log", f"{folder}/2/log.txt"],
        ["bundle", f"{folder}/2/bundle.json"],
        ["program", f"{folder}/2/program.pte"],
        ["outputs", f"{folder}/2/outputs"],
    ]
    page.get_by_label("Search").fill("crash")
    assert "was not beside this report" in facts(page)["evidence"]


def test_each_result_has_its_own_address(show):
    page = show([*MANY, result("c03", "mismatch", **BOARD)])
    page.locator("summary", has_text="c03").filter(has_text="emulated").click()
    page.reload()
    assert opened(page) == ["c03"]
    assert facts(page)["device"] == "emulator"
    page.get_by_role("button", name="Show more").click()
    page.locator("summary", has_text="c65").click()
    link = page.locator(".result", has_text="c65").get_by_text("Link to this result")
    assert link.evaluate("link => link.href") == page.url
    page.reload()
    assert opened(page) == ["c65"]
    expect(page.locator(".result[open] summary")).to_be_in_viewport()
    page.goto(page.url + "&word=pass")
    expect(page.locator("#unlisted")).to_contain_text("does not fit the filters")
    page.goto(page.url.replace("c65", "gone"))
    expect(page.locator("#unlisted")).to_contain_text("no result named")
    assert opened(page) == []


def test_back_returns_to_the_view_before(show):
    page = show()
    views = [listed(page)]
    for step in (
        lambda: page.locator("#targets").get_by_text("u85").first.click(),
        lambda: page.get_by_label("Outcome").select_option("expected"),
        lambda: page.get_by_label("Search").press_sequentially("nothing"),
        lambda: page.get_by_role("button", name="Clear").click(),
        lambda: page.get_by_role("button", name="max_pool2d", exact=True).click(),
    ):
        step()
        views.append(listed(page))
        assert views[-1] != views[-2]
    for view in reversed(views[:-1]):
        page.go_back()
        expect(page.locator(".result .name b")).to_have_text(view)
    assert page.get_by_label("Outcome").input_value() == ""


def test_a_case_that_fails_to_lower_counts_under_its_operators(show):
    early = {"operators": [], "stage": "eager"}
    page = show([result("good"), result("bad", "lowering_error"), result("x", "crash", **early)])
    assert grid(page)[1:] == ["(not exported) ✗ 1", "conv2d ✗ 1"]
    assert "ended before they were known" in page.inner_text("#grid-note")


def test_each_kind_of_device_has_a_line_whose_counts_lead_to_its_results(show):
    page = show()
    lines = page.locator("#targets tbody tr", has_text="u85")
    assert [" ".join(line.split()) for line in lines.all_inner_texts()] == [
        "u85 emulated emulator 1 1",
        "u85 hardware board 1",
        "u85 nothing ran 1",
    ]
    for link in page.locator("#targets .count a").all():
        link.click()
        assert len(listed(page)) == int(link.inner_text())


def test_the_header_says_when_the_run_was_and_what_limited_it(visit, tmp_path):
    options = {"tests": ["suites"], "-k": "u85 and not add", "-m": None, "--tier": "smoke"}
    before = datetime.now(UTC)
    folder = RunFolder(tmp_path / "new", options | {"--target": ["u55", "u85"]})
    folder.begin()
    folder.append(RUN)
    folder.close(finished=True)
    run = read_run(folder.path)
    assert before.replace(microsecond=0) <= run.started <= run.ended <= datetime.now(UTC)
    assert main(["report", str(folder.path), "--out", str(tmp_path / "merged")]) == 0
    for name in ("new", "merged"):
        header = visit(tmp_path / name / "report.html").inner_text("header")
        assert f"from {run.started:%Y-%m-%d %H:%M} to" in header
        assert "Tier: smoke. Targets: u55, u85. Limited by -k 'u85 and not add'." in header
        assert "Limited by -k" in (tmp_path / name / "summary.md").read_text()
    main(["report", str(ROOT / "tests/formats/v1/run"), "--out", str(tmp_path / "old")])
    assert "recorded no date" in visit(tmp_path / "old/report.html").inner_text("header")


def test_a_table_is_one_tab_stop_and_the_focus_is_never_lost(show):
    page = show([*MANY, result("c00", target="u55", operators=["op01"])])
    press = page.keyboard.press
    press("Tab")
    press("Enter")
    assert focused(page) == "71 results"
    for table in ("#targets", "#grid"):
        assert page.locator(f"{table} :is(a, button):not([tabindex='-1'])").count() == 1
    press("Shift+Tab")
    for key in ("ArrowDown", "ArrowRight", "End", "ArrowDown", "Enter"):
        press(key)
    assert (focused(page), listed(page)) == ("op02 on u85: 1 failed", ["c02"])
    press("Enter")
    assert (focused(page), len(listed(page))) == ("op02 on u85: 1 failed", 50)
    press("Enter")
    press("Tab")
    press("Enter")
    assert focused(page) == "71 results"
    press("Tab")
    assert "c00" in focused(page)
    page.locator("#more").press("Enter")
    assert "c50" in focused(page)


def test_the_focus_stays_on_the_dtype_grids_target(show):
    page = show(address="#view=dtypes")
    page.locator("#grid-targets").get_by_text("xnnpack").press("Enter")
    assert focused(page).startswith("xnnpack")


def test_a_new_list_is_shown_from_its_top(show):
    page = show(MANY)
    for step in (
        lambda: page.get_by_label("Outcome").select_option("failed"),
        lambda: page.get_by_label("Search").fill("mismatch"),
        page.go_back,
    ):
        page.evaluate("scrollTo(0, 1500); document.getElementById('grid').scrollTo(0, 500)")
        expect(page.locator("#found")).not_to_be_in_viewport()
        step()
        expect(page.locator(".result summary").first).to_be_in_viewport()
        assert page.locator("#grid").evaluate("grid => grid.scrollTop") == 0


def test_each_figure_says_which_input_sets_it_covers(show):
    errors = {"device vs TOSA graph": [{"max_steps": 225}], "graph vs model": [{"noise": 0.008}]}
    page = show([RUN[0].model_copy(update={"errors": errors})])
    assert facts(page)["error"].splitlines() == [
        "device vs TOSA graph: up to 225 steps, over all input sets",
        "graph vs model: noise of 0.80%, over the input sets in the calibrated range",
    ]
    caption = page.inner_text("figcaption")
    assert "input set 0. Stronger is worse, up to 5 steps in this input set" in caption


def test_search_finds_whatever_a_result_shows(show):
    shown = {"settings": {"npu": "ethos-u85-128"}, "left_on_cpu": ["aten.erf.default"], **BOARD}
    page = show([result("a"), result("b", "mismatch", first_departure="layer3.conv", **shown)])
    for text in ("hardware", "ethos-u85-128", "r58m", "aten.erf", "failed", "layer3.conv"):
        page.get_by_label("Search").fill(text)
        assert listed(page) == ["b"], text
    page.get_by_label("Search").fill("emulated")
    assert listed(page) == ["a"]


def test_an_address_that_fits_nothing_explains_itself(show):
    page = show([result()], "#standing=failed")
    assert page.locator("[name=standing] :checked").inner_text() == "failed (none)"
    assert "No result fits “failed”" in page.inner_text("#list")
    page.get_by_role("button", name="Clear").click()
    assert page.locator("[name=standing] option").all_inner_texts() == ["Any outcome", "passed"]
    page = show([result()], "#lane=u65+hardware&view=dtypes")
    assert "No result fits “u65 hardware”" in page.inner_text("#list")
    assert grid(page)[1:] == ["conv2d ✓ 1"]


def test_a_phone_shows_every_count(show):
    settings = {"npu": "ethos-u85-128", "system_config": "Ethos_U85_SYS_DRAM_Mid"}
    page = show(
        [*RUN, result("x", "not_run", "xnnpack_dynamic", settings=settings)], viewport=PHONE
    )
    assert overflows(page, "#targets a, .totals a, #filters > *, .result, .body dd") == []


def test_the_newer_verdicts_and_a_networks_facts_are_shown(show):
    costs = {"memory": {"fast_scratch": 3_200_000}, "estimates": {"cycles": 51_000}}
    unfit = result("big", "does_not_fit", first_departure="layer3.1.conv2", **costs)
    page = show([unfit, result("deep", "inconclusive")])
    assert page.inner_text("#failures") == "Failures: 1 does_not_fit, 1 inconclusive."
    shown = facts(page)
    assert shown["first departure"] == "layer3.1.conv2"
    assert shown["memory, in bytes"] == "fast scratch 3,200,000"
    assert shown["compiler's estimates"] == "cycles 51,000 (not measured)"
    page.get_by_role("link", name="1 inconclusive").click()
    expect(page.locator(".meaning")).to_contain_text("neither right nor wrong")
