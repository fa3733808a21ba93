"""The pages in a real browser, on a laptop's screen and on a phone's."""

import re
import shutil

import pytest
import report_scenes
from playwright.sync_api import sync_playwright

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    assert program, "these tests need chromium or google-chrome on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, here, in_process):
    """Opens a result's page. It must work offline, and raise no error."""
    context, problems = browser.new_context(offline=True), []
    context.on("request", lambda asked: asked.url.startswith("file:") or problems.append(asked.url))
    context.on("weberror", lambda error: problems.append(error.error))

    def open_page(result, screen):
        (here / "index.html").write_text(result.html, encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size(screen)
        page.goto((here / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
        assert not re.search(
            r"constant_better|schedule_better|too_few_seeds", page.inner_text("body")
        )
        return page

    yield open_page
    context.close()
    assert not problems


def is_on_screen(page, selector):
    box, screen = page.locator(selector).first.bounding_box(), page.viewport_size
    is_across = box["x"] >= 0 and box["x"] + box["width"] <= screen["width"]
    return is_across and 0 <= box["y"] <= screen["height"] - box["height"]


def test_a_search_that_wins(show):
    result = report_scenes.winning_search()
    page = show(result, LAPTOP)
    assert page.inner_text("h1") == "Ship best_schedule."
    for part in ("h1", ".bound", ".scale", ".ranked:last-of-type", "pre.yaml", "pre.python"):
        assert is_on_screen(page, part), part
    assert "lr_final" in page.inner_text("pre.yaml")

    dots = page.locator(".picked > summary circle")
    assert dots.count() == (result.scores.arm == "best_schedule").sum()
    name = dots.last.get_attribute("data-name")
    dots.last.click()
    assert page.get_attribute(".picked polyline.chosen", "data-name") == name

    chart = page.locator("section > .charts figure", has_text="episode return").first
    chart.locator("svg[data-axes]").hover()
    step, value = re.search(
        r"near ([\d,]+).*your settings: ([\d.]+)", chart.locator(".readout").inner_text(), re.DOTALL
    ).groups()
    curve = result.telemetry.query("arm == 'constant'").groupby("step")["train/episode_return"]
    assert float(value) == pytest.approx(curve.mean()[int(step.replace(",", ""))], abs=0.2)


def test_tasks_with_a_firm_verdict(show):
    result = report_scenes.tasks()
    page = show(result, LAPTOP)
    assert page.inner_text("h1") == "Ship decay."
    assert is_on_screen(page, "table.tasks")
    lines = [line.split("\t") for line in page.locator("table.tasks tr").all_inner_texts()[1:]]
    assert [(cells[0], cells[-1]) for cells in lines] == [("noisy", "yes"), ("large", "yes")]
    page.click("table.tasks >> text=large")
    assert is_on_screen(page, "h2:has-text('on large')")
    colours = page.eval_on_selector_all(
        "[data-arm=decay] .seeds, polyline[data-name=decay]",
        "all => all.map(each => getComputedStyle(each).color)",
    )
    assert len(colours) > 3
    assert len(set(colours)) == 1
    assert is_on_screen(show(result, PHONE), "table.tasks")


def test_diverged_seeds_and_long_names_on_a_phone(show):
    page = show(report_scenes.diverged_seeds_and_long_names(), PHONE)
    assert is_on_screen(page, "h1")
    assert page.locator("[data-arm=risky] circle.diverged").count() == 3
    assert "Not ranked: hopeless, because every seed diverged." in page.inner_text(".ranking")
    long_name = f"[data-arm={report_scenes.LONG_NAME}] b"
    page.locator(long_name).scroll_into_view_if_needed()
    assert is_on_screen(page, long_name)

    page.click(".numbers > summary")
    table = page.locator(".numbers .scroll").first
    table.scroll_into_view_if_needed()
    assert table.evaluate("each => (each.scrollLeft = 9999, each.scrollLeft)") > 0
    assert is_on_screen(page, f".numbers td:text-is('{report_scenes.LONG_NAME}')")
