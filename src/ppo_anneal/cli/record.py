"""`ppo-anneal record`: save the episodes of a policy or of the user's rule as a Minari dataset."""

import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo_anneal.analysis.formatting import short
from ppo_anneal.cli.policies import loaded_policy, policy_config, require_fit
from ppo_anneal.envs.datasets import import_minari
from ppo_anneal.envs.interface import MASK, Interface
from ppo_anneal.envs.random_streams import environment_keys, episode_seed
from ppo_anneal.envs.spaces import leaves, part_at, part_name
from ppo_anneal.errors import InputError
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.policy.episodes import Played, RandomPolicy, RulePolicy, open_playground
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.ppo.phases.reference import Rule

STORABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)


def record(
    data: dict[str, Any],
    out: Path,
    path: Path | None,
    reference: bool,
    episodes: int,
    random_episodes: int,
    sample: bool | None,
    seed: int,
) -> None:
    """Record the checkpoint at `path`, the rule or a random policy. `out` appears only whole."""
    minari, config = import_minari(), policy_config(data, sample)
    if out.exists():
        raise InputError(f"{out} exists, and record overwrites nothing")
    if reference and path:
        raise InputError("--reference records your rule in place of a checkpoint: give only one")
    if reference and not config.evaluate.reference:
        raise InputError("--reference needs your rule: set evaluate.reference to module:function")
    with open_playground(config.env) as playground, warnings.catch_warnings():
        env, interface = playground.env.env, playground.interface
        (key,) = environment_keys(seed, "record", 1)
        _require_storable(env)
        random = RandomPolicy(interface, seed)
        player: Any = random
        if path:
            checkpoint = read_checkpoint(path)
            require_fit(checkpoint, interface, config)
            player = loaded_policy(checkpoint, playground, config)
        elif reference:
            player = RulePolicy(Rule(str(config.evaluate.reference)), playground)
        warnings.simplefilter("ignore")  # Minari remarks on any spec that it cannot serialise
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".recording-") as scratch:
            folder = Path(scratch, "dataset").resolve()  # Minari mishandles a relative path
            folder.mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                folder / "data",
                env.observation_space,
                env.action_space,
                _spec(env),
                jpeg_encoding=False,
            )
            storage.update_metadata(
                {"dataset_id": _dataset_id(out), "minari_version": minari.__version__}
            )
            returns = []
            for number, policy in enumerate([player] * episodes + [random] * random_episodes):
                reset_seed = episode_seed(key, number)
                played = playground.play(policy, reset_seed, config.evaluate.max_episode_steps)
                buffer = minari.data_collector.EpisodeBuffer(
                    seed=reset_seed, **_fields(played, interface)
                )
                storage.update_episodes([buffer])
                returns.append(sum(played.rewards))
            folder.rename(out)
    print(f"Wrote {len(returns)} episodes, mean return {short(float(np.mean(returns)))}, to {out}")


def _require_storable(env: Any) -> None:
    for kind, space in (("observation", env.observation_space), ("action", env.action_space)):
        for path, part in leaves(space):
            name = part_name(f"its {kind}", path)
            if not isinstance(part, STORABLE):
                problem = f"{name} is a {type(part).__name__}, which Minari cannot store"
            elif any(_is_reserved(key, space, path[:depth]) for depth, key in enumerate(path)):
                problem = f"{name} has a key that Minari cannot store: it must be text, with no /"
            else:
                continue
            raise InputError(
                f"{problem}. Change the space with a wrapper under env.wrappers, such as"
                " gymnasium.wrappers:FlattenObservation"
            )


def _is_reserved(key: Any, space: Any, above: tuple[Any, ...]) -> bool:
    return isinstance(part_at(space, above), spaces.Dict) and (
        not isinstance(key, str) or "/" in key or key in ("", ".")
    )


def _spec(env: Any) -> Any:
    """Return the environment's spec, or None if JSON cannot hold it, as when it names a class."""
    try:
        return env.spec.to_json() and env.spec
    except (AttributeError, TypeError, ValueError):
        return None


def _dataset_id(out: Path) -> str:
    """Minari lists a dataset only if its id is its folder's name, and that ends in a version."""
    name = re.sub(r"[^\w-]", "_", out.name)
    name = name if re.search(r"-v\d+$", name) else f"{name}-v0"
    if name != out.name:
        warn(f"note: for Minari's own tools to list the dataset, name its folder {name}")
    return name


def _fields(played: Played, interface: Interface) -> dict[str, Any]:
    earlier = [False] * (len(played.rewards) - 1)
    fields = {
        "observations": _stack(played.observations, interface.observations.space),
        "actions": _stack(played.actions, interface.actions.space),
        "rewards": played.rewards,
        "terminations": [*earlier, played.terminated],
        "truncations": [*earlier, played.truncated or not played.terminated],
    }
    if any(mask is not None for mask in played.masks):
        legal = np.ones((len(played.masks), *interface.heads.mask_shape), bool)
        for mask, out in zip(played.masks, legal, strict=True):
            interface.mask_reader.read(mask, out)
        flat = legal[:, :, interface.mask_reader.logits].astype(np.int8)
        fields["infos"] = {MASK: flat if interface.heads.table else flat[:, 0]}
    return fields


def _stack(items: list[Any], space: Any) -> Any:
    """Minari nests like the space, with all steps at the leaves."""
    if isinstance(space, spaces.Dict):
        return {key: _stack([item[key] for item in items], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(
            _stack([item[index] for item in items], part) for index, part in enumerate(space)
        )
    return (
        items
        if isinstance(space, spaces.Text)
        else np.array([np.reshape(item, space.shape) for item in items])
    )
