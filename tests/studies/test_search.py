"""The search: on synthetic scores, where the truth is known, and on real learners."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from projects import TINY, outputs, runs, write_params
from simulation import tune

import ppo_anneal
from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.verdicts import compare_controls
from ppo_anneal.config.project import Search
from ppo_anneal.runner.store import Store

ENV, STEPS = "toy_envs:Spaces-v0", TINY["ppo.total_steps"]
RANGES = {"policy_lr": [1e-5, 0.03]}
SEARCH = Search(ranges={"policy_lr": (1e-4, 1.0)}, budget=32)


def decades(settings):
    start = settings["ppo.policy_lr"]
    return math.log10(start), math.log10(settings.get("schedule.policy_lr_final", start))


def only_the_level_matters(settings):
    return -((np.mean(decades(settings)) + 2) ** 2)


def a_decay_is_best(settings):
    start, end = decades(settings)
    return -((start + 1) ** 2) - (end + 3) ** 2


def test_it_finds_the_best_constant_and_spends_exactly_its_budget():
    tuner, asked = tune(SEARCH, False, only_the_level_matters, np.random.default_rng(0), 0.1)
    assert tuner.leaders[0].settings["ppo.policy_lr"] == pytest.approx(0.01, rel=0.5)
    assert len(asked) == 32


def test_a_larger_budget_starts_with_the_learners_of_a_smaller():
    small, large = (
        tune(
            SEARCH.model_copy(update={"budget": budget}),
            True,
            a_decay_is_best,
            np.random.default_rng(0),
            0.3,
        )[1]
        for budget in (32, 64)
    )
    assert small[:20] == large[:20]


def credited(truth, generator, noise):
    """Search both sides, then judge on fresh seeds. Also: the schedule's lead while tuning."""
    constant, schedule = (
        tune(SEARCH, scheduled, truth, generator, noise)[0].leaders[0]
        for scheduled in (False, True)
    )
    level = {"ppo.policy_lr": 10 ** np.mean(decades(schedule.settings))}
    arms = {"yours": {"ppo.policy_lr": 1}, "constant": constant.settings, "mean": level}
    scores = {
        (None, arm): truth(settings) + generator.normal(0, noise, 40)
        for arm, settings in (arms | {"schedule": schedule.settings}).items()
    }
    key = (None, "schedule")
    table = ScoreTable(scores, ["yours", "schedule"], constants={key: ["constant", "mean"]})
    return compare_controls(table)[key].verdict == "schedule_better", schedule.mean > constant.mean


def test_a_schedule_gets_no_credit_for_luck_or_for_its_level_and_gets_it_when_due():
    generator = np.random.default_rng(0)
    false = np.mean([credited(only_the_level_matters, generator, 0.3) for _ in range(60)], 0)
    assert false[0] <= 0.05
    assert false[1] > 0.25  # as often as a tuner that trusts its best trial would be fooled
    assert np.mean([credited(a_decay_is_best, generator, 0.3)[0] for _ in range(10)]) >= 0.8


def test_it_answers_with_settings_judged_on_seeds_that_chose_nothing(work, capsys):
    settings = TINY | {"seeds": 8, "ppo.policy_lr": 1e-5, "pretrain.episodes": 0}
    result = ppo_anneal.search(ENV, RANGES, settings, budget=12, out="a")
    assert work()["train"] == (2 * 12 + 3 * 8) * STEPS
    assert result.verdicts.set_index("arm").verdict["best_constant"] == "better"
    assert set(result.scores.arm) == {"constant", "best_constant", "best_schedule"}
    assert set(result.scores.seed) == set(range(8))
    assert result.candidates.groupby("side").seeds.sum().to_dict() == {
        "constant": 12,
        "schedule": 12,
    }
    chosen = result.candidates.query("chosen == 1 and side == 'constant'")["ppo.policy_lr"].item()
    assert result.controls[["arm", "constant"]].values.tolist() == [
        ["best_schedule", {"ppo.policy_lr": chosen}]
    ]
    assert result.recommendations.settings[0]["ppo.policy_lr"] == chosen
    assert "at the upper edge of the range" in result.html
    assert "schedules: policy_lr at the end" in result.html
    assert "so far, about" in capsys.readouterr().out


