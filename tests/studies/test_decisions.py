"""Every study ends in a pick and a bound, by the default rules."""

import numpy as np
import pytest
from projects import TINY, write_params
from simulation import carry_out, study_of

import ppo_anneal
from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.parsing import valid_project

pytestmark = pytest.mark.usefixtures("in_process")
HYPERPARAMS = {"end": 500.0, "speed": 1.0, "evaluates": True}


def learn(run):
    """It climbs from 20 towards `end`, at its `speed`."""
    generator = np.random.default_rng(run.seed)
    pace = generator.normal(1, 0.03)
    for step in range(10):
        now = run.at(step / 9)
        run.log(100 * (step + 1), min(20 + 100 * pace * now["speed"] * step, now["end"]), pace=pace)
    return now["end"] if now["evaluates"] else None


def compare(arms, settings=None, **options):
    arms = {name: {"hyperparams": changes} for name, changes in arms.items()}
    settings = {"hyperparams": HYPERPARAMS} | (settings or {})
    return ppo_anneal.compare(arms=arms, settings=settings, trainer=learn, **options)


def pick_of(result):
    return result.recommendations.iloc[0]


def test_the_final_policy_decides_and_then_the_faster_run():
    arms = {"mine": {}, "early": {"speed": 5, "end": 450}, "fast": {"speed": 2}}
    result = compare(arms)
    row = pick_of(result)
    assert (row.arm, row.metric, row.regret_bound, row.settled) == (
        "fast",
        "evaluation_return",
        0,
        True,
    )
    assert row.margin == pytest.approx(0.02 * 480)
    assert (row.reason, row.tied) == ("tiebreak", ["mine"])
    assert result.scores.arm.value_counts().to_dict() == {"fast": 40, "mine": 10, "early": 10}
    assert pick_of(compare(arms, tiebreak=None)).arm == "mine"


def test_given_seeds_are_fixed_and_claim_no_more_than_they_show():
    result = compare({"mine": {}, "fast": {"speed": 2}}, {"seeds": 10})
    assert len(result.scores) == 20
    assert not pick_of(result).settled
    assert pick_of(result).regret_bound > 48
    assert "max_seeds: 40" in result.html


def test_a_trainer_that_gives_no_evaluation_is_judged_by_the_end_of_its_curve():
    settings = {"hyperparams": HYPERPARAMS | {"evaluates": False}}
    row = pick_of(compare({"low": {"end": 100}, "high": {}}, settings))
    assert (row.arm, row.metric, row.settled) == ("high", "final_return", True)


def test_among_ties_the_users_own_settings_come_first_then_a_constant():
    def pick(**arms):
        study = study_of(arms, HYPERPARAMS | {"idle": 1.0}, controls=True)
        return carry_out(study, lambda run: run.at(0)["idle"] * 0 + learn(run))[0].pick

    schedule, constant = {"schedule": {"idle_final": 0.5}}, {"hyperparams": {"idle": 2.0}}
    assert pick(schedule=schedule, constant=constant, own={}) == "own"
    assert pick(schedule=schedule, constant=constant) == "constant"
    assert pick(schedule=schedule) == "schedule@first"


def test_arms_that_are_the_same_in_their_first_seeds_are_not_taken_to_stay_so():
    def train(run):
        fails = run.seed > 10 and run.seed % 10 == 9 and not run.hyperparams["safe"]
        return 0 if fails else min(100, run.hyperparams["end"] + run.seed % 3)

    arms = {
        "mine": {},
        "safe": {"hyperparams": {"safe": True}},
        "low": {"hyperparams": {"end": 50}},
    }
    result, _ = carry_out(study_of(arms, {"safe": False, "end": 100}), train)
    assert result.pick == "safe"


def test_a_declared_score_that_the_final_policy_contradicts_is_noted():
    arms = {"mine": {}, "early": {"hyperparams": {"speed": 5, "end": 450}}}
    result, _ = carry_out(study_of(arms, HYPERPARAMS, metric="return_auc"), learn)
    assert result.pick == "early"
    assert result.notices[0].startswith("The final policy disagrees: mine ends better")
    assert not carry_out(study_of(arms, HYPERPARAMS), learn)[0].notices


def test_when_every_seed_diverges_nothing_is_picked_and_no_seeds_are_added():
    settings = {key: value for key, value in TINY.items() if key != "seeds"}
    arms = {"a": {"ppo.policy_lr": 1e30}, "b": {"ppo.policy_lr": 1e31}}
    result = ppo_anneal.compare("CartPole-v1", arms, settings | {"ppo.max_grad_norm": None})
    assert result.scores.diverged.tolist() == [1] * 20
    assert (pick_of(result).arm, pick_of(result).settled) == (None, False)
    assert result.answer.count("every run failed") == 1
    assert "Keep" not in result.answer


def test_a_seed_may_diverge_before_its_first_evaluation(monkeypatch):
    from ppo_anneal.ppo.phases.training_phase import TrainingPhase

    def divergence(phase, *_):
        return "a cause" if (phase.spec.seed, phase.spec.phase) == (0, "train") else None

    monkeypatch.setattr(TrainingPhase, "_divergence", divergence)
    settings = TINY | {"seeds": 3, "ppo.evaluate_every": 128}
    arms = {"a": {}, "b": {"ppo.epochs": 1}}
    for metric in ("evaluation_return", "evaluation_auc", "best_evaluation_return"):
        scores = ppo_anneal.compare(
            "CartPole-v1", arms, settings | {"ablation.metric": metric}
        ).scores
        assert scores.diverged.tolist() == [1, 0, 0] * 2
        assert np.isfinite(scores[metric]).all()


def max_seeds_of(data):
    return {study.options.max_seeds for study in valid_project(data).studies.values()}


def test_which_studies_race(here):
    study = {"ablation": {"studies": {"s": {"arms": {"a": {}}}}}}
    assert max_seeds_of(study) == {80}
    assert max_seeds_of(study | {"seeds": 10}) == {None}
    shipped = read_params(preset_path("cartpole").parents[3] / "params.yaml")
    assert max_seeds_of(shipped) == {80}
    assert max_seeds_of(shipped | {"seeds": 100}) == {None}
    for preset in preset_path("cartpole").parent.glob("*.yaml"):
        assert max_seeds_of(read_params(preset) | {"seeds": 10}) == {80}


def test_a_folder_of_checkpoints_limits_the_race_to_the_seeds_that_it_has(here):
    (here / "start").mkdir()
    for seed in range(12):
        (here / f"start/seed_{seed}.pt").touch()
    data = {"pretrain": {"method": "checkpoint", "checkpoint": "start"}}
    assert max_seeds_of(data | {"ablation": {"studies": {"s": {"arms": {"a": {}}}}}}) == {12}


def test_check_gives_the_least_and_the_most(cli, here):
    write_params(
        here, studies={"s": {"max_seeds": 9, "arms": {"a": {}, "b": {"ppo": {"epochs": 1}}}}}
    )
    said = cli("check")
    assert "4 runs are new" in said
    assert "adds up to 14 more runs, and then all takes at most about" in said
