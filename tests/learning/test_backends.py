"""The compiled backend against the torch reference, over whole updates."""

import pytest
from backend_cases import CLIPPING, OPTIONS, assert_same
from hypothesis import given, settings
from hypothesis import strategies as st
from training import BACKENDS, config_of, iterate, start, toy, train

from ppo_anneal.ppo.batch import Hyperparameters, shuffle


def on_both(config, **options):
    return [train(config, backend=backend, **options) for backend in BACKENDS]


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_gives_the_references_updates(option):
    ours, theirs = on_both(config_of(CLIPPING, OPTIONS[option]))
    assert_same(ours, theirs)
    for clip in ("clip_fraction", "value_clip_fraction"):
        assert any(row[f"train/{clip}"] for row in ours[0])
    assert any(row["train/value_grad_norm"] > 0.3 for row in ours[0])
    assert ("kl stop" in option) == any(row["train/kl_stopped"] for row in ours[0])


@pytest.mark.parametrize("option", ["default", "shared", "lstm", "shared lstm", "gaussian"])
def test_value_pretraining_gives_the_references_updates(option):
    config = config_of(CLIPPING, OPTIONS[option], {"pretrain.max_steps": 96})
    assert_same(*on_both(config, phase="pretrain"))


WIDTHS = st.lists(st.integers(1, 35), max_size=3)


@settings(max_examples=40)
@given(
    network=st.fixed_dictionaries(
        {
            "hidden": WIDTHS,
            "shared": st.booleans(),
            "activation": st.sampled_from(["relu", "tanh", "elu"]),
            "lstm": st.none() | st.integers(1, 19),
            "lstm_chunk": st.integers(1, 9),
        }
    ),
    features=st.integers(1, 35),
    choices=st.lists(st.integers(1, 19), max_size=2),
    dimensions=st.integers(1, 9),
    num_envs=st.integers(1, 19),
    rollout_steps=st.integers(2, 9),
    minibatch_size=st.integers(7, 150),
)
def test_shapes_that_fit_no_vector_width(
    network, features, choices, dimensions, num_envs, rollout_steps, minibatch_size
):
    config = config_of(
        CLIPPING,
        toy("Sized", features=features, choices=choices, dimensions=dimensions),
        {"network": network, "env.num_envs": num_envs, "ppo.minibatch_size": minibatch_size},
        {"ppo.rollout_steps": rollout_steps, "ppo.total_steps": 2 * num_envs * rollout_steps},
        {"ppo.policy_lr": 3e-4, "ppo.value_lr": 3e-4, "ppo.epochs": 1},
    )
    assert_same(*on_both(config))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b, o: (b._replace(observations=b.observations[:, :3].copy()), o), "observations"),
        (lambda b, o: (b._replace(observations=b.observations.astype(float)), o), "float32"),
        (lambda b, o: (b._replace(action_masks=b.action_masks[:, :1]), o), "action_masks"),
        (lambda b, o: (b._replace(advantages=b.advantages[:5]), o), "advantages"),
        (lambda b, o: (b._replace(value_weights=b.value_weights[:5]), o), "value_weights"),
        (lambda b, o: (b, o._replace(permutations=o.permutations + 1)), "past the batch"),
        (lambda b, o: (b, o._replace(permutations=o.permutations - 1)), "positive"),
        (lambda b, o: (b, o._replace(size=0)), "positive"),
    ],
)
def test_shapes_are_checked_before_a_kernel_sees_them(damage, message):
    trainer = start(config_of())
    batch, order = iterate(trainer).batch, shuffle(trainer.collector, 0)
    with pytest.raises(ValueError, match=message):
        trainer.backend.update(*damage(batch, order), Hyperparameters.of(config_of().ppo), False)


def test_a_rollout_of_another_network_is_refused():
    trainer, other = start(config_of()), start(config_of({"env.id": "Acrobot-v1"}))
    with pytest.raises(ValueError, match="observations"):
        trainer.backend.act(
            other.collector.rollout, 0, trainer.envs, other.collector.lstm_state, None
        )
    with pytest.raises(ValueError, match="outside a rollout"):
        other.backend.act(other.collector.rollout, 16, other.envs, other.collector.lstm_state, None)
