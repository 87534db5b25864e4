"""The page of `analyze --html` in a real browser."""

import pytest
from chromium import Tab, open_tab
from harness import wait_until, warplight
from timelines import looped

HOSTILE = "</script><img onerror=\"document.title='run'\" src=x>'"
NAMES = "[...document.querySelectorAll('#kernels tbody tr:not([hidden]) td:first-child')].map(it => it.textContent)"
BACKGROUND = "getComputedStyle(document.body).backgroundColor"


class Listener(Tab):
    """Keeps the browser's events."""

    def __init__(self, browser):
        self.events = []
        super().__init__(browser)

    def receive(self):
        self.events.append(super().receive())
        return self.events[-1]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]


def step(program, _):
    with program.range(HOSTILE):
        program.cpu(9000)
    program.kernel(HOSTILE, 3000, blocks=1)
    program.kernel("beta", 900)
    for _ in range(3):
        program.kernel("alpha", 100)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    trace = looped(step).save(folder / "<img src=x>.json")
    warplight("analyze", "--html", folder / "page.html", trace)
    with open_tab([]) as first:
        tab = Listener(first.browser)
        for domain in ("Runtime", "Log", "Network", "Page"):
            tab.call(f"{domain}.enable")
        tab.call("Page.navigate", url=(folder / "page.html").as_uri())
        loaded = "document.readyState == 'complete' && !!document.querySelector('footer')"
        wait_until(lambda: tab.evaluate(loaded), seconds=120)
        yield tab


def test_a_hostile_name_stays_text(tab):
    assert tab.evaluate("document.title") == "<img src=x>.json · warplight"
    assert tab.evaluate("[document.images.length, document.scripts.length]") == [0, 2]
    for part in (".breakdown", "#findings", "#kernels", "#ranges"):
        assert HOSTILE in tab.evaluate(f"document.querySelector('{part}').innerText")


def test_tables_sort_and_filter(tab):
    def after_click(column):
        tab.evaluate(f"document.querySelectorAll('#kernels th button')[{column}].click()")
        return tab.evaluate(NAMES)

    assert tab.evaluate(NAMES) == [HOSTILE, "beta", "alpha"]
    assert after_click(3)[0] == "alpha"
    assert after_click(4) == [HOSTILE, "beta", "alpha"]
    assert after_click(4) == ["alpha", "beta", HOSTILE]
    tab.evaluate("document.querySelector('#kernels input').focus()")
    tab.call("Input.insertText", text="BET")
    assert tab.evaluate(NAMES) == ["beta"]
    tab.evaluate("document.execCommand('undo')")


def test_it_follows_the_systems_theme_until_told_otherwise(tab):
    def under(scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        tab.call("Emulation.setEmulatedMedia", features=features)
        return tab.evaluate(BACKGROUND)

    light, dark = under("light"), under("dark")
    tab.evaluate("document.getElementById('theme').click()")
    assert tab.evaluate(BACKGROUND) == light != dark


@pytest.mark.parametrize("width", [800, 1366])
def test_it_fits_a_laptop(tab, width):
    screen = {"width": width, "height": 768, "deviceScaleFactor": 1, "mobile": False}
    tab.call("Emulation.setDeviceMetricsOverride", **screen)
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_it_asks_for_nothing_and_logs_nothing(tab):
    tab.evaluate("0")
    (request,) = tab.heard("Network.requestWillBeSent")
    assert request["request"]["url"].endswith("/page.html")
    for kind in ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"):
        assert tab.heard(kind) == []
