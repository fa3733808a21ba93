"""A study that lacks runs claims no more than those that it has can show."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from results import arm, declared, study
from ruamel.yaml import YAML
from simulation import InProcessRunner, carry_out, named_arms, outcome_of, study_of, trainer_of

from ppo_anneal import InputError
from ppo_anneal.analysis.study_scores import StudyScores
from ppo_anneal.config.params_file import read_params
from ppo_anneal.outcome.decide import decide
from ppo_anneal.outcome.gate import worse_than_baseline
from ppo_anneal.pipeline.run import RunOptions, run
from ppo_anneal.ppo.diagnostics import PPODiagnostics
from ppo_anneal.study.loop import run_study
from ppo_anneal.study.study_arms import StudyArms

TASKS = {"tasks": {"t": {}, "u": {}}}
DECAY = {"schedule.policy_lr_final": 1e-5}


def without_runs(result):
    return result.with_runs([])


def as_logs(result, count):
    """Its first runs are from logs."""
    named = [replace(run, name=f"log {run.seed}") for run in result.runs[:count]]
    return result.with_runs([*named, *result.runs[count:]])


def test_nothing_is_settled_while_an_arm_has_no_run():
    arms = [arm(seeds=60), arm("good", 100, seeds=60)]
    assert study(*arms).settled
    late = arm("late")
    for given in (arms, [*arms, without_runs(late)]):  # its files may be missing altogether
        outcome = decide(declared([*arms, late]), given, PPODiagnostics())
        assert (outcome.headline, outcome.settled) == ("Ship good, for now.", False)
        assert "No run has finished for s/late." in outcome.remarks


def test_the_pick_over_all_tasks_is_not_settled_while_a_task_has_no_run():
    on_t = [arm(seeds=60, task="t"), arm("good", 100, seeds=60, task="t")]
    on_u = [without_runs(arm(name, task="u")) for name in ("constant", "good")]
    outcome = study(*on_t, *on_u, **TASKS)
    assert (outcome.settled, outcome.tasks[0].settled) == (False, True)


def test_verdicts_are_against_the_baseline_although_the_first_task_lacks_it():
    shifts = {"constant": 0, "best": 200, "good": 100}
    arms = [arm(name, shifts[name], seeds=60, task=task) for task in "tu" for name in shifts]
    on_u = study(without_runs(arms[0]), *arms[1:], **TASKS).tasks[1]
    assert {name: each.test.verdict for name, each in on_u.comparisons.items()} == {
        "best": "better",
        "good": "better",
    }


def test_tasks_that_share_no_arm_yet_say_so():
    on_t = [arm(task="t"), without_runs(arm("other", task="t"))]
    on_u = [without_runs(arm(task="u")), arm("other", task="u")]
    assert study(*on_t, *on_u, **TASKS).risk == "No arm has a run on every task yet."


def test_a_control_may_finish_before_any_arm():
    waiting = [without_runs(arm()), without_runs(arm("decay", settings=DECAY))]
    outcome = study(*waiting, arm("decay@mean"), controls=True)
    assert outcome.headline == "Ship decay held at the average value, for now."


def test_runs_that_all_failed_are_not_blamed_on_the_name_of_the_score():
    failed = [arm(name, diverged=range(10)) for name in ("constant", "other")]
    assert study(*failed, metric="-cost").risk == "In each arm, every run failed."


def test_an_adaptive_arm_that_got_no_run_gets_no_controls():
    arms = {"constant": {}, "adaptive": {}}
    planned = study_of(arms, {"x": 1.0}, max_runs=2)
    adaptive = arm(settings={"schedule.policy_lr_target_kl": 0.01}).config
    both = (planned.arms[0], replace(planned.arms[1], config=adaptive))
    options = planned.options.model_copy(update={"controls": True, "max_runs": 1})
    runs = StudyArms(replace(planned, arms=both, options=options), InProcessRunner(lambda run: 1))
    run_study(runs)
    assert "No run has finished for s/adaptive." in outcome_of(runs).remarks


def test_runs_that_are_added_to_logs_make_a_later_look():
    arms = [arm(), as_logs(arm("mine", seeds=20), 8)]
    samples = StudyScores(declared(arms), arms, PPODiagnostics()).tasks[None].table.samples
    assert samples["mine"].added == 10


def test_more_seeds_are_not_advised_where_only_logs_are_too_few():
    noise = np.random.default_rng(0).normal(0, 5, (2, 10))
    new, old = arm("configured", 8 + noise[0]), as_logs(arm("old", noise[1], seeds=3), 3)
    planned = replace(declared([old, new]), arms=(new.arm,), logs={"old": ["logs"]})
    advice = decide(planned, [old, new], PPODiagnostics()).to_settle
    assert advice.endswith("runs of each of the leading arms would prove it.")


@pytest.mark.parametrize(
    "arms",
    [
        [without_runs(arm()), arm("other"), arm("configured", 50, DECAY)],
        [arm(), arm("configured", -1, DECAY, seeds=1)],
    ],
)
def test_the_check_does_not_pass_for_want_of_runs(arms):
    with pytest.raises(InputError, match="--fail-if-worse cannot judge"):
        worse_than_baseline(study(*arms), ["configured"])


@pytest.mark.parametrize(("max_runs", "each"), [(14, 7), (50, 10)])
def test_a_budget_is_not_given_up_after_three_runs_that_learned_nothing(max_runs, each):
    scores = {"a": np.full(80, -200.0), "b": np.full(80, -200.0)}
    planned = named_arms(scores, max_runs=max_runs)
    outcome, runs = carry_out(planned, trainer_of(scores, untrained=-200))
    assert (outcome.headline, runs) == ("Nothing was learned.", 2 * each)
    scores["b"][4:] = np.linspace(-120, -100, 76)
    assert carry_out(planned, trainer_of(scores, untrained=-200))[0].pick == "b"


def toy_project(**options):
    Path("toy.py").write_text("def train(run):\n    return run.hyperparams['x'] + run.seed % 3\n")
    params = {
        "trainer": {"function": "toy:train"},
        "hyperparams": {"x": 1.0},
        "seeds": 2,
        "compute": {"workers": 1},
        "ablation": {"studies": {"s": options}},
    }
    YAML().dump(params, Path("params.yaml"))


def test_a_search_that_has_no_time_for_a_candidate_says_so(cli, monkeypatch):
    monkeypatch.setattr("ppo_anneal.study.search.CONFIRMING_TIME", 1.0)
    toy_project(search={"ranges": {"x": [0.1, 3.0]}}, max_hours=1)
    said = " ".join(cli("compare --fail-if-worse").split())
    assert "Keep your settings, for now." in said
    assert "nothing was tuned" in said
    assert "which has the same ones" in said


def test_the_stage_controls_does_not_repeat_a_search_that_had_no_time(in_process, monkeypatch):
    toy_project(search={"ranges": {"x": [0.1, 3.0]}}, max_hours=1)
    settings = read_params(Path("params.yaml"))
    with monkeypatch.context() as patch:
        patch.setattr("ppo_anneal.study.search.CONFIRMING_TIME", 1.0)
        run(settings, ["train", "evaluate", "ablate"], RunOptions(tracks=False))
    run(settings, ["controls"], RunOptions(tracks=False))
    assert not Path("data/controls/best_constant").exists()
    assert not list(Path("models").rglob("candidates"))
