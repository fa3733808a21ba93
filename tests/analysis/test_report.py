import re
from html import unescape

import numpy as np
from results import UPDATES, arm, report_of, study, sure

from ppo_anneal.outputs.files import write_csv
from ppo_anneal.report import advice, pages, sentences, tables

NOISE = np.array([[3], [-2], [1], [-3], [2], [-1], [4], [-2], [1], [-1]])
CLIP = {
    "settings": {"schedule.value_clip_final": 0.2},
    "columns": {
        "schedule/value_clip": np.geomspace(10, 0.2, UPDATES),
        "train/value_clip_fraction": 0.92,
    },
}


def text_of(page):
    return " ".join(unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", page, flags=re.S)).split())


def test_it_opens_with_what_to_do_how_sure_that_is_and_why():
    first, second = advice.answer(
        report_of(
            study(sure(), sure("good", 5, {"ppo.gamma": 0.5}), sure("configured", -18, **CLIP))
        )
    )
    assert first.startswith(
        "Don't tighten the value clip: return_auc 31.5 against 49.5, lower in all 60 seeds"
    )
    assert "held back 92% of the critic's predictions" in first
    assert second.startswith("s: Use good (ppo.gamma = 0.5) rather than constant")


def test_an_open_verdict_says_what_it_assumes_and_points_to_max_seeds():
    (answer,) = advice.answer(report_of(study(arm(), arm("configured", NOISE, **CLIP))))
    assert answer.startswith("There is no case yet to tighten the value clip")
    assert "`max_seeds:" in answer
    assert "none of 10 seeds may still strike in up to 26% of runs" in answer
    assert "ruled out" not in answer


def test_a_gain_without_controls_says_what_it_does_not_show():
    report = report_of(study(sure(), sure("configured", 3, **CLIP), margin=5))
    (answer,) = advice.answer(report)
    assert answer.startswith("Tighten the value clip")
    assert "The effect is small" in answer
    assert "does not show that a schedule is needed" in answer


def test_a_gain_that_a_constant_beats_recommends_the_constant():
    control = sure("configured@last", 30, {"ppo.value_clip": 0.2})
    report = report_of(study(sure(), sure("configured", 9, **CLIP), control, controls=True))
    assert advice.answer(report)[0].startswith("Use a constant ppo.value_clip = 0.2 rather than")
    assert "constant 0.2" in text_of(pages.html(report))  # it is drawn beside its schedule


def test_a_tie_in_every_seed_is_not_called_a_bound():
    result = study(sure(), sure("b", columns={"train/entropy": 0.5}), margin=None)
    assert "cannot tell them apart" in sentences.explain(result, (None, "b"))


def test_the_users_run_is_marked_a_duplicate_is_one_row_and_a_warning_comes_once():
    result = study(
        arm(), arm("clip", -9, **CLIP), arm("tight", -5, **CLIP), arm("configured", -9, **CLIP)
    )
    rows = tables.verdict_table(result, None)[1:]
    assert [row[0] for row in rows] == ["constant", "clip (your run)", "tight"]
    assert text_of(pages.html(report_of(result))).count("nearly always binds") == 1


def test_the_studys_base_is_shown_and_is_in_the_command():
    base = {"network.shared": True}
    page = text_of(
        pages.html(report_of(study(arm(settings=base), arm("b", 5, base | {"ppo.gamma": 0.5}))))
    )
    assert "The baseline sets network.shared = true" in page
    assert re.search(r"To train b: ppo-anneal train .*network.shared=true.*ppo.gamma=0.5", page)


def test_a_lone_arm_has_no_table_of_settings_that_differ():
    lone, pair = report_of(study(arm())), report_of(study(arm(), arm("b", 5)))
    for render in (pages.html, pages.markdown):
        assert "what it changes in" not in render(lone)
        assert "what it changes in" in render(pair)


def test_an_open_search_names_the_flag_that_adds_seeds():
    arms = arm(), arm("best_constant", NOISE), arm("best_schedule", -NOISE, **CLIP)
    searched = study(*arms, search={"ranges": {"value_clip": [0.1, 10]}})
    assert "--max-seeds" in pages.markdown(report_of(searched))
    assert "--max-seeds" not in pages.markdown(report_of(study(*arms)))


def test_the_page_is_self_contained_and_the_same_every_time():
    report = report_of(study(arm(), arm("configured", NOISE, **CLIP)))
    page = pages.html(report)
    assert page == pages.html(report)
    links = set(re.findall(r'(?:src|href)="([^"]*)', page)) - {"data:,"}
    assert links == {f"#{name}" for name in re.findall(r' id="([^"]*)', page)}
    assert "no difference" not in page.lower()
    assert re.findall("<figcaption>(.*?)<", page) == [
        "episode return",
        "value_clip, as applied",
        "share of values clipped",
    ]
    assert "nan" not in page


def test_users_text_stays_text(tmp_path):
    name = "=<script>$a|*b*$"
    report = report_of(study(arm(), arm(name, 5, {"env.kwargs": {"x": "<img src=x>```"}})))
    page, text = pages.html(report), pages.markdown(report)
    assert "<script>" not in page
    assert "<img src=x" not in page
    assert name in text_of(page)
    assert r"| =\<script\>\$a\|\*b\*\$ |" in text
    assert "\n````sh\n" in text
    write_csv(tmp_path / "scores.csv", report.score_rows())
    assert f"s,'{name},0," in (tmp_path / "scores.csv").read_text()


def test_a_run_with_no_study_and_one_seed_still_gets_a_page():
    assert "evaluation_return of 100" in pages.html(report_of(study(arm("configured", seeds=1))))
