"""What the report says, on made-up results."""

import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from results import UPDATES, arm, report_of, study, sure
from ruamel.yaml import YAML
from scipy import stats

from ppo_anneal.analysis.formatting import number, rounded_up
from ppo_anneal.analysis.results import Run
from ppo_anneal.analysis.table import Table
from ppo_anneal.config.dotted import merge
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.outcome.contest import Circumstances
from ppo_anneal.outcome.existing_runs import Options
from ppo_anneal.outcome.judge import judge_table
from ppo_anneal.outputs.files import write_csv
from ppo_anneal.report import pages, paste, terminal
from ppo_anneal.report.report import Report

NOISE = np.array([[3], [-2], [1], [-3], [2], [-1], [4], [-2], [1], [-1]])
SPREAD = NOISE.ravel()
CLIP = {
    "settings": {"schedule.value_clip_final": 0.2},
    "columns": {
        "schedule/value_clip": np.geomspace(10, 0.2, UPDATES),
        "train/value_clip_fraction": 0.92,
    },
}
GAMMA = {"ppo.gamma": 0.5}
FINAL = {"metric": "evaluation_return", "tiebreak": "return_auc"}


def text_of(page):
    page = re.sub(r'<span class="word">(.*?)</span>', r"\1", page)
    bare = re.sub(r"<style>.*</style>|<script>.*</script>|<[^>]+>", " ", page, flags=re.S)
    return " ".join(unescape(bare).split())


def said(*studies):
    return terminal.answer(report_of(*studies))


def everywhere(report):
    """The terminal's text, the page's and that of the rendered Markdown."""
    rendered = MarkdownIt("commonmark").enable("table").render(pages.markdown(report))
    return terminal.answer(report), text_of(pages.html(report)), text_of(rendered)


def test_every_form_opens_with_the_pick_its_bound_the_ranking_and_what_to_paste():
    result = study(sure(), sure("good", 5, GAMMA), sure("close", 4.9 + NOISE / 9), margin=1)
    bound = number(rounded_up(result.regret_bound))
    opening = f"Ship good. None of the 3 arms that were tried is better by more than {bound}."
    for text in everywhere(report_of(result)):
        first = " ".join(text.split())
        assert first.index(
            "good is better than constant: it scores 54.5 against 49.5"
        ) < first.rindex("Ship")
        assert opening in first[:700]
        assert re.search("good.* 54.5 .*close.* 54.4 .*constant.* 49.5 .*gamma: 0.5", first)
        assert re.search("ppo-anneal train --defaults .*-S ppo.gamma=0.5", first)


@given(st.floats(1e-9, 1e8))
def test_a_bound_is_never_rounded_down(bound):
    shown = float(number(rounded_up(bound)).replace(",", "").replace("−", "-"))
    assert bound * (1 - 1e-11) <= shown <= bound * 1.01


def test_the_users_own_question_gets_a_plain_answer():
    result = study(sure(), sure("good", 5, GAMMA), sure("configured", -18, **CLIP))
    assert said(result).startswith(
        "Don't tighten the value clip. Your settings (value_clip 10→0.2) are worse than constant:"
        " they score 31.5 against 49.5, lower in all 60 seeds"
    )
    assert "\nShip good." in said(result)
    assert "held back 92% of the critic's predictions" in text_of(pages.html(report_of(result)))


@pytest.mark.parametrize(
    ("shift", "advice", "speed"),
    [(-18, "Don't tighten", "learn more slowly"), (18, "It helps to tighten", "learn faster")],
)
def test_so_it_does_where_every_policy_ends_at_the_ceiling(shift, advice, speed):
    text = said(study(sure(), sure("configured", shift, **CLIP), **FINAL))
    assert re.match(f"{advice} the value clip. .* tie with constant, but {speed}", text)


def test_learning_faster_does_not_excuse_a_policy_that_looks_worse():
    yours = arm("configured", 18, evaluation=[100] * 8 + [0] * 2, **CLIP)
    assert said(study(arm(), yours, **FINAL)).startswith("It probably hurts to tighten")