def test_workers_and_interruptions_change_nothing_and_candidates_are_no_runs(
    cli, here, monkeypatch
):
    write_params(here, {"env.id": ENV})
    command = "search policy_lr=1e-4:0.1 entropy_coef --budget 8"
    output = cli(f"{command} --out whole")
    assert "To train it: ppo-anneal train" in output
    assert len(runs(here)[1]) == 3
    monkeypatch.setenv("PPO_ANNEAL_STORE", "another")
    put, calls = Store.put, iter(range(999))

    def interrupted(*arguments):
        put(*arguments)
        if next(calls) == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "put", interrupted)
    cli(f"{command} --out broken", code=130)
    cli(f"{command} --out broken")
    assert outputs("broken") == outputs("whole")


def test_a_search_that_cannot_answer_says_so_before_it_spends_its_budget(cli, here):
    write_params(here, {"env.id": ENV}, {"s": {"search": {"ranges": {"value_coef": [0.1, 1]}}}})
    output = cli("check")
    assert "warning: 2 seeds are too few for a verdict" in output
    assert "warning: value_coef does next to nothing" in output


def test_the_adaptive_rate_can_be_searched_and_each_task_is_searched_apart(cli, here):
    search = {"ranges": RANGES | {"policy_lr_target_kl": [1e-3, 0.1]}, "budget": 4}
    tasks = {"spaces": {}, "recall": {"env": {"id": "toy_envs:Recall-v0"}}}
    write_params(here, {"env.id": ENV}, {"s": {"search": search, "tasks": tasks}})
    assert not re.search("^s: .*mean return", cli("compare --out a"), re.MULTILINE)
    summary = json.loads(Path("a/data/report/summary.json").read_text())
    assert [row["task"] for row in summary["controls"]] == ["spaces", "recall", None]
    made = json.loads(Path("a/data/ablation/s/recall/best_schedule/train/run.json").read_text())
    assert made["settings"]["env"]["id"] == "toy_envs:Recall-v0"
    assert 1e-3 <= made["settings"]["schedule"]["policy_lr_target_kl"] <= 0.1


def test_a_study_over_tasks_starts_each_from_its_preset(in_process):
    arms = {"constant": {}, "decay": {"schedule.policy_lr_final": {"times": 0.1}}}
    tasks = {"swing": {"preset": "pendulum", "env.kwargs.max_episode_steps": 9}, "pole": {}}
    result = ppo_anneal.compare("CartPole-v1", arms, TINY, tasks=tasks, controls=True)
    ends = result.telemetry.query("arm == 'decay'").groupby("task")["schedule/policy_lr"].last()
    assert ends.to_dict() == pytest.approx({"swing": 1e-4, "pole": 3e-5})
    assert result.verdicts.task.fillna("all").tolist() == ["swing", "pole", "all"]
    assert result.controls.task.fillna("all").tolist() == ["swing", "pole", "all"]
    assert set(result.scores.task) == {"swing", "pole"}
    assert "performance profile" in result.html


def test_settings_to_paste_undo_the_users_own_schedule(in_process):
    settings = TINY | {"seeds": 8, "ppo.policy_lr": 1e-5, "schedule.policy_lr_final": 0}
    (advice,) = ppo_anneal.search(
        ENV, {"policy_lr": [0.01, 0.03]}, settings, 4
    ).recommendations.settings
    assert advice.get("schedule.policy_lr_final", 0) != 0


def test_a_score_need_only_suit_the_arms(in_process):
    arms = {name: {"ppo.evaluate_every": steps} for name, steps in (("often", 64), ("once", 999))}
    result = ppo_anneal.compare(ENV, arms, TINY | {"ablation.metric": "evaluation_auc"})
    assert result.scores.evaluation_auc.notna().all()
