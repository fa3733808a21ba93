import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from results import arm, declared, report_of, study, sure

from ppo_anneal.analysis.study_scores import StudyScores
from ppo_anneal.ppo.diagnostics import PPODiagnostics
from ppo_anneal.ppo.scores import USUAL_SCORES
from ppo_anneal.report import pages, terminal
from ppo_anneal.study.next_runs import next_runs

NOISE = np.array([[3], [-2], [1], [-3], [2], [-1], [4], [-2], [1], [-1]])
DECAY = {"schedule.value_coef_final": 0.01, "network.shared": True}


def scores_of(result, name):
    return {metric: each[name] for metric, each in result.scores.items()}


def comparison(result, name="b"):
    return result.comparisons[name].test


def test_scores_of_a_known_curve():
    columns = {
        "train/episode_return": [np.nan, 10, 50, np.nan, 20, 60, 60, 70, 90, 80],
        "train/value_loss": [99] * 7 + [1, 1, 4],
        "train/kl_stopped": [1, 1, 1] + [0] * 7,
    }
    scores = scores_of(study(arm(columns=columns, pretraining_steps=100, threshold=55)), "constant")
    expected = {
        "return_auc": 50,
        "final_return": 80,
        "evaluation_return": 100,
        "steps_to_threshold": 100 + 6 * 32,
    }
    expected |= {
        "max_drawdown": 30,
        "value_loss_spread": 2**0.5,
        "approx_kl_spread": 0,
        "ratio_spread": 0,
    }
    assert {name: own[0] for name, own in scores.items()} == pytest.approx(
        expected | {"kl_stop_rate": 0.3, "diverged": 0}
    )


def test_never_reaching_the_threshold_is_worse_than_reaching_it_last():
    steps = scores_of(study(arm(threshold=95)), "constant")["steps_to_threshold"]
    assert steps.tolist() == [352] * 5 + [320] * 5


def test_a_smaller_budget_does_not_win_when_nobody_reaches_the_threshold():
    arms = arm(threshold=999, pretraining_steps=64), arm("cheap", -5, threshold=999)
    own = comparison(study(*arms, metric="steps_to_threshold"), "cheap")
    assert (own.difference, own.verdict) == (0, "inconclusive")


def test_n_is_seeds_not_episodes():
    own = comparison(study(arm(seeds=3), arm("b", 1, seeds=3), metric="evaluation_return"))
    assert (own.seeds, own.verdict) == (3, "too_few_seeds")


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [("return_auc", "better"), ("steps_to_threshold", "better"), ("max_drawdown", "inconclusive")],
)
def test_any_score_can_decide(metric, verdict):
    assert (
        study(sure(threshold=50), sure("b", 20, threshold=50), metric=metric)
        .comparisons["b"]
        .test.verdict
        == verdict
    )


def test_a_diverged_seed_counts_against_its_arm_in_every_score():
    result = study(arm(threshold=50), arm("b", 500, diverged=[2], threshold=50))
    assert comparison(result).seeds == 10
    assert scores_of(result, "b")["return_auc"][2] == 0
    for name, score in USUAL_SCORES.items():
        change = scores_of(result, "b")[name][2] - scores_of(result, "constant")[name]
        assert (change <= 0 if score.higher_is_better else change >= 0).all()


def test_no_episodes_give_no_verdict_and_valid_json():
    never = {"train/episode_return": np.nan}
    arms = arm(columns=never), arm("b", columns=never | {"train/entropy": 0.5})
    (row,) = json.loads(json.dumps(report_of(study(*arms)).summary(), allow_nan=False))[
        "comparisons"
    ]
    assert (row["difference"], row["verdict"]) == (None, "inconclusive")


def test_an_arm_that_duplicates_another_counts_once_in_holm():
    arms = [
        arm(),
        *(arm(name, shift) for name, shift in zip("bcde", (101, 102, 103, 104), strict=True)),
    ]
    result = study(*arms, arm("twin", 101, arms[1].config.changes_from(arms[0].config)))
    assert comparison(result).p_adjusted == comparison(study(*arms)).p_adjusted < 0.01
    assert comparison(result, "twin") == comparison(result)


