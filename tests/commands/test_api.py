import gymnasium
import pytest
from projects import TINY, runs

import ppo_anneal


def test_the_public_surface():
    assert all(getattr(ppo_anneal, name).__doc__ for name in ppo_anneal.__all__)
    assert {"load_policy", "train", "compare", "search", "judge"} <= set(ppo_anneal.__all__)


def test_a_factory_defined_on_the_spot_reaches_real_workers(here):
    def make():
        return gymnasium.make("CartPole-v1", max_episode_steps=4)

    result = ppo_anneal.train(make, TINY)
    assert set(result.episodes["return"]) == set(result.telemetry["train/episode_return"]) == {4}
    assert result.policies[1].act(make().reset()[0]) in (0, 1)
    assert [path.name for path in here.iterdir()] == [".ppo-anneal"]


def test_a_factory_must_make_a_new_environment_each_time(here, in_process):
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(ppo_anneal.InputError, match="same instance"):
        ppo_anneal.train(lambda: env, TINY)


def test_a_factorys_environment_keeps_its_reward_threshold(here, in_process):
    settings = TINY | {"ablation.metric": "steps_to_threshold"}
    result = ppo_anneal.compare(lambda: gymnasium.make("CartPole-v1"), {"a": None}, settings)
    assert result.scores.steps_to_threshold.gt(192).tolist() == [True, True]


def test_compare_finds_that_learning_beats_not_learning(here, in_process):
    settings = TINY | {
        "seeds": 7,
        "ppo.total_steps": 640,
        "ppo.policy_lr": 0.01,
        "env.id": "ignored",
    }
    arms = {"frozen": {"ppo.policy_lr": 0}, "learning": {}, "again": {"ppo": {"policy_lr": 0}}}
    result = ppo_anneal.compare("toy_envs:Spaces-v0", arms, settings, out="kept")
    assert result.verdicts.set_index("arm").verdict.to_dict() == {
        "learning": "better",
        "again": "identical",
    }
    assert result.scores.groupby("arm").size().to_dict() == dict.fromkeys(arms, 7)
    assert len(result.telemetry) == 3 * 7 * 10
    assert result.answer.count("\nShip learning. It is at least as good as any of the 2")
    with pytest.raises(ppo_anneal.InputError, match="not empty"):
        ppo_anneal.compare("CartPole-v1", arms, out="kept")
    assert (here / "kept/data/report/index.html").read_text() == result.html
    assert result.recommendations.arm.tolist() == ["learning"]


def test_a_call_tracks_if_asked_keeps_its_report_and_can_be_run_again(here, work):
    settings = TINY | {"tracking.experiment": "notebook"}
    first, again = (ppo_anneal.train("toy_envs:Recall-v0", settings, out="a") for _ in range(2))
    assert first.telemetry.equals(again.telemetry)
    assert work()["train"] == 2 * 192
    assert [run.info.status for run in runs(here, "notebook")[1]] == ["FINISHED"]
    assert (here / "a/data/report/index.html").exists()


def test_a_folder_of_the_users_own_is_left_alone(here, in_process):
    (here / "mine").mkdir()
    (here / "mine/notes.txt").write_text("mine")
    with pytest.raises(ppo_anneal.InputError, match="not empty"):
        ppo_anneal.train("CartPole-v1", TINY, out="mine")
    assert [path.name for path in (here / "mine").iterdir()] == ["notes.txt"]
