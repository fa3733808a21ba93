from functools import partial

import gymnasium
import numpy as np
import pytest
from training import (
    BACKENDS,
    SLOTS,
    advance,
    checkpoint_of,
    config_of,
    evaluate,
    start,
    toy,
    train,
    weights,
)

from ppo_anneal.envs.datasets import Recording
from ppo_anneal.policy.policy import backend_of
from ppo_anneal.ppo.checkpoint import decode


def offline(method, *settings, steps=300):
    return config_of(
        {
            "pretrain": {
                "method": method,
                "dataset": "given",
                "gradient_steps": steps,
                "lr": 0.01,
                "batch_size": 64,
            }
        },
        *settings,
    )


def episode(observations, actions, rewards, terminated=True):
    rows = partial(np.array, dtype=np.float32)
    return Recording(
        rows(observations).reshape(len(rewards) + 1, -1),
        rows(actions).reshape(len(rewards), -1),
        np.array(rewards, float),
        terminated,
    )


def fitted(run, dataset, observation):
    """The policy's outputs and the critic's value for one observation, after pretraining."""
    backend = backend_of(decode(train(run, phase="pretrain", dataset=dataset)[1], ""), None)
    inputs = backend.agent.network_inputs(np.float32([observation]))
    outputs, values, _ = backend.forward(*inputs, np.zeros((1, 0), np.float32))
    return outputs[0], backend.agent.denormalize_values(values).item()


def balanced_cartpole(seed):
    env = gymnasium.make("CartPole-v1")
    seen, actions, ended = [env.reset(seed=seed)[0]], [], False
    while not ended:
        actions.append(int(seen[-1] @ [0.05, 0.3, 3, 1] > 0))
        observation, _, fell, out_of_time, _ = env.step(actions[-1])
        seen.append(observation)
        ended = fell or out_of_time
    return episode(seen, actions, [1] * len(actions), fell)


def test_imitating_twenty_good_cartpole_episodes_scores_400_before_ppo():
    run = config_of(
        {
            "pretrain": {"method": "imitation", "dataset": "given", "gradient_steps": 500},
            "env.normalize_observations": True,
        },
        base={},
    )
    dataset = [balanced_cartpole(seed) for seed in range(20)]
    rows, checkpoint = train(run, phase="pretrain", dataset=dataset)
    assert rows[-1]["pretrain/held_out_policy_loss"] < rows[0]["pretrain/held_out_policy_loss"]
    assert np.mean([own["return"] for own in evaluate(run, checkpoint)]) >= 400
    handed = start(run, parent=checkpoint).agent.observation_rms
    assert handed.count.item() == sum(len(own.observations) for own in dataset)


@pytest.mark.parametrize("method", ["value", "imitation", "iql"])
@pytest.mark.parametrize(
    ("terminated", "value"), [(True, 1), (False, 2)], ids=["terminated", "time limit"]
)
def test_a_time_limit_is_not_an_end(method, terminated, value):
    run = offline(
        method, toy("Counter"), {"ppo.gamma": 0.5}, steps=1200 if method == "iql" else 800
    )
    # The second episode only gives the returns a spread to be normalised by.
    dataset = [episode([0, 0], [0], [1], terminated), episode([1, 1], [0], [0])] * 5
    assert fitted(run, dataset, [0])[1] == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("shared", [False, True])
def test_value_with_a_dataset_leaves_the_policy_alone(shared):
    run = offline("value", toy("Counter"), {"network.shared": shared}, steps=5)
    checkpoint = train(run, phase="pretrain", dataset=[episode([1, 2], [0], [1])])[1]
    assert np.array_equal(
        weights(checkpoint, ("policy", "shared")),
        weights(checkpoint_of(start(run)), ("policy", "shared")),
    )


@pytest.mark.parametrize("continuous", [False, True])
def test_iql_prefers_the_rare_good_action_where_imitation_copies_the_common_one(continuous):
    env = {"env.id": "Pendulum-v1"} if continuous else toy("Spaces")
    dataset = [episode([[1, 0, 0]] * 2, [good], [10 * good]) for good in [0, 0, 0, 1] * 10]
    chosen = {}
    for method in ("imitation", "iql"):
        outputs, _ = fitted(offline(method, env, steps=600), dataset, [1, 0, 0])
        chosen[method] = outputs[0].item() if continuous else outputs.softmax(0)[1].item()
    assert chosen["imitation"] < 0.4
    assert chosen["iql"] > 0.9


@pytest.mark.parametrize("chunk", [2, 16])
def test_imitation_teaches_an_lstm_to_recall(chunk):
    run = offline(
        "imitation",
        toy("Recall"),
        {"network.lstm": 8, "network.lstm_chunk": chunk, "evaluate.episodes": 20},
    )
    dataset = [episode([2 * cue - 1, 0, 0, 0], [cue] * 3, [0, 0, 1]) for cue in [0, 1] * 5]
    checkpoint = train(run, phase="pretrain", dataset=dataset)[1]
    assert {own["return"] for own in evaluate(run, checkpoint)} == {1}


def test_imitation_trains_only_the_heads_in_use():
    pruning = episode(np.ones((3, 43)), [[3, 1, 5, 0, 0, 0, 2, 4]] * 2, [0, 0])
    checkpoint = train(offline("imitation", SLOTS, steps=5), phase="pretrain", dataset=[pruning])[1]
    biases = np.split(
        decode(checkpoint, "")["weights"]["policy.head.bias"], np.cumsum([6, 3, 13, 4, 3, 3, 4])
    )
    assert [bool(own.any()) for own in biases] == [
        True,
        True,
        False,
        False,
        False,
        False,
        True,
        True,
    ]


def test_imitation_obeys_the_masks_in_its_dataset():
    """Action 1 was only ever taken when it was forced, which says nothing in its favour."""
    free, forced = (episode([[1, 0, 0]] * 2, [action], [0]) for action in (0, 1))
    forced = forced._replace(action_masks=np.array([[False, True, False]]))
    outputs, _ = fitted(offline("imitation", toy("Spaces")), [free, *[forced] * 3] * 5, [1, 0, 0])
    assert outputs.softmax(0)[0] > 0.9


@pytest.mark.parametrize(("method", "lstm"), [("value", None), ("iql", None), ("imitation", 4)])
def test_resuming_changes_no_bit_and_the_backends_agree(method, lstm):
    settings = {
        "network.lstm": lstm,
        "env.normalize_rewards": True,
        "env.normalize_observations": True,
    }
    run, generator = offline(method, settings, steps=130), np.random.default_rng(0)
    dataset = [
        episode(
            generator.normal(size=(n + 1, 4)),
            generator.integers(2, size=n),
            generator.random(n),
            n < 20,
        )
        for n in (5, 16, 40)
    ]
    options = {"phase": "pretrain", "dataset": dataset}
    trainer = start(run, **options)
    early = advance(trainer, 1)
    resumed = start(run, saved=trainer.blobs(), **options)
    assert (early + advance(resumed), checkpoint_of(resumed)) == train(run, **options)

    short = offline(method, settings, steps=8)
    ours, reference = (train(short, backend=each, **options) for each in BACKENDS)
    np.testing.assert_allclose(weights(ours[1]), weights(reference[1]), atol=2e-4)
    for name, loss in reference[0][0].items():
        assert ours[0][0][name] == (loss and pytest.approx(loss, rel=1e-3))