def test_an_open_study_says_how_many_seeds_settle_it():
    timed = Circumstances(run_seconds={"s/b": 60})
    result = study(arm(), arm("b", 2 + NOISE, **CLIP), circumstances=timed)
    assert re.match(r"Ship \w+, for now.", result.headline)
    advice = r'set "max_seeds: \d+" in the study. That takes about \d+ more runs, or \d+ minutes'
    assert re.search(advice, text_of(pages.html(report_of(result))))


def test_an_open_search_names_the_flag_that_adds_seeds():
    arms = arm(), arm("best_constant", 2 + NOISE), arm("best_schedule", -NOISE, **CLIP)
    assert "--max-seeds" in study(*arms, search={"ranges": {"value_clip": [0.1, 10]}}).to_settle
    assert "--max-seeds" not in study(*arms).to_settle


def test_a_gain_without_controls_says_what_it_does_not_show():
    text = said(study(sure(), sure("configured", 3, **CLIP), margin=5))
    assert "It helps to tighten the value clip" in text
    assert "That gap is too small to matter" in text
    assert "A fixed value might do as well" in text


def test_a_control_that_wins_is_shipped_and_named_by_its_settings():
    control = sure("configured@last", 30, {"ppo.value_clip": 0.2})
    report = report_of(study(sure(), sure("configured", 9, **CLIP), control, controls=True))
    assert "\nShip your settings held at the last value." in terminal.answer(report)
    page = pages.html(report)
    assert "<b>your settings held at the last value</b> <small>value_clip held at 0.2<" in page
    assert "one value wins" in page
    for text in everywhere(report):
        assert not re.search("constant_better|schedule_better|too_few_seeds|a constant", text)


def test_it_says_when_the_final_policy_disagrees_with_a_declared_score():
    def text(metric, evaluation):
        fast = sure("fast", 30, GAMMA, evaluation=evaluation + SPREAD)
        return said(study(sure(evaluation=100 - SPREAD), fast, metric=metric))

    assert "\nShip fast." in text("return_auc", 70)
    assert ("The final policy disagrees: constant ends better (100 against 70.2,") in text(
        "return_auc", 70
    )
    assert "disagrees" not in text("return_auc", 130) + text("evaluation_return", 70)


@pytest.mark.parametrize(
    ("reference", "answer", "headline"),
    [
        (
            130,
            "your rule very likely beats the policy trained with constant by 29.8",
            "Keep your rule",
        ),
        (101, "your rule may beat the policy", "Keep your rule"),
        (70, "the policy trained with constant very likely beats your rule by 30.2", "Ship"),
    ],
)
def test_the_users_own_rule_is_a_contender(reference, answer, headline):
    scores = {"evaluation": 100 + SPREAD, "reference": reference}
    report = report_of(study(arm(**scores), arm("b", 0, GAMMA, **scores), **FINAL))
    (result,), wins = report.studies, reference > 100
    assert answer in result.answers[0]
    assert result.headline.startswith(headline)
    assert ("record --reference" in result.why) == wins
    (row,) = report.summary()["recommendations"]
    assert (row["arm"] == "reference", row["command"] is None) == (wins, wins)
    rows = [row["evaluation_return"] for row in report.score_rows() if row["arm"] == "reference"]
    assert rows == [reference] * 10
    assert 'data-arm="reference"' in pages.html(report)


def test_with_one_seed_the_rule_is_set_against_that_policy_episode_by_episode():
    generator = np.random.default_rng(0)
    luck, leads = generator.normal(-70, 30, 200), generator.normal(12.3, 8, 200)
    episodes = [
        {"return": ours, "reference_return": ours + lead, "info/cost": 4, "reference_info/cost": 3}
        for ours, lead in zip(luck.tolist(), leads.tolist(), strict=True)
    ]
    result = arm("configured", seeds=1)
    run = Run(0, {**result.runs[0].tables, "evaluate": Table.of(episodes)})
    (answer,) = study(result.with_runs([run]), **FINAL).answers
    low, high = stats.ttest_1samp(leads, 0).confidence_interval()
    assert f"your rule beats the policy of your settings by {leads.mean():.1f}" in answer
    assert f"{low:.1f} to {high:.1f}" in answer
    assert "The mean cost is 4 with the policy, and 3 with your rule." in answer


