import numpy as np
import pytest
from training import advance, checkpoint_of, column, config_of, evaluate, start, toy, train, weights

from ppo_anneal import InputError
from ppo_anneal.ppo.checkpoint import decode


def test_short_episodes_are_not_over_counted():
    run = config_of(toy("Counter", lengths=[1, 10]), {"evaluate.episodes": 202})
    episodes = evaluate(run, train(run)[1])
    assert [own["episode"] for own in episodes] == list(range(202))
    assert np.mean([own["length"] for own in episodes]) == pytest.approx(5.5, abs=1)


def test_an_endless_episode_is_capped():
    run = config_of(
        toy("Counter", lengths=[-1]), {"evaluate.max_episode_steps": 9, "evaluate.episodes": 1}
    )
    assert evaluate(run, train(run)[1]) == [
        {"episode": 0, "return": 9, "length": 9, "capped": True, "sampled": False}
    ]


@pytest.mark.parametrize("env", [{}, {"env.kwargs.max_episode_steps": 500}], ids=["ours", "python"])
def test_sampling_differs_from_greedy_and_more_episodes_keep_the_first(env):
    checkpoint, sampled = train(config_of(env))[1], {"evaluate.deterministic": False}
    few = evaluate(config_of(env, sampled), checkpoint)
    greedy = evaluate(config_of(env, {"evaluate.deterministic": True}), checkpoint)
    assert column(few, "return") != column(greedy, "return")
    assert few == evaluate(config_of(env, sampled, {"evaluate.episodes": 70}), checkpoint)[:3]


def test_statistics_stay_frozen():
    config = config_of({"env.normalize_observations": True})
    evaluator = start(config, phase="evaluate", parent=train(config)[1])
    advance(evaluator)
    assert evaluator.backends["checkpoint"].agent.observation_rms.count.item() == 128


def test_a_checkpoint_with_other_heads_is_refused():
    checkpoint = train(config_of(toy("Counter")))[1]
    with pytest.raises(InputError, match=r"the action is a Discrete.*Dict"):
        evaluate(config_of(toy("TwoHeads")), checkpoint)


@pytest.mark.parametrize(
    "setup",
    [{}, toy("GlobalRandom"), {"network.lstm": 4, "env.id": "LunarLander-v3"}],
    ids=["ours", "global random", "lstm"],
)
def test_evaluating_during_training_changes_no_bit_of_it(setup):
    base = setup | {"env.normalize_observations": True, "evaluate.deterministic": False}
    plain_rows, plain = train(config_of(base), tried=True)
    rows, checkpoint = train(config_of(base, {"ppo.evaluate_every": 60}), tried=True)
    assert [row.pop("evaluate/return") is None for row in rows] == [True, False, True, False]
    assert rows == plain_rows
    assert np.array_equal(weights(checkpoint), weights(plain))


def test_the_best_checkpoint_is_scored_on_episodes_that_did_not_choose_it():
    config = config_of({"ppo.evaluate_every": 32, "ppo.total_steps": 640, "ppo.policy_lr": 0.03})
    trainer = start(config)
    curve, blobs = column(advance(trainer), "evaluate/return"), trainer.blobs()
    best = decode(blobs["best"], "")["position"]["updates_done"] - 1
    assert curve[best] == max(curve) > curve[-1]
    reported = column(evaluate(config, blobs), "best_return")
    assert reported == column(evaluate(config, blobs["best"]), "return")
    assert np.mean(reported) != curve[best]
    assert column(evaluate(config, blobs), "return") == column(
        evaluate(config, checkpoint_of(trainer)), "return"
    )
