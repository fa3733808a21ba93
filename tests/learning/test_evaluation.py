import numpy as np
import pytest
from learners import advance, evaluate, run_of, start, toy, train

from ppo_anneal import InputError
from ppo_anneal.learning.evaluation import Evaluation


def test_short_episodes_are_not_over_counted():
    run = run_of(toy("Counter", lengths=[1, 10]), {"evaluate.episodes": 202})
    episodes = evaluate(run, train(run)[1])
    assert [own["episode"] for own in episodes] == list(range(202))
    assert np.mean([own["length"] for own in episodes]) == pytest.approx(5.5, abs=1)


def test_an_endless_episode_is_capped():
    run = run_of(
        toy("Counter", lengths=[-1]), {"evaluate.max_episode_steps": 9, "evaluate.episodes": 1}
    )
    assert evaluate(run, train(run)[1]) == [
        {"episode": 0, "return": 9, "length": 9, "capped": True}
    ]


def test_sampling_differs_from_greedy_and_ignores_neighbours():
    checkpoint = train(run_of())[1]
    sampled = run_of({"evaluate.deterministic": False})
    assert evaluate(sampled, checkpoint) != evaluate(run_of(), checkpoint)
    assert advance(start(sampled, [4, 0], Evaluation, [checkpoint] * 2))[1] == evaluate(
        sampled, checkpoint
    )


def test_statistics_stay_frozen():
    run = run_of({"env.normalize_observations": True})
    course = start(run, kind=Evaluation, starts=[train(run)[1]])
    advance(course)
    assert course.agents.observation_moments.count.item() == 128


def test_a_checkpoint_with_other_heads_is_refused():
    checkpoint = train(run_of(toy("Counter")))[1]
    with pytest.raises(InputError, match=r"heads action \(2\).*heads op \(2\), spare \(4\)"):
        evaluate(run_of(toy("TwoHeads")), checkpoint)
