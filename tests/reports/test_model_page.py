"""A model's page in Debian's Chromium."""

import pytest
from playwright.sync_api import expect

from harness import UsageError, Verdict
from harness.reports.model_page import write_model_page
from harness.results.results_file import read_results
from tests.reports.test_report_page import MARKUP, PHONE, overflows
from tests.sample_results import result
from tests.support import ROOT


def layer(module, steps=1, passed=True, noise=0.02):
    error = {"elements": 200, "differing": 50 if steps else 0, "max_steps": steps}
    fields = {"operator": "conv2d", "rule": "quantized", "error": error, "noise": noise}
    return {"module": module, "passed": passed, **fields}


LAYERS = [layer(f"encoder.blocks.{n}.attention.output.dense", n % 2) for n in range(20)]
LAYERS[13] = layer("layer3.1.conv2", 87, passed=False)
LAYERS[17] = layer("layer4.0.conv1", 9, passed=False, noise=0.31)
WHY = [
    {"operator": "quantized_decomposed.dequantize_per_tensor.default", "module": ""},
    {"operator": "aten.max_pool2d.default", "module": "stem.pool", "reasons": ["stride <= 3"]},
    {"operator": "aten.max_pool2d.default", "module": "head.pool", "reasons": ["stride <= 3"]},
    {"operator": "aten.cumsum.default", "module": ""},
]
NETWORK = result(
    "resnet",
    "mismatch",
    layers=LAYERS,
    first_departure="layer3.1.conv2",
    delegated={"aten.convolution.default": 20},
    left_on_cpu=[call["operator"] for call in WHY],
    why_on_cpu=WHY,
    accuracy={"float_model": 1.0, "quantized_graph": 0.875, "device": 0.25},
    memory={"constants": 3 * 2**20, "scratch": 1536},
    estimates={"cycles": 210_000},
    estimated_layer_cycles={f"conv{n}": 1000 * n for n in range(1, 21)},
)


@pytest.fixture
def show(visit, tmp_path):
    return lambda shown=NETWORK, **options: visit(write_model_page(shown, tmp_path), **options)


