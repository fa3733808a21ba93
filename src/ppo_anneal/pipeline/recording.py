"""Record episodes of a trained or a random policy as a Minari dataset."""

import copy
import re
import tempfile
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.adapter import describe
from ppo_anneal.envs.interface import Interface, attribute
from ppo_anneal.envs.making import make_env
from ppo_anneal.learning.acting import draw_choices
from ppo_anneal.learning.policy import Policy, decide, load_policy
from ppo_anneal.pipeline.preflight import load_project
from ppo_anneal.pipeline.runs.datasets import import_minari
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.settings.errors import InputError, RunError, refuse
from ppo_anneal.settings.parsing import parse
from ppo_anneal.settings.streams import environment_keys, episode_seeds, stream


class RandomPolicy:
    """Uniform over legal choices, and within the bounds of a Box that has them."""

    def __init__(self, interface: Interface, seed: int) -> None:
        self._interface, self._generator = interface, stream(seed, "random policy")

    def reset(self, seed: int | None = None) -> None:
        """It remembers nothing."""

    def act(self, observation: Any, deterministic: bool = True, action_mask: Any = None) -> Any:
        heads = self._interface.heads
        outputs, draws = np.zeros((1, heads.outputs)), draw_choices(heads, self._generator, 1)
        for leaf in self._interface.actions.leaves:
            if isinstance(leaf.space, spaces.Box) and leaf.space.is_bounded():
                draws[0, leaf.heads[0].centre] = self._generator.uniform(
                    leaf.space.low, leaf.space.high
                ).ravel()
        return decide(self._interface, outputs, action_mask, draws)


def record(
    data: dict[str, Any],
    out: Path,
    checkpoint: Path | None,
    episodes: int,
    random_episodes: int,
    sample: bool,
    seed: int,
) -> list[float]:
    """Returns each episode's return. The folder appears only once it is complete."""
    minari = import_minari()
    if out.exists():
        raise InputError(f"{out} exists, and record overwrites nothing")
    refuse(parse(data)[1])
    # The environment never comes from the checkpoint: a file must not choose code to run.
    run = load_project(
        {key: data[key] for key in ("env", "evaluate") if key in data}, Path(), Tasks()
    ).params
    with closing(make_env(run.env)) as env:
        for name, value in run.env.attributes_at(1.0).items():
            env.set_wrapper_attr(name, value)
        interface = Interface.of(env)
        random = RandomPolicy(interface, seed)
        players = [load_policy(checkpoint, env) if checkpoint else random] * episodes + [
            random
        ] * random_episodes
        seeds = episode_seeds(environment_keys(seed, "record", 1), np.arange(len(players))).tolist()
        out.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=out.parent, prefix=".recording-") as scratch,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # Minari remarks on any spec that it cannot serialise
            folder = Path(scratch, "dataset").resolve()  # Minari mishandles a relative path
            folder.mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                folder / "data",
                env.observation_space,
                env.action_space,
                env.spec,
                jpeg_encoding=False,
            )
            name = re.sub(r"[^\w-]", "_", out.name)
            name = name if re.search(r"-v\d+$", name) else f"{name}-v0"
            storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
            returns: list[float] = []
            for player, own in zip(players, seeds, strict=True):
                where = f"the environment {run.env.id} failed in episode {len(returns)}"
                try:
                    episode = _play(env, player, own, sample, run.evaluate.max_episode_steps)
                except Exception as error:
                    raise RunError(f"{where}: {describe(error)}") from error
                _require_finite(episode, interface, where)
                episode |= {key: _stack(episode[key]) for key in ("observations", "actions")}
                storage.update_episodes([minari.data_collector.EpisodeBuffer(**episode)])
                returns.append(sum(episode["rewards"]))
            folder.rename(out)
    return returns


def _play(
    env: gymnasium.Env, player: Policy | RandomPolicy, seed: int, sample: bool, limit: int
) -> dict[str, Any]:
    observation, info = env.reset(seed=seed)
    player.reset(seed)
    ask = attribute(env, "action_masks")
    observations, actions = [copy.deepcopy(observation)], []
    rewards: list[float] = []
    terminated = truncated = False
    while not (terminated or truncated or len(rewards) == limit):
        mask = info.get("action_mask")
        action = player.act(
            observation, not sample, ask() if mask is None and callable(ask) else mask
        )
        actions.append(copy.deepcopy(action))
        observation, reward, terminated, truncated, info = env.step(action)
        observations.append(copy.deepcopy(observation))
        rewards.append(np.asarray(reward, float).item())
    earlier = [False] * (len(rewards) - 1)
    return {
        "seed": seed,
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "terminations": [*earlier, bool(terminated)],
        "truncations": [*earlier, bool(truncated or not terminated)],
    }


def _require_finite(episode: dict[str, Any], interface: Interface, where: str) -> None:
    observations = [interface.flatten(own) for own in episode["observations"]]
    for field, first, values in (
        ("observation", 0, observations),
        ("reward", 1, episode["rewards"]),
    ):
        if len(bad := np.argwhere(~np.isfinite(values))):
            raise RunError(f"{where}: its {field} at step {bad[0, 0] + first} is not finite")


def _stack(items: list[Any]) -> Any:
    """Minari nests like the space, with all steps at the leaves."""
    if isinstance(items[0], dict):
        return {key: _stack([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(_stack(list(part)) for part in zip(*items, strict=True))
    return items if isinstance(items[0], str) else np.array(items)