@pytest.mark.parametrize(
    ("shift", "margin", "verdict"),
    [
        (NOISE, None, "inconclusive"),
        (NOISE, 0.5, "inconclusive"),
        (NOISE, 5, "equivalent"),
        (1, 5, "better"),
    ],
)
def test_only_a_margin_can_show_that_an_effect_is_too_small(shift, margin, verdict):
    assert comparison(study(sure(), sure("b", shift), margin=margin)).verdict == verdict


def test_an_arm_on_another_environment_cannot_be_compared():
    result = study(arm(), arm("b", 500, {"env.id": "Acrobot-v1"}), arm("c", 100, DECAY))
    assert (comparison(result).verdict, result.pick) == ("not_comparable", "c")
    assert np.isnan(comparison(result).difference)
    assert comparison(result, "c") == comparison(study(arm(), arm("c", 100, DECAY)), "c")


@pytest.mark.parametrize(
    ("constants", "verdict", "recommended"),
    [
        ((5, 10), "schedule_better", "decay"),
        ((5, 90), "constant_better", "decay@last"),
        ((5, 40 + NOISE), "equivalent", "decay@last"),
        ((5, 40 + 9 * NOISE), "inconclusive", "decay@last"),
        ((0, 25 + 30 * NOISE), "inconclusive", "decay"),
    ],
)
def test_a_schedule_is_credited_only_if_it_beats_every_constant(constants, verdict, recommended):
    controls = [
        sure(f"decay@{level}", shift, {"ppo.value_coef": value})
        for level, shift, value in zip(("mean", "last"), constants, (0.255, 0.01), strict=True)
    ]
    result = study(sure(), sure("decay", 40, DECAY), *controls, controls=True, margin=5)
    summary = report_of(result).summary()
    (row,), (advice,) = summary["controls"], summary["recommendations"]
    assert [each["verdict"] for each in summary["comparisons"]] == ["better"]
    assert (row["arm"], row["verdict"], advice["arm"]) == ("decay", verdict, recommended)
    assert row["constant"] == {"ppo.value_coef": 0.01}
    assert row["difference"] == pytest.approx(40 - np.mean(constants[1]))


def test_over_all_tasks_each_counts_alike_whatever_its_scale():
    def on(task, scale, gain):
        curve = 10.0 * np.arange(10) + np.arange(60)[:, None] % 10
        return [
            sure(name, task=task, columns={"train/episode_return": scale * (curve + shift)})
            for name, shift in (("constant", 0), ("b", gain))
        ]

    tasks = dict.fromkeys(("large", "small", "tiny"))
    result = study(*on("large", 1000, -2), *on("small", 1, 9), *on("tiny", 0.01, 9), tasks=tasks)
    rows = {row["task"]: row for row in report_of(result).summary()["comparisons"]}
    assert {task: row["verdict"] for task, row in rows.items()} == {
        "large": "worse",
        "small": "better",
        "tiny": "better",
        None: "better",
    }
    assert rows[None]["p_adjusted"] == 4 * 2 / 2**60  # α is held across all four
    assert rows[None]["difference"] == pytest.approx((-2 / 56 + 2 * 9 / 63) / 3)
    assert rows[None]["probability_of_improvement"] == pytest.approx((0.32 + 2 * 0.995) / 3)


def constants(mean, last):
    levels = {"mean": (mean, 0.255), "last": (last, 0.01)}
    return [sure(f"d@{name}", by, {"ppo.value_coef": at}) for name, (by, at) in levels.items()]


def answer(result):
    return terminal.answer(report_of(result))


def test_a_configured_run_that_equals_an_arm_has_that_arms_controls():
    twins = [sure(name, 40, DECAY) for name in ("d", "configured")]
    result = study(sure(), *twins, *constants(5, 90), controls=True)
    assert result.controls["configured"].test == result.controls["d"].test
    assert "\nShip d held at the last value." in answer(result)
    assert "Hold one value throughout, rather than a schedule" in answer(result)


