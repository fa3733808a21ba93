"""The pages in a real browser, on a laptop's screen and on a phone's."""

import re
import shutil

import pytest
import report_scenes
from playwright.sync_api import sync_playwright
from results import arm, report_of, study

from ppo_anneal.analysis.formatting import chance
from ppo_anneal.report import pages

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# It finds the words that lie on two lines, though a line has room for them, and boxes that scroll.
BROKEN = r"""() => {
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; node = walker.nextNode();) {
    for (const word of node.data.matchAll(/[−\w.%]+(?:(?<=\de)-\d+)?/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (word[0].length < 25 && range.getClientRects().length > 1) found.push(word[0]);
    }
  }
  const scrolls = box => box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth;
  const boxes = [...document.querySelectorAll("pre")].filter(scrolls);
  return [...found, ...boxes.map(box => box.textContent)];
}"""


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
    """Opens a page. It must work offline, break no word, and raise no error."""
    context, problems = browser.new_context(offline=True), []
    context.on("request", lambda asked: asked.url.startswith("file:") or problems.append(asked.url))
    context.on("weberror", lambda error: problems.append(error.error))

    def open_page(html, screen):
        (here / "index.html").write_text(html, encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size(screen)
        page.goto((here / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
        page.eval_on_selector_all(".numbers", "all => all.forEach(each => each.open = true)")
        assert page.evaluate(BROKEN) == []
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
    show(result.html, PHONE)
    page = show(result.html, LAPTOP)
    assert page.inner_text("h1") == "Ship the tuned schedule."
    for part in (".question", "h1", ".bound", ".picked", "figure", "pre.yaml", "pre.python"):
        assert is_on_screen(page, part), part
    assert "lr_final" in page.inner_text("pre.yaml")

    dots = page.locator(".picked > summary circle")
    scores = result.scores.query("arm == 'best_schedule'").evaluation_return
    assert dots.count() == len(scores)
    name = dots.last.get_attribute("data-name")
    dots.last.click()
    assert page.get_attribute(".picked polyline.chosen", "data-name") == name
    assert re.fullmatch(
        rf"{name} scored {scores.iloc[-1]:.0f}, which is .*\. The bold line is its return during"
        r" training\.",
        page.inner_text(".picked .clicked"),
    )

    chart = page.locator(".beside figure", has_text="return during training")
    assert chart.bounding_box()["width"] > 500
    chart.locator("svg[data-axes]").hover()
    step, value = re.search(
        r"near ([\d,]+).*your settings: ([\d.]+)", chart.locator(".readout").inner_text(), re.DOTALL
    ).groups()
    curve = result.telemetry.query("arm == 'constant'").groupby("step")["train/episode_return"]
    assert float(value) == pytest.approx(curve.mean()[int(step.replace(",", ""))], abs=0.2)


def test_an_open_study_explains_its_words_and_draws_what_the_trainer_logged(show):
    result = report_scenes.few_runs()
    page = show(result.html, LAPTOP)
    first = page.inner_text(".answer")
    assert first.startswith("An arm is one choice of settings, and a run is")
    assert first.index("fast is") < first.index("Ship fast, for now.")
    assert not re.search(r"tiebreak|ruled out|return_auc|@|margin|settled|\(95%\)", first)
    assert '"chance best" is' in first
    (best,) = result.recommendations.chance_best
    assert page.locator(".picked .number").all_inner_texts()[1:] == ["4", chance(best)]
    entropy = page.locator("section > .charts figure", has_text="entropy")
    assert entropy.locator("polyline[data-name]").count() == 2


def test_hovering_where_an_arm_has_no_data_shows_nothing_for_it(show):
    """Pretraining puts one arm's curve wholly to the right of the other's."""
    late = arm("late", 1, pretraining_steps=640)
    page = show(pages.html(report_of(study(arm(), late))), LAPTOP)
    chart = page.locator(".beside svg[data-axes]")
    box = chart.bounding_box()
    for share, names in ((0.25, ["constant"]), (0.55, []), (0.85, ["late"]), (0.05, [])):
        chart.hover(position={"x": share * box["width"], "y": box["height"] / 2})
        lines = page.locator(".readout div").all_inner_texts()
        assert [line.partition(":")[0] for line in lines] == names
        assert page.locator(".readout").count() == len(names)


def test_tasks_with_a_firm_verdict(show):
    result = report_scenes.tasks()
    page = show(result.html, LAPTOP)
    assert page.inner_text("h1") == "Ship decay."
    assert page.locator(".picked .number").first.inner_text() == "0%"
    assert is_on_screen(page, "table.tasks")
    lines = [line.split("\t") for line in page.locator("table.tasks tr").all_inner_texts()[1:]]
    assert [(cells[0], cells[-1]) for cells in lines] == [("noisy", "yes"), ("pendulum", "yes")]
    page.click("table.tasks >> text=pendulum")
    assert is_on_screen(page, "h2:has-text('on pendulum')")
    colours = page.eval_on_selector_all(
        "[data-arm=decay] .seeds, polyline[data-name=decay]",
        "all => all.map(each => getComputedStyle(each).color)",
    )
    assert len(colours) > 3
    assert len(set(colours)) == 1
    table = show(result.html, PHONE).locator("table.tasks").bounding_box()
    assert table["x"] + table["width"] <= PHONE["width"]


def test_diverged_seeds_and_long_names_on_a_phone(show):
    page = show(report_scenes.diverged_seeds_and_long_names().html, PHONE)
    assert is_on_screen(page, "h1")
    curve, ranking = (page.locator(part).bounding_box() for part in (".beside figure", ".ranking"))
    assert curve["y"] < ranking["y"]
    assert page.locator("[data-arm=risky] circle.diverged").count() == 3
    assert "hopeless cannot be ranked" in page.inner_text(".ranking")
    long_name = f"[data-arm={report_scenes.LONG_NAME}] b"
    page.locator(long_name).scroll_into_view_if_needed()
    assert is_on_screen(page, long_name)

    table = page.locator(".numbers .scroll").first
    table.scroll_into_view_if_needed()
    assert table.evaluate("each => (each.scrollLeft = 9999, each.scrollLeft)") > 0
    assert is_on_screen(page, f".numbers td:text-is('{report_scenes.LONG_NAME}')")
