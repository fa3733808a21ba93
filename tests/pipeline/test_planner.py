from hypothesis import given
from hypothesis import strategies as st
from learners import run_of
from projects import TINY

from ppo_anneal import train
from ppo_anneal.pipeline.runs import pace, worker
from ppo_anneal.pipeline.runs.planner import POPULATION_BYTES, Learner, plan

RUNS = [
    run_of(),
    run_of({"ppo.gamma": 0.5, "schedule.value_clip_final": 1}),
    run_of({"network.shared": True}),
]


@given(st.integers(1, 200), st.integers(1, 8), st.sampled_from([1e3, 1e8, 1e10]))
def test_every_learner_lands_once_in_a_population_of_one_shape_that_fits(seeds, workers, size):
    learners = [
        Learner(f"{i} {seed}", run, seed) for i, run in enumerate(RUNS) for seed in range(seeds)
    ]
    populations = plan(learners, workers, "cpu", lambda run: size)
    assert sorted(own.key for group in populations for own in group) == sorted(
        own.key for own in learners
    )
    for group in populations:
        assert len({own.run.network for own in group}) == 1
        assert len(group) == 1 or len(group) <= min(32, POPULATION_BYTES["cpu"] / size)


def test_arms_of_one_shape_train_together():
    learners = [Learner(str(i), run, 0) for i, run in enumerate(RUNS)]
    assert [len(group) for group in plan(learners, 1, "cpu", lambda run: 1)] == [2, 1]


def test_a_slow_environment_trains_in_smaller_populations_with_the_same_results(
    in_process, monkeypatch
):
    settings, sizes, start = TINY | {"seeds": 3, "pretrain.episodes": 0}, [], worker._start
    monkeypatch.setattr(
        worker, "_start", lambda work, own: sizes.append(len(own)) or start(work, own)
    )
    together = train("toy_envs:Recall-v0", settings)
    monkeypatch.setattr(pace, "LIMIT_SECONDS", 0)
    monkeypatch.setattr(pace, "AIM_SECONDS", 0)
    assert train("toy_envs:Recall-v0", settings).telemetry.equals(together.telemetry)
    assert sizes == [3] * 3 + [1] * 9