def test_the_constant_that_is_named_is_one_that_is_shown_to_beat_the_schedule():
    result = study(sure(), sure("d", 40, DECAY), *constants(60, 64 + 50 * NOISE), controls=True)
    control = result.controls["d"].test
    assert (control.verdict, control.constant) == ("constant_better", "d@mean")
    assert -20 <= control.ci_high < -15  # the gap, less what one unlucky run could take from it


def test_a_constant_that_beats_the_baseline_is_recommended_though_its_schedule_does_not():
    result = study(sure(), sure("d", NOISE, DECAY), *constants(NOISE + 1, 60), controls=True)
    assert (comparison(result, "d").verdict, result.pick) == ("inconclusive", "d@last")


def on_task(task, **shifts):
    return [sure(name, by, {"ppo.epochs": len(name)}, task=task) for name, by in shifts.items()]


def test_a_flat_task_does_not_widen_the_overall_margin():
    flat = [
        sure(name, task="flat", columns={"train/episode_return": -200, "train/entropy": len(name)})
        for name in ("constant", "b")
    ]
    arms = on_task("live", constant=0, b=30 + 20 * NOISE)
    result = study(*arms, *flat, tasks=dict.fromkeys(("live", "flat")), margin=10)
    assert comparison(result).verdict != "equivalent"
    assert result.margin < 0.1


def test_one_task_is_one_test():
    arms = [arm(name, by, task="t", seeds=6) for name, by in (("constant", 0), ("b", 200))]
    overall = study(*arms, tasks={"t": None})
    alone = study(*(replace(each, arm=replace(each.arm, task=None)) for each in arms))
    tests = [comparison(each) for each in (overall, *overall.tasks, alone)]
    assert {each.verdict for each in tests} == {"better"}
    assert [each.p_adjusted for each in tests] == pytest.approx([tests[2].p_adjusted] * 3)


def test_the_overall_advice_names_a_task_on_which_it_fails():
    arms = *on_task("x", constant=0, b=40), *on_task("y", constant=0, b=-3)
    assert "On y, though, it is worse" in answer(study(*arms, tasks=dict.fromkeys("xy")))


def test_the_overall_advice_names_a_task_that_has_a_winner_of_its_own():
    arms = *on_task("x", constant=0, b=5), *on_task("y", constant=0, b=-40)
    said = answer(study(*arms, tasks=dict.fromkeys("xy")))
    assert "\nShip constant." in said
    assert re.findall(r"^  ([xy]) +(\w+)", said, re.M) == [("x", "b"), ("y", "constant")]


def test_an_arm_that_cannot_be_compared_moves_no_other_verdict():
    arms = arm(), arm("b", 30, diverged=[1])
    foreign = arm("other", -9999, {"env.id": "Acrobot-v1"})
    assert comparison(study(*arms, foreign)) == comparison(study(*arms))
    assert study(*arms, foreign).span == study(*arms).span


def test_arms_with_other_scores_are_not_identical():
    arms = [
        arm(name, settings={"ppo.evaluate_every": score}, columns={"evaluate/return": score})
        for name, score in (("constant", 1), ("b", 2))
    ]
    assert comparison(study(*arms, metric="evaluation_auc")).verdict == "better"


def test_an_arm_that_diverged_is_never_equivalent_and_the_answer_says_so():
    result = study(arm(), arm("configured", NOISE, DECAY, diverged=[3]), margin=500)
    assert comparison(result, "configured").verdict == "inconclusive"
    assert "1 run of your settings failed" in answer(result)


def test_the_answer_gives_exact_settings_and_says_what_the_score_compares():
    text = answer(study(arm(), arm("b", 9, {"ppo.gamma": 0.9997, "env.kwargs.wind": 0})))
    assert "The pick has env.kwargs.wind = 0, gamma = 0.9997." in text
    assert "a gain may only mean an easier one" in text