def lines(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def test_the_plot_marks_the_first_departure_without_any_script(show):
    page = show(java_script_enabled=False)
    assert page.inner_text("#verdict").endswith("The first layer to go wrong is layer3.1.conv2.")
    assert page.inner_text(".departure") == "First departure: layer3.1.conv2"
    assert "2 of 20 layers broke" in page.inner_text("#layer-summary")
    assert "highest in layer4.0.conv1, at 31%" in page.inner_text("#layer-summary")
    bars = [bar.bounding_box() for bar in page.locator("svg.error").first.locator("rect").all()]
    assert bars[13]["height"] > bars[17]["height"] > bars[1]["height"] > 5 > bars[0]["height"]
    assert 0 < page.locator(".marker").bounding_box()["x"] - bars[13]["x"] < bars[13]["width"]
    assert page.locator("svg.error").first.locator("circle").count() == 2


def test_a_tosa_graphs_layers_are_not_called_the_devices(show):
    page = show(NETWORK.model_copy(update={"link": "TOSA graph"}))
    assert "to go wrong in the TOSA graph is layer3.1.conv2" in page.inner_text("#verdict")
    assert "These are the layers of the TOSA graph" in page.inner_text("#layer-summary")
    page = show(NETWORK.model_copy(update={"errors": {"device vs quantized graph": []}}))
    assert "TOSA" not in page.inner_text("#layers")


def test_the_keyboard_and_a_screen_reader_get_the_plot_as_a_table(show):
    page = show(viewport=PHONE)
    expect(page.get_by_role("img", name="Bar charts by layer")).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    row = page.get_by_role("row").filter(has_text="first departure")
    expect(row).to_be_in_viewport()
    assert lines(page, "#layer-14") == [
        "14 layer3.1.conv2 first departure conv2d broke quantized 87 25% 2%"
    ]
    assert row.get_by_role("cell").count() == 5
    assert page.locator("#layer-table").get_by_role("columnheader").count() == 6
    assert page.get_by_role("region").count() == page.get_by_role("heading", level=2).count() == 7


def test_work_on_the_cpu_has_its_reason_or_says_that_none_was_given(show):
    page = show()
    assert "took 20 operator calls, in 1 delegate call. 4 calls stayed" in page.inner_text("main")
    pooling, cumsum, step = lines(page, "#on-cpu > div")
    assert pooling == "aten.max_pool2d.default \xd72 in stem.pool, head.pool stride <= 3"
    assert "No partitioner gave a reason" in cumsum
    assert "It converts values" in step


def test_accuracy_memory_and_estimates_are_shown(show):
    page = show()
    assert lines(page, "#accuracy tbody tr")[2] == "Device 0.25 -0.75"
    assert lines(page, "#memory td") == ["3 MiB", "3,145,728", "1.5 KiB", "1,536"]
    assert "Nothing here was measured" in page.inner_text("#estimates")
    assert lines(page, "#estimates tbody tr")[0] == "conv20 20,000 9.5%"


def test_it_fits_a_phone_and_is_legible_in_the_dark(show):
    page = show(viewport=PHONE, color_scheme="dark")
    for summary in page.locator("summary").all():
        summary.click()
    assert overflows(page, "td.count, th[scope=row], .departure, dd, svg text") == []
    ink, paper = page.evaluate(
        """['color', 'backgroundColor'].map(name =>
            +getComputedStyle(document.body)[name].match(/\\d+/)[0])"""
    )
    assert paper < 40 < 200 < ink


def test_sections_without_data_explain_themselves_or_are_left_out(show):
    page = show(result("net", "lowering_error"))
    assert lines(page, "h2") == ["What happened", "How it was tested"]
    assert "No device ran it" in page.inner_text("header")
    page = show(result("net", left_on_cpu=["aten.erf.default"]))
    assert "--layers" in page.inner_text("#outputs")
    assert "--dataset" in page.inner_text("#accuracy")
    assert "No reason was recorded" in page.inner_text("#on-cpu")


def test_only_a_clean_pass_is_green(tmp_path):
    results = [result("net", verdict) for verdict in Verdict] + [result(differs_from=["fvp"])]
    results += read_results(ROOT / "tests/formats/v1/results-in-full.jsonl")
    for shown in results:
        text = write_model_page(shown, tmp_path).read_text(encoding="utf-8")
        assert ('<header data-standing="passed">' in text) == shown.is_clean_pass


def test_figures_that_are_absent_or_not_finite_are_drawn(show):
    odd = [
        layer("a", None, passed=False, noise=float("inf")),
        layer("", 0, noise=float("nan")),
        layer("c") | {"error": {}, "noise": None},
        layer("d") | {"error": {"max_share_of_bound": 0.4}},
    ]
    page = show(result("net", "mismatch", layers=odd, estimated_layer_cycles={"a": 0}))
    assert lines(page, "#layer-1 .count") == ["not finite", "", "0%", "not finite"]
    assert lines(page, "#layer-4 .count") == ["", "0.4", "", "2%"]


def test_users_text_stays_text(show):
    text = MARKUP + "\u202e"
    hostile = result(
        text,
        "mismatch",
        text,
        message=text,
        layers=[layer(text, passed=False) | {"operator": text}],
        first_departure=text,
        why_on_cpu=[{"operator": text, "module": text, "reasons": [text]}],
        accuracy={text: 1},
        estimated_layer_cycles={text: 1},
    )
    page = show(hostile)
    for part in ("h1", "#verdict", ".departure", "#layer-1", "q", "#accuracy", "#estimates", "pre"):
        expect(page.locator(part)).to_contain_text(MARKUP + "\\u202e")
    assert page.locator("img, script").count() == 0


def test_only_an_earlier_page_is_replaced(tmp_path):
    page = write_model_page(NETWORK, tmp_path / "new")
    assert write_model_page(result(), tmp_path / "new") == page == tmp_path / "new/model-u85.html"
    page.write_text("mine")
    with pytest.raises(UsageError, match="is not a model's page"):
        write_model_page(NETWORK, page.parent)
    with pytest.raises(UsageError, match="Cannot write a model's page"):
        write_model_page(NETWORK, page)
    assert page.read_text() == "mine"
