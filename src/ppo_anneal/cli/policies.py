"""What `play`, `evaluate`, `export` and `record` share.

Code comes from the settings, never from a checkpoint: a file must not choose what is imported.
"""

import shlex
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.config.dotted import has_key, merge
from ppo_anneal.config.overrides import write_overrides
from ppo_anneal.config.parsing import valid_project
from ppo_anneal.config.ppo import FACTORY, Env, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, find_spec
from ppo_anneal.envs.probe import naming_failures, probe_environment
from ppo_anneal.errors import InputError
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import import_user_envs
from ppo_anneal.policy.episodes import Playground
from ppo_anneal.policy.policy import Policy, missing_wrappers
from ppo_anneal.policy.selection import CommonEpisodes
from ppo_anneal.ppo.checkpoint import Checkpoint, read_checkpoint
from ppo_anneal.ppo.phases.action_choice import acts_greedily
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


def common_episodes(config: PPOConfig, env: Env) -> CommonEpisodes:
    """Try `env`, and return its episodes, which are played as `config.evaluate` says."""
    with naming_failures(env):
        source = find_spec(env.id)
    env = env.model_copy(update={"train_wrappers": ()})
    environment = Environment(env, source, probe_environment(env, source))
    return CommonEpisodes(environment, config.evaluate, encoder_class(config))


def require_fit(checkpoint: Checkpoint, interface: Interface, config: PPOConfig) -> None:
    """Refuse a checkpoint for other spaces, and warn if it was trained in another environment."""
    source, ours = checkpoint["source"], config.plain()["env"]
    theirs = {key: checkpoint["settings"]["env"][key] for key in ("id", "kwargs", "wrappers")}
    overrides = write_overrides({f"env.{key}": value for key, value in theirs.items() if value})
    hint = f" It says that it was trained with {shlex.join(overrides)}"
    try:
        interface.require_same(Interface(checkpoint["interface"]), source)
    except InputError as error:
        raise InputError(f"{error}.{hint}") from None
    changed = [f"env.{key}" for key in theirs if theirs[key] != ours[key]]
    if message := missing_wrappers(checkpoint, interface):
        warn(f"warning: {message}{hint}")
    elif changed and theirs["id"] != FACTORY:
        warn(f"warning: {source} was trained with another {' and '.join(changed)}.{hint}")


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
        f"Taking seed {checkpoints[best.file]['seed']}, the best of {len(checkpoints)} on the same"
        f" {best.episodes} episodes: {best.file}."
    )
    if best.rivals:
        sentence += f" {counted(best.rivals, 'other seed')} may be as good."
    print(sentence)
    return checkpoints[best.file]
