"""ONNX, batches of environments, and `play`."""

from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from PIL import Image
from projects import write_params
from training import SLOTS, config_of, toy, train

from ppo_anneal import InputError, load_policy
from ppo_anneal.envs.gymnasium_vec_env import _info_of
from ppo_anneal.envs.interface import Interface, attribute
from ppo_anneal.policy.export import to_onnx
from ppo_anneal.ppo.checkpoint import decode

WILD = {"ppo.policy_lr": 0.03, "env.normalize_observations": True}  # so that actions vary
POLICIES = {
    "offset": toy("Spaces", action="small_dtype", observation="nested") | {"ppo.policy_lr": 0},
    "scaled box, lstm": toy("Spaces", action="box")
    | {"env.scale_actions": True, "network.lstm": 4},
    "integer box": toy("Spaces", action="integer_box") | {"network.activation": "elu"},
    "multi-discrete": toy("Spaces", action="multi_discrete"),
    "nested": toy("Spaces", action="nested"),
    "mask in info": {"env.id": "Taxi-v4", "env.normalize_observations": False},
    "mask in observation": toy("ObservedMask"),
    "operations": SLOTS | {"network.lstm": 4, "network.shared": True},
    "cnn": toy("Pictures", shape=[7, 7, 3], in_dict=True) | {"network.encoder": "cnn"},
}


def saved_policy(settings):
    config = config_of(WILD, settings)
    Path("a.pt").write_bytes(train(config)[1])
    return lambda: gymnasium.make(config.env.id, disable_env_checker=True, **config.env.kwargs)


def mask_of(env, info):
    ask = attribute(env, "action_masks")
    return ask() if ask else info.get("action_mask")


def as_row(action):
    """An action's numbers, in the order of its space."""
    if isinstance(action, dict | tuple):
        return np.concatenate(
            [*map(as_row, action.values() if isinstance(action, dict) else action)]
        )
    return np.ravel(action)


@pytest.mark.parametrize("kind", POLICIES)
def test_under_onnxruntime_it_acts_as_the_policy_does(kind, here):
    env = saved_policy(POLICIES[kind])()
    model, names = to_onnx(decode(Path("a.pt").read_bytes(), "a.pt"), None, None, True)
    assert ("action_mask" in names) == (kind in ("mask in info", "operations"))
    session, policy = onnxruntime.InferenceSession(model), load_policy("a.pt", env)
    interface, shapes = Interface.of(env), {each.name: each.shape for each in session.get_inputs()}
    over, actions = True, []
    for step in range(60):
        if over:
            observation, info = env.reset(seed=step)
            policy.reset()
            inputs = {name: np.zeros((2, *shapes[name][1:]), np.float32) for name in names}
        inputs["observation"][1] = spaces.flatten(env.observation_space, observation)
        if "action_mask" in names:
            legal = np.ones(interface.heads.mask_shape, bool)
            interface.read_mask(observation, mask_of(env, info), legal)
            inputs["action_mask"] = np.stack([legal] * 2).reshape(2, *shapes["action_mask"][1:])
        action, *state = session.run(None, inputs)
        inputs |= dict(zip(["state"], state, strict=False))
        actions.append(policy.act(observation, action_mask=mask_of(env, info)))
        np.testing.assert_allclose(np.ravel(action[1]), as_row(actions[-1]), atol=1e-5, rtol=0)
        observation, _, *ending, info = env.step(actions[-1])
        over = any(ending) or step % 7 == 6
    assert len({tuple(as_row(action)) for action in actions}) > (kind != "mask in observation")


@pytest.mark.parametrize("kind", ["scaled box, lstm", "nested", "mask in info", "operations"])
def test_a_batch_acts_as_a_policy_for_each_environment_would(kind, here):
    make = saved_policy(POLICIES[kind])
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda n=n: gymnasium.wrappers.TimeLimit(make(), n) for n in (2, 3, 4)],
        autoreset_mode="SameStep",
    )
    batched, *singles = (load_policy("a.pt") for _ in range(4))
    (observations, infos), starts = envs.reset(seed=0), np.ones(3, bool)
    for _ in range(12):
        masks = infos.get("action_mask")
        actions = batched.act_batch(observations, action_masks=masks, episode_starts=starts)
        each = gymnasium.vector.utils.iterate(envs.action_space, actions)
        for index, (single, action) in enumerate(zip(singles, each, strict=True)):
            if starts[index]:
                single.reset()
            mask = _info_of(infos, index, ["action_mask"]).get("action_mask")
            pair = action, single.act(observations[index], action_mask=mask)
            flat = [spaces.flatten(envs.single_action_space, each) for each in pair]
            np.testing.assert_allclose(*flat, atol=1e-5)
        observations, _, terminated, truncated, infos = envs.step(actions)
        starts = terminated | truncated
    with pytest.raises(InputError, match="one of each for every environment"):
        batched.act_batch(observations, episode_starts=[True])


def test_given_a_folder_export_takes_the_best_seed_and_says_which(cli, here):
    write_params(here, {"seeds": 4})
    cli("train --out a")
    best = pd.read_csv("a/data/evaluate/episodes.csv").groupby("seed")["return"].mean().idxmax()
    assert f"Taking seed {best}, the best of 4" in cli("export a/models/ppo --out best.onnx")
    cli(f"export a/models/ppo/seed_{best}.pt")
    assert Path("best.onnx").read_bytes() == Path("policy.onnx").read_bytes()


def test_play_prints_the_returns_of_evaluation_and_writes_a_gif(cli, here):
    write_params(here, {"seeds": 1})
    cli("train --out a")
    output = cli("play a --episodes 2 --out policy.gif")
    lengths = [int(line.split()[-2]) for line in output.splitlines() if line.startswith("episode")]
    assert f"episode 2: return {lengths[1]}.0 in" in output
    with Image.open("policy.gif") as gif:
        assert (gif.size, gif.n_frames > sum(lengths) / 2) == ((600, 400), True)
    assert "trained with another env.kwargs" in cli("play a -S env.kwargs.max_episode_steps=5")
    assert "ends in .gif" in cli("play a --out policy.mp4", code=2)


def test_a_policy_says_so_when_it_is_loaded_without_its_wrappers(cli, here, recwarn):
    wrappers = ["gymnasium.wrappers:NormalizeObservation"]
    write_params(here, {"seeds": 1, "env.wrappers": wrappers})
    cli("train --out a")
    path, bare = "a/models/ppo/seed_0.pt", gymnasium.make("CartPole-v1")
    for env in (None, bare):
        with pytest.warns(UserWarning, match="trained under the wrappers .*NormalizeObservation"):
            load_policy(path, env)
    recwarn.clear()
    load_policy(path, gymnasium.wrappers.NormalizeObservation(bare))
    assert not recwarn
    assert "warning" not in cli(f"play {path}")
    assert "-S 'env.wrappers=" in cli(f"play {path} -S env.wrappers=[]")
