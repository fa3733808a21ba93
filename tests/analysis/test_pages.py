import base64
import re
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
from results import UPDATES, arm

from ppo_anneal.analysis import figures, pages, wording
from ppo_anneal.analysis.studies import analyse
from ppo_anneal.pipeline.runs.outputs import write_csv

NOISE = np.array([[3], [-2], [1], [-3], [2], [-1], [4], [-2], [1], [-1]])
CLIP = {
    "settings": {"schedule.value_clip_final": 0.2},
    "columns": {"schedule/value_clip": np.geomspace(10, 0.2, UPDATES)},
}


def report_of(*arms):
    return analyse({"s": arms}, "return_auc", 0.05)


def images(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]


def test_the_answer_starts_with_the_users_run_and_bounds_what_it_cannot_settle():
    first, second = wording.answer(
        report_of(arm(), arm("good", 5), arm("configured", NOISE, **CLIP))
    )
    assert first.startswith("Your configured run (value_clip 10→0.2) is inconclusive")
    assert re.search(
        r"below −[\d.]+ or above \+[\d.]+ are ruled out, and (about|over) [\d,]+ seeds", first
    )
    assert "better for s/good" in second


def test_the_page_is_self_contained_and_the_same_every_time():
    report = report_of(arm(), arm("configured", NOISE, **CLIP))
    page = pages.html(report)
    assert page == pages.html(report)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "no difference" not in page.lower()
    forest, curves, schedules = images(page)
    assert "inconclusive" in forest
    assert "episode return" in curves
    assert "value_clip, as applied" in schedules
    assert "share of values clipped" in schedules


def test_users_text_stays_text(tmp_path):
    name = "=<script>$a|*b*$"
    report = report_of(arm(), arm(name, 5, {"env.kwargs": {"x": "<img src=x>"}}))
    page, text = pages.html(report), pages.markdown(report)
    assert "<script>" not in page
    assert "<img src=x" not in page
    assert name in ElementTree.fromstring(images(page)[0]).itertext()
    assert r"| =\<script\>\$a\|\*b\*\$ |" in text
    write_csv(tmp_path / "scores.csv", report.score_rows())
    assert f"s,'{name},0," in (tmp_path / "scores.csv").read_text()


def test_a_run_with_no_study_and_one_seed_still_gets_a_page():
    assert "evaluation return of 100" in pages.html(report_of(arm("configured", seeds=1)))


def test_long_names_do_not_run_into_the_next_panel():
    names = [f"a_rather_long_name_for_the_clip_at_0.{i}" for i in range(4)]
    (study,) = report_of(arm(), *(arm(name, 1) for name in names)).studies

    def draw(own):
        figure = figures.learning_curves(own)
        titles = [axes._left_title for axes in figure.axes]
        boxes = [title.get_window_extent() for title in titles]
        assert not any(left.overlaps(right) for left, right in pairwise(boxes))
        assert len({title.get_text() for title in titles}) == 4
        return figure

    assert figures.render(draw, study)