def test_it_says_when_training_longer_would_gain_more_than_any_arm():
    """The return rises by 10 an update, so by 20 between the last two quarters of 10 updates."""
    text = said(study(arm(), arm("b", 5, GAMMA)))
    assert "rose by 20 in the last quarter, and no two arms differ by more than 5" in text
    assert "still improving" not in said(study(arm(), arm("b", 25, GAMMA)))
    level = {"train/episode_return": np.minimum(10 * np.arange(UPDATES), 40) + NOISE}
    lower = {"train/episode_return": level["train/episode_return"] - 1}
    assert "still improving" not in said(study(arm(columns=level), arm("b", 0, GAMMA, lower)))
    assert "still improving" not in said(study(arm(), arm("b", 5, GAMMA), **FINAL))  # all at 100


def test_a_bar_on_one_side_of_zero_is_never_inconclusive_without_a_reason():
    open_bars = 0
    for shift in np.arange(0.2, 1.4, 0.05):
        others = [sure(name, NOISE * (1 + len(name))) for name in ("x", "yy", "zzz")]
        controls = [
            sure(f"d@{level}", by * NOISE / 9, {"ppo.value_clip": by})
            for level, by in (("mean", 1), ("last", 2))
        ]
        scheduled = sure("d", -shift + NOISE, **CLIP)
        result = study(sure(), scheduled, *others, *controls, margin=None)
        effects = [*result.comparisons.values(), *result.controls.values()]
        for effect in effects:
            if effect.test.verdict == "inconclusive" and effect.test.ci_high < 0:
                open_bars += 1
                assert "could look so by luck" in effect.explanation
    assert open_bars > 2


def test_fifty_arms_stay_short_and_the_page_has_them_all():
    arms = [arm(f"arm{n}", 3 * n, {"ppo.epochs": n + 10}, diverged=[0]) for n in range(1, 50)]
    report = report_of(study(arm(), *arms))
    text = terminal.answer(report)
    assert len(text.splitlines()) < 40
    assert len(text) < 3500
    assert "constant (baseline)" in text
    assert "and 40 more" in text
    assert pages.html(report).count("data-arm=") == 50


def test_where_everything_diverged_it_says_so_once_and_picks_nothing(capsys):
    failed = {"diverged": range(10)}
    report = report_of(
        study(arm(**failed), arm("b", 0, GAMMA, **failed), arm("configured", **failed))
    )
    for text in everywhere(report):
        assert text.count("every run failed") == 1
        assert "There is nothing to ship" in text
        assert not re.search("identical|Ship|ppo-anneal train|max_seeds", text)


def test_the_users_run_is_marked_a_duplicate_is_one_row_and_a_warning_comes_once():
    tight = CLIP | {"settings": {"schedule.value_clip_final": 0.1}}
    result = study(
        arm(), arm("clip", -9, **CLIP), arm("tight", -5, **tight), arm("configured", -9, **CLIP)
    )
    assert [(row.arm, row.marks) for row in result.standings] == [
        ("constant", ["baseline"]),
        ("tight", []),
        ("clip", ["your settings"]),
    ]
    assert text_of(pages.html(report_of(result))).count("nearly always binds") == 1


def test_the_yaml_turns_the_users_settings_into_the_picks():
    base = {"network.hidden": [8, 8], "env.kwargs": {"a.b": "off", "Zürich": {"x": "1e3"}}}
    best = arm("b", 50, base | {"ppo.policy_lr": 1e-5, "schedule.gamma_points": [[0.5, 0.9]]})
    yours = arm(settings={"schedule.value_clip_final": 0.2}).config
    report = replace(report_of(study(arm(settings=base), best)), written=yours)
    pasted = paste.snippets(report, report.studies[0])[0].text
    for version in ((1, 1), (1, 2)):
        reader = YAML(typ="safe", pure=True)
        reader.version = version
        assert PPOConfig.model_validate(merge(yours.plain(), reader.load(pasted))) == best.config
    assert "The baseline sets env.kwargs" in pages.html(report)