def test_a_schedule_gives_way_to_a_constant_that_beats_it_in_every_one_of_too_few_seeds():
    shifts = {"constant": 0, "d": 100, "d@first": 1, "d@mean": 900 + NOISE[:6], "d@last": 2}
    settings = {name: {"ppo.value_coef": len(name) / 10} for name in shifts} | {"d": DECAY}
    luck = 200 * NOISE[:6]  # which all arms share, and which makes their scores overlap
    arms = [arm(name, shift + luck, settings[name], seeds=6) for name, shift in shifts.items()]
    result = study(*arms, controls=True)
    assert result.pick == "d@mean"
    assert result.controls["d"].test.verdict == "inconclusive"
    assert "would take 7 seeds or more" in pages.markdown(report_of(result))


def scheduled_on(task, schedule, mean, last):
    shifts = {"constant": 0, "d": schedule, "d@mean": mean, "d@last": last}
    settings = {"constant": {}, "d": DECAY}
    settings |= {"d@mean": {"ppo.value_coef": 0.255}, "d@last": {"ppo.value_coef": 0.01}}
    return [sure(name, by, settings[name], task=task) for name, by in shifts.items()]


@pytest.mark.parametrize(
    ("schedule", "verdict", "difference"),
    [(40, "constant_better", -10 / 104), (60, "schedule_better", 10 / 114)],
)
def test_over_all_tasks_a_schedule_meets_each_tasks_own_best_constant(
    schedule, verdict, difference
):
    arms = *scheduled_on("x", schedule, 50, 5), *scheduled_on("y", schedule, 5, 50)
    result = study(*arms, tasks=dict.fromkeys("xy"), controls=True)
    rows = report_of(result).summary()["controls"]
    assert [row["verdict"] for row in rows] == [verdict] * 3
    assert rows[2]["difference"] == pytest.approx(difference)
    assert rows[2]["constant"] == {"x": {"ppo.value_coef": 0.255}, "y": {"ppo.value_coef": 0.01}}
    assert "each task's best single value" in pages.markdown(report_of(result))
    assert "@best" not in pages.html(report_of(result))


def test_added_seeds_go_to_the_arms_that_may_be_best_on_some_task_or_over_all():
    noise = 9 * NOISE
    arms = *scheduled_on("x", 40, 40 + noise, -90), *scheduled_on("y", 40, -90, 40 + noise)
    rules = declared(arms, tasks=dict.fromkeys("xy"), controls=True, max_seeds=80, margin=1)
    assert next_runs(StudyScores(rules, arms, PPODiagnostics()), math.inf) == dict.fromkeys(
        [("x", "d"), ("x", "d@mean"), ("y", "d"), ("y", "d@last")], 20
    )


def test_a_search_that_finds_nothing_better_says_to_keep_the_users_schedule():
    yours = sure("constant", 50, {"schedule.policy_lr_final": 0})
    found = sure("best_constant", 0, {"ppo.policy_lr": 1e-5})
    decay = sure("best_schedule", NOISE / 9, {"schedule.policy_lr_final": 1e-5})
    said = answer(study(yours, found, decay, margin=5, search={"ranges": {"policy_lr": (1e-5, 1)}}))
    assert "\nKeep your settings." in said
    assert "The pick has policy_lr 0.0003→0." in said
    assert "The schedule is not needed" in said


def test_the_advice_turns_off_a_schedule_that_the_arm_was_judged_without():
    result = study(arm(), arm("b", 9, {"ppo.gamma": 0.9}))
    report = replace(
        report_of(result), written=arm(settings={"schedule.policy_lr_decay": 0.9}).config
    )
    assert "ppo:\n  gamma: 0.9\nschedule:\n  policy_lr_decay: 0.0\n" in terminal.answer(report)


def test_markdown_headings_name_the_task():
    arms = *on_task("x", constant=0, b=5), *on_task("y", constant=0, b=5)
    text = pages.markdown(report_of(study(*arms, tasks=dict.fromkeys("xy"))))
    assert re.findall("^#+ s.*", text, re.M) == ["# s over all tasks", "## s on x", "## s on y"]


def test_of_equally_simple_arms_within_the_margin_the_best_estimate_is_picked():
    shifts = {"constant": 0, "second": 100, "leading": 104}
    arms = [arm(name, by, {"ppo.epochs": len(name)}, seeds=3) for name, by in shifts.items()]
    result = study(*arms, margin=10)
    assert (result.pick, result.settled) == ("leading", False)
