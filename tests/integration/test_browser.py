"""The page, and a notebook's outputs, in headless Chromium."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pages import HOSTILE, HOSTILE_FILE, MARKUP
from selenium import webdriver
from selenium.webdriver.common.by import By

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,900"
)
CLEAR = "rgba(0, 0, 0, 0)"
MODEL = """
import numpy as np
import tenfold

def normalised(e):
    return e / e.sum(axis=-1, keepdims=True)

@tenfold.compile
def softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    e = np.exp(shifted)
    return normalised(e)
"""


@pytest.fixture(scope="module")
def browser():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    assert all(programs), "these tests need chromium and chromedriver on the PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def show(html):
        (file := tmp_path / "page.html").write_text(html, encoding="utf-8")
        browser.get(file.as_uri())

    yield show
    assert browser.get_log("browser") == []  # no script has failed, and nothing was missing


def dumped(*words):
    command = [Path(sys.executable).with_name("tenfold"), "dump", *words, "--html"]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.decode()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (file := tmp_path_factory.mktemp("browser") / "model.py").write_text(MODEL)
    return file


@pytest.fixture(scope="module")
def page(model):
    return dumped(f"{model}:softmax", "f32[40,800]")


@pytest.fixture(scope="module")
def output(model):
    softmax = runpy.run_path(str(model))["softmax"]
    return softmax.lower(np.ones((40, 800), np.float32), target="cuda")._repr_html_()


def notebook(*outputs, style=""):
    cell = "<div id='other'><details open><summary>a</summary><pre><span>b</span></pre></details>"
    head = f"<!DOCTYPE html><meta charset='utf-8'><body style='{style}'>"
    return f"{head}{cell}<p><small>c</small></p></div>{''.join(outputs)}"


def pane(within, stage, side):
    section = f".//details[summary/b='{stage}']"
    return within.find_element(By.XPATH, f"{section}//pre[@class='tenfold-{side}']")


def line(pane, text):
    return pane.find_element(By.XPATH, f"./span[contains(., '{text}')]")


def point_at(browser, element):
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    webdriver.ActionChains(browser, duration=0).move_to_element(element).perform()


def highlighted(browser, within):
    script = """return [...arguments[0].querySelectorAll('pre > span')]
        .filter(line => getComputedStyle(line).backgroundColor != arguments[1])
        .map(line => line.textContent.trim())"""
    return browser.execute_script(script, within, CLEAR)


def is_beside(left, right):
    a, b = left.rect, right.rect
    return a["y"] == b["y"] and a["x"] + a["width"] <= b["x"] and min(a["width"], b["width"]) > 200


def test_the_source_is_beside_every_stage_and_nothing_is_fetched(browser, show, page):
    show(page)
    assert browser.title == "softmax(x: f32[40,800]) for cpu"
    for stage in ("tensor", "fused", "loops", "target", "llvm", "asm"):
        source = pane(browser, stage, "source")
        assert is_beside(source, pane(browser, stage, "stage"))
        assert "def softmax(x):" in source.text and "def normalised(e):" in source.text
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert not re.search(r"(src|href)=\"(?!data:)|@import|url\(", page)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("stage", ["tensor", "fused", "loops", "target"])
def test_pointing_links_source_and_ir_both_ways(browser, show, page, stage):
    show(page)
    source, ir = pane(browser, stage, "source"), pane(browser, stage, "stage")
    assert highlighted(browser, ir) == []
    point_at(browser, line(source, "np.exp"))
    lines = "\n".join(highlighted(browser, ir))
    assert ".exp " in lines and not re.search(r"\.(divf|divide|subf|subtract) ", lines)
    point_at(browser, line(ir, ".divide" if stage in ("tensor", "fused") else ".divf"))
    (python,) = highlighted(browser, source)
    assert python.endswith("return e / e.sum(axis=-1, keepdims=True)")
    point_at(browser, browser.find_element(By.CLASS_NAME, "tenfold-title"))
    assert highlighted(browser, source) == highlighted(browser, ir) == []


def test_a_click_keeps_the_highlight_and_scrolls_to_it(browser, show, page):
    show(page)
    source, ir = pane(browser, "target", "source"), pane(browser, "target", "stage")
    line(source, "return e /").click()
    point_at(browser, browser.find_element(By.CLASS_NAME, "tenfold-title"))
    first = ir.find_element(By.CLASS_NAME, "tenfold-pinned")
    assert highlighted(browser, ir) and ir.get_property("scrollTop") > 0
    assert ir.rect["y"] < first.rect["y"] < ir.rect["y"] + ir.rect["height"]


def test_users_text_stays_text(browser, show, tmp_path):
    (file := tmp_path / HOSTILE_FILE).write_text(HOSTILE, encoding="utf-8")
    show(dumped(f"{file}:größe", "f64[6]"))
    source = pane(browser, "tensor", "source")
    point_at(browser, line(source, "if x[0]"))
    assert "onerror" in "".join(highlighted(browser, pane(browser, "tensor", "stage")))
    assert browser.execute_script("return window.hacked") is None
    assert browser.find_elements(By.CSS_SELECTOR, "img, #x") == []
    assert browser.title.startswith(MARKUP) and HOSTILE_FILE in source.text
    assert source.text.count(MARKUP) == 2 and "<script>window.hacked = 1</script>" in source.text


def test_outputs_leave_each_other_and_the_notebook_alone(browser, show, output):
    styles = """return [document.body, ...document.querySelectorAll('#other *')].map(element => {
        const style = getComputedStyle(element);
        return [...style].filter(name => !/height|block-size|origin|width|inline-size/.test(name))
            .map(name => style.getPropertyValue(name)); })"""
    show(notebook())
    before = browser.execute_script(styles)
    show(notebook(output, output))
    assert browser.execute_script(styles) == before
    first, second = browser.find_elements(By.CLASS_NAME, "tenfold-page")
    for pointed, other in [(first, second), (second, first)]:
        point_at(browser, line(pane(pointed, "tensor", "source"), "np.exp"))
        assert len(highlighted(browser, pointed)) == 2 and highlighted(browser, other) == []
    second.find_element(By.XPATH, ".//summary[b='ptx']").click()
    assert pane(second, "ptx", "stage").is_displayed()
    assert not pane(first, "ptx", "stage").is_displayed()


def test_an_untrusted_output_is_still_readable(browser, show, output):
    show(notebook(re.sub(r"(?s)<(script|style)>.*?</\1>", "", output)))
    browser.find_element(By.XPATH, "//summary[b='fused']").click()
    source, ir = pane(browser, "fused", "source"), pane(browser, "fused", "stage")
    assert is_beside(source, ir) and len(ir.text.splitlines()) > 20
    assert line(ir, "tenfold.exp").text.split()[0] == line(source, "np.exp").text.split()[0]


# The least contrast ratio of the text in each colour, as WCAG defines it, on the given background.
CONTRAST = """
const canvas = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
const luminance = colour => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(c => (c / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
};
const spans = [...document.querySelectorAll('.tenfold-page pre span')];
const colours = [...new Set(spans.map(span => getComputedStyle(span).color))];
const ratios = colours.map(colour => luminance(colour) / luminance(arguments[0]));
return Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio)));
"""


@pytest.mark.parametrize(
    ("scheme", "text", "paper"), [("dark", "#eee", "#121212"), ("light", "#212121", "#fff")]
)
def test_it_is_legible_in_both_themes(browser, show, page, output, scheme, text, paper):
    show(notebook(output, style=f"color: {text}; background: {paper}"))
    assert browser.execute_script(CONTRAST, paper) > 4.5
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    show(page)
    assert browser.execute_script(CONTRAST, paper) > 4.5
