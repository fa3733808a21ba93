"""What `play`, `evaluate`, `export` and `record` share.

Code comes from the settings, never from a checkpoint: a file must not choose what is imported.
"""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.config.dotted import has_key, merge
from ppo_anneal.config.overrides import write_overrides
from ppo_anneal.config.parsing import valid_project
from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, find_spec
from ppo_anneal.envs.probe import naming_failures, probe_environment
from ppo_anneal.errors import InputError
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import import_user_envs
from ppo_anneal.policy.episodes import Playground
from ppo_anneal.policy.policy import Policy, missing_wrappers
from ppo_anneal.policy.selection import CommonEpisodes
from ppo_anneal.ppo.checkpoint import Checkpoint, acts_greedily, read_checkpoint
from ppo_anneal.ppo.probed_inputs import encoder_class

Checkpoints = dict[Path, Checkpoint]


def read_checkpoints(path: Path) -> Checkpoints:
    """Read one file, or every seed of a folder of results or of checkpoints."""
    if not path.is_dir():
        return {path: read_checkpoint(path)}
    for folder in (path, path / "ppo", path / "models/ppo"):
        files = sorted(folder.glob("seed_*.pt"), key=lambda file: (len(file.name), file.name))
        if files:
            return {file: read_checkpoint(file) for file in files}
    raise InputError(f"{path} holds no checkpoints: give the folder of a seed_<n>.pt, or that file")


def policy_config(
    data: dict[str, Any], sample: bool | None, checkpoint: Checkpoint | None = None
) -> PPOConfig:
    """Check the settings, and let `--sample` or `--greedy` override `evaluate.deterministic`.

    If they name no environment, take the checkpoint's, unless that would import code.
    """
    if checkpoint and not has_key(data, "env.id"):
        env = checkpoint["settings"]["env"]
        if ":" not in env["id"] and env["id"] != FACTORY:
            keys = [key for key in ("id", "kwargs", "curriculum", "metrics") if key in env]
            data = merge({"env": {key: env[key] for key in keys}}, data)
    config = valid_project(data).configured.config
    if not isinstance(config, PPOConfig):
        raise InputError(
            "this command is for our own PPO's policies, and params.yaml has a trainer"
        )
    import_user_envs()
    if sample is None:
        return config
    return config.with_settings({"evaluate.deterministic": not sample})


def common_episodes(config: PPOConfig) -> CommonEpisodes:
    """Try the environment, and return its episodes, which are played as `config.evaluate` says."""
    with naming_failures(config.env):
        source = find_spec(config.env.id)
    env = config.env.model_copy(update={"train_wrappers": ()})
    environment = Environment(env, source, probe_environment(env, source))
    return CommonEpisodes(environment, config.evaluate, encoder_class(config))


def episodes_for(checkpoint: Checkpoint, config: PPOConfig) -> CommonEpisodes:
    """Return the episodes of today's environment, once the checkpoint is known to fit it."""
    episodes = common_episodes(config)
    require_fit(checkpoint, Interface(episodes.environment.traits.description), config)
    return episodes


def task_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of `env` that say which task is played."""
    return {key: settings["env"][key] for key in ("id", "kwargs", "wrappers")}


def task_in_words(config: PPOConfig) -> str:
    details = [f"{key}={_as_json(value)}" for key, value in config.env.kwargs.items()]
    details += [wrapper.name for wrapper in config.env.wrappers]
    return f"{config.env.id} ({', '.join(details)})" if details else config.env.id


def require_fit(checkpoint: Checkpoint, interface: Interface, config: PPOConfig) -> None:
    """Refuse a checkpoint for other spaces, and warn if it was trained in another environment."""
    source = checkpoint["source"]
    theirs, ours = task_of(checkpoint["settings"]), task_of(config.plain())
    overrides = write_overrides({f"env.{key}": value for key, value in theirs.items() if value})
    hint = f" It says that it was trained with {shlex.join(overrides)}"
    try:
        interface.require_same(Interface(checkpoint["interface"]), source)
    except InputError as error:
        raise InputError(f"{error}.{hint}") from None
    changed = [key for key in theirs if theirs[key] != ours[key]]
    if message := missing_wrappers(checkpoint, interface):
        warn(f"warning: {message}{hint}")
        changed = [key for key in changed if key != "wrappers"]
    if changed and theirs["id"] != FACTORY:
        keys = " and ".join(f"env.{key}" for key in changed)
        values = "; ".join(each for key in changed for each in _changes(key, theirs, ours))
        warn(f"warning: {source} was trained with another {keys}: {values}.")


def _changes(key: str, theirs: dict[str, Any], ours: dict[str, Any]) -> Iterator[str]:
    """Name each value under that key of `env` that has changed, with the old and the new one."""
    old, new = ({key: env[key]} if key != "kwargs" else env[key] for env in (theirs, ours))
    for name in old | new:
        was, now = (_as_json(each[name]) if name in each else "unset" for each in (old, new))
        if was != now:
            yield f"{name} was {was}, and is now {now}"


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def loaded_policy(checkpoint: Checkpoint, playground: Playground, config: PPOConfig) -> Policy:
    policy = Policy(checkpoint, encoder_class(config))
    policy.deterministic = acts_greedily(checkpoint, config.evaluate.deterministic)
    policy._interface.adopt_space(playground.env.env)
    return policy


def pick_checkpoint(checkpoints: Checkpoints, episodes: CommonEpisodes) -> Checkpoint:
    """Return the seed that does best when all play the same episodes, and say which it is."""
    if len(checkpoints) == 1:
        return next(iter(checkpoints.values()))
    best = episodes.select_best(checkpoints)
    sentence = (
        f"Taking seed {checkpoints[best.file]['seed']}, the best of {len(checkpoints)} on"
        f" {best.episodes} episodes that serve only to choose: {best.file}."
    )
    if best.rivals:
        sentence += f" {counted(best.rivals, 'other seed')} may be as good."
    print(sentence)
    return checkpoints[best.file]
