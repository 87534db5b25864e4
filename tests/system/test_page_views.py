"""The page's first screen, timeline, flame graph and tables, in Chromium and Firefox and at two widths."""

import json

import pytest
from chromium import open_tab
from firefox import open_window
from harness import TRACES, warplight
from timelines import looped

HOSTILE = "</script><!--<img onerror=\"document.title='run'\" src=x>\u2028'"
LONG = f"void long_kernel<{'Padding, ' * 200}Needle>(int)"
# Firefox runs a test's scripts where the page's own constants cannot be seen.
EXPOSE = """void document.body.append(Object.assign(document.createElement("script"), {
    nonce: "warplight", text: "window.viewers = viewers",
}))"""
# The labels of one kind that overlap a neighbour, or lie outside the screen.
CLASHES = """[".axis span", ".lane .pin", ".steps small", ".stack span"].flatMap((kind) => {
    const boxes = [...document.querySelectorAll(kind)].map((it) => it.getBoundingClientRect()).filter((it) => it.width);
    const meet = (a, b) => a != b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter((a) => a.left < 0 || a.right > innerWidth || boxes.some((b) => meet(a, b))).map(() => kind);
})"""


def step(program, _):
    with program.range(HOSTILE):
        program.cpu(9000)
    program.kernel(HOSTILE, 3000, blocks=1)
    program.kernel(LONG, 900)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    inputs = {"hostile": looped(step).save(folder / "it's.json")}
    if TRACES:
        inputs["real"] = TRACES / "resnet-0-workers.json.gz"
    for name, trace in inputs.items():
        warplight("analyze", "--html", folder / f"{name}.html", trace)
    return folder


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with open_tab([]) if request.param == "chromium" else open_window() as browser:
        yield browser


@pytest.fixture(params=[1366, 390])
def show(request, browser, pages):
    def show(name):
        browser.open((pages / f"{name}.html").as_uri(), request.param, 768)
        browser.evaluate(EXPOSE)
        return browser

    return show


def text(page, selector):
    return page.evaluate(f"document.querySelector({json.dumps(selector)}).textContent")


def click(page, selector):
    page.evaluate(f"document.querySelector({json.dumps(selector)}).click()")


def type_in(page, section, words):
    box = f"document.querySelector('{section} input')"
    page.evaluate(f"({box}.value = {json.dumps(words)}, {box}.dispatchEvent(new Event('input')))")


def point(page, kind, event, **more):
    """Sends an event to the longest slice in the timeline's last lane of that kind."""
    page.evaluate(f"""(() => {{
        const viewer = viewers[0], lane = viewer.view.lanes.findLastIndex((it) => it.kind == "{kind}");
        const slice = viewer.view.lanes[lane].slices.reduce((a, b) => (b[1] > a[1] ? b : a));
        const box = viewer.box({{lane, slice}}), canvas = viewer.canvas.getBoundingClientRect();
        const place = {{clientX: canvas.left + box.left + box.width / 2, clientY: canvas.top + box.top + 8}};
        const Kind = "{event}" == "wheel" ? WheelEvent : PointerEvent;
        viewer.canvas.dispatchEvent(new Kind("{event}", {{...place, ...{json.dumps(more)}}}));
    }})()""")


def stretch(page):
    return page.evaluate("[viewers[0].from, viewers[0].length]")


@pytest.mark.real_traces
def test_the_first_screen_has_the_verdict_the_line_and_the_advice(browser, pages):
    browser.open((pages / "real.html").as_uri(), 1366, 768)
    assert "resnet50_profiler_api.py:42" in text(browser, "#first") and "Try" in text(
        browser, "#first"
    )
    assert "steady steps" in text(browser, ".stretch")
    assert (
        browser.evaluate("document.querySelector('.stretch').getBoundingClientRect().bottom") < 768
    )


@pytest.mark.parametrize("name", [pytest.param("real", marks=pytest.mark.real_traces), "hostile"])
def test_nothing_overlaps_or_leaves_the_screen(show, name, tmp_path):
    page = show(name)
    (tmp_path / "page.png").write_bytes(page.screenshot())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(CLASHES) == []


def test_a_finding_opens_its_moment_where_a_kernel_leads_to_its_launch(show):
    page = show("hostile")
    click(page, "#first a[href='#moment-1']")
    assert text(page, "#moments [aria-pressed=true]") == "Finding 1"
    assert (
        abs(page.evaluate("document.getElementById('moments').getBoundingClientRect().top")) < 300
    )
    click(page, "#moment-0")
    point(page, "stream", "pointermove")
    assert "<img onerror" in text(page, "#moments .tip") and "3.00 ms" in text(
        page, "#moments .tip"
    )
    point(page, "stream", "click")
    assert "after its launch" in text(page, "#moments .chosen")
    assert page.evaluate("[document.title, document.images.length]") == ["it's.json · warplight", 0]
    assert "'it'\\''s.json'" in text(page, "#finding-1") or '"it\'s.json"' in text(
        page, "#finding-1"
    )


def test_the_timeline_zooms_and_pans(show):
    page = show("hostile")
    _, whole = stretch(page)
    point(page, "stream", "wheel", ctrlKey=True, deltaY=-50)
    start, length = stretch(page)
    assert start > 0 and length < whole * 0.7
    point(page, "stream", "pointerdown", clientX=100)
    point(page, "stream", "pointermove", clientX=150, buttons=1)
    assert stretch(page)[0] < start
    click(page, "#moments [data-zoom='1e12']")
    assert stretch(page) == [0, whole]


@pytest.mark.real_traces
def test_the_flame_graph_is_searched_by_each_weight(show):
    page = show("real")
    for button in ("#flame-0", "#flame-1", "#flame-2"):
        click(page, button)
        type_in(page, "#flame", "RESNET50_profiler")
        assert text(page, "#flame .matches").startswith("Matches: ")
    type_in(page, "#flame", "no such frame")
    assert text(page, "#flame .matches") == "No match."


def test_a_whole_name_is_there_to_read_and_to_filter_by(show):
    page = show("hostile")
    assert text(page, "#kernels .count") == "2 rows"
    type_in(page, "#kernels", "needle")
    assert text(page, "#kernels .count") == "1 of 2 rows"
    assert text(page, "#kernels tr:not([hidden]) details span") == LONG
    type_in(page, "#kernels", "absent")
    assert text(page, "#kernels .count").startswith("No match")


def test_the_dark_theme_prints_light(pages):
    with open_tab([]) as tab:
        tab.open((pages / "hostile.html").as_uri(), 794, 1123)
        click(tab, "#theme")
        assert tab.evaluate("document.documentElement.style.colorScheme") == "dark"
        tab.call("Emulation.setEmulatedMedia", media="print")
        style = "getComputedStyle(document.querySelector('#utilisation'))"
        assert tab.evaluate(f"[{style}.backgroundColor, {style}.breakInside]") == [
            "rgb(255, 255, 255)",
            "avoid",
        ]