def test_runs_made_elsewhere_have_nothing_to_paste_and_may_have_no_curves():
    scores = pd.DataFrame({"arm": [*"a" * 10, *"b" * 7], "x": [*100 + SPREAD, *102 - SPREAD[:7]]})
    report = Report([judge_table(scores, "x", None, Options(), ["One run crashed."])], 0.05)
    assert "runs of each of the leading arms would prove it" in pages.markdown(report)
    for text in everywhere(report):
        assert "b has 7 runs and a 10. All of them count" in text
        assert "One run crashed." in text
        assert not re.search("params.yaml|max_seeds|To train it", text)
    assert "<figure" not in pages.html(report)
    assert re.search(r"\| b \|( \S+ \|){2} 7 \|", pages.markdown(report))
    assert "| 7 and 10 |" in pages.markdown(report)
    assert report.summary()["recommendations"][0]["command"] is None


def test_the_page_is_self_contained_and_the_same_every_time():
    report = report_of(study(arm(), arm("configured", NOISE, **CLIP)))
    page = pages.html(report)
    assert page == pages.html(report)
    links = set(re.findall(r'(?:src|href)="([^"]*)', page)) - {"data:,"}
    assert links <= {f"#{name}" for name in re.findall(r' id="([^"]*)', page)}
    assert {"value_clip, as applied", "share of values clipped"} < set(
        re.findall("<figcaption>(.*?)<", page)
    )
    assert not re.search(r"\b(nan|inf|None)\b", page)


def test_users_text_stays_text(tmp_path):
    name, value = '=<script>$a|*b*$"', "<img src=x>``` `a` [b](c)"
    report = report_of(study(arm(), arm(name, 50, {"env.kwargs": {"total cost": value}})))
    page = pages.html(report)
    assert page.count("<script>") == 1
    assert "<img src=x" not in page
    for text in everywhere(report):
        assert f"Ship {name}" in text
        assert f'The pick has env.kwargs.total cost = "{value}".' in text
    write_csv(tmp_path / "scores.csv", report.score_rows())
    assert "s,\"'=<script>" in (tmp_path / "scores.csv").read_text()


def test_a_run_with_no_study_and_one_seed_still_gets_a_page():
    for text in everywhere(report_of(study(arm("configured", seeds=1)))):
        assert "Your settings (no schedule) scored 100, which is the final policy's return" in text
        assert "Ship" not in text


def test_a_return_is_drawn_after_the_steps_of_its_pretraining():
    page = pages.html(report_of(study(arm(pretraining_steps=320), arm("b", 1, GAMMA))))
    overview = page.partition('class="beside"')[2]
    first_x = dict(re.findall(r'data-name="(\w+)" points="([\d.]+)', overview)[:2])
    assert float(first_x["constant"]) > float(first_x["b"]) + 100


def test_no_curve_is_drawn_beyond_the_steps_that_its_runs_reached():
    whole = arm("b", 1, GAMMA)
    halves = [
        Table.of(
            [row | {"step": 32 * (row["update"] + 1)} for row in run.table("train").rows()][:5]
        )
        for run in whole.runs
    ]
    short = [
        replace(run, tables={**run.tables, "train": half}, state="short")
        for run, half in zip(whole.runs, halves, strict=True)
    ]
    report = report_of(study(arm(), whole.with_runs(short)))
    lines = re.findall(r'data-name="([\w ]+)" points="([^"]*)', pages.html(report))
    assert {len(points.split()) for name, points in lines if name == "b"} == {5}
    assert {len(points.split()) for name, points in lines if name == "constant"} == {UPDATES}


def test_where_every_arm_ends_at_the_ceiling_each_row_has_the_figure_that_decided():
    arms = sure(), sure("fast", 18, GAMMA), sure("ends_worse", 18, evaluation=79)
    page = pages.html(report_of(study(*arms, sure("configured", -18, **CLIP), **FINAL)))
    rows = [text_of(row) for row in re.findall('<summary class="row">.*?</summary>', page, re.S)]
    assert [re.search(r"(\S+) 60 (\S+) (\D+)$", row).groups() for row in rows] == [
        ("100", "67.5", "pick"),
        ("100", "49.5", "learns more slowly"),
        ("100", "31.5", "learns more slowly"),
        ("79", "67.5", "behind"),
    ]
    assert '"in training" is the average return during training' in text_of(page)
    assert text_of(re.search('<p class="question">.*', page)[0]).startswith("Don't tighten")


def test_a_diagnosis_and_a_pick_stay_with_their_study():
    yours = study(sure(), sure("configured", 5, GAMMA))
    other = study(sure(), sure("clip", 9, **CLIP))
    other = replace(other, study=replace(other.study, name="other"), title="other")
    report = report_of(other, yours)
    first, _, second = pages.html(report).partition('<section id="study-other">')
    printed = terminal.answer(report, with_diagnoses=True).partition("Study other:")
    for before, after in ((first, second), printed[::2]):
        for words in ("nearly always binds", "Ship clip"):
            assert words not in before
            assert words in after


def test_a_likely_gain_that_is_not_proven_is_one_answer():
    """The pick has been adopted, and the old settings are the baseline."""
    result = study(arm(), arm("configured", 5 + NOISE / 9, **CLIP))
    assert result.comparisons["configured"].test.verdict == "inconclusive"
    assert "helps to tighten" in result.answers[0]
    assert result.headline.startswith("Keep your settings")
    page = text_of(
        pages.html(replace(report_of(result), written=result.results["configured"].config))
    )
    assert "can be very likely better and not yet proven so" in page
    assert "params.yaml" not in page


def test_ties_are_counted_and_a_sentence_speaks_of_one_set_of_runs():
    better = arm("b", 0, GAMMA, evaluation=[100] * 10)
    tied = study(arm(evaluation=[100] * 7 + [50] * 3), better, metric="evaluation_return")
    assert re.search("100 against 85, .*3 of 10 seeds and tied in 7", tied.answers[0])
    (uneven,) = study(arm(), sure("b", 20, GAMMA)).answers
    assert re.search(r"69.5 against 49.5, \D*60 \D*10", uneven)
    assert "seeds" not in uneven


def test_a_pick_that_is_not_the_fastest_gives_the_true_reason():
    fastest = sure("fastest", 60, GAMMA, evaluation=[100] * 59 + [-200])
    result = study(sure(), sure("steady", 20), fastest, margin=2, **FINAL)
    assert result.pick == "steady"
    assert re.search("fastest learns faster still, but ends worse.* One bad run", result.why)


def test_one_slightly_worse_run_at_the_ceiling_gets_a_plain_answer():
    yours = arm("configured", 5 * NOISE, evaluation=[100] * 9 + [98], **CLIP)
    text = said(study(sure(), yours, metric="evaluation_return", margin=0.1))
    assert text.startswith("It probably hurts to tighten the value clip.")
    assert "99.8 against 100" in text


def test_of_many_changed_settings_a_sentence_names_a_few_and_the_box_has_all():
    changes = {"env.kwargs": {f"key{n}": n for n in range(22)}}
    report = report_of(study(sure(), sure("many", 20, changes)))
    (result,) = report.studies
    assert result.why.count(" = ") == 4
    assert "18 more" in result.why
    assert paste.snippets(report, result)[0].text.count("key") == 22


def test_a_schedule_that_helps_is_set_against_its_constant_although_another_arm_is_picked():
    decay = {"schedule.policy_lr_final": 0.0}
    arms = [sure(), sure("decay", 30, decay), sure("decay@mean", 10), sure("other", 60)]
    outcome = study(*arms, margin=5, controls=True)
    assert outcome.pick == "other"
    assert outcome.answers[-1].startswith("The schedule is needed. decay is better than decay held")


@pytest.mark.parametrize(("settings", "is_said"), [({}, False), ({"ppo.epochs": 7}, True)])
def test_your_settings_are_said_to_score_more_only_if_no_arm_has_them(settings, is_said):
    yours = Circumstances(yours=arm("configured", settings=settings, evaluation=300.0))
    arms = arm(evaluation=100 + SPREAD), arm("up", evaluation=200 + SPREAD)
    outcome = study(*arms, circumstances=yours, metric="evaluation_return")
    assert ("your settings already score 300" in " ".join(outcome.notices)) == is_said


def test_the_direction_of_a_score_of_your_own_is_stated():
    scores = pd.DataFrame({"arm": list("aaabbb"), "regret": [1, 2, 3, 7, 8, 9]})
    said = {
        metric: terminal.answer(Report([judge_table(scores, metric, None, Options())], 0.05))
        for metric in ("regret", "-regret")
    }
    assert "higher is better (if lower is, set the metric to -regret)" in said["regret"]
    assert "and lower is better." in said["-regret"]
