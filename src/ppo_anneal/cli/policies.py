"""What `play`, `export` and `record` share. Code comes from the settings, never from a checkpoint:
a file must not choose what is imported."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import short
from ppo_anneal.config.overrides import write_overrides
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import find_spec
from ppo_anneal.envs.probe import naming_failures
from ppo_anneal.errors import InputError, refuse
from ppo_anneal.outputs.files import read_csv
from ppo_anneal.outputs.summaries import EvaluationMetrics
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import import_user_envs
from ppo_anneal.policy.episodes import Playground, open_playground
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.ppo.probed_inputs import encoder_class


def checked_config(data: dict[str, Any]) -> PPOConfig:
    project, problems = parse(data)
    refuse(problems)
    if not isinstance(project.configured.config, PPOConfig):
        raise InputError(
            "this command is for our own PPO's policies, and params.yaml has a trainer"
        )
    import_user_envs()
    return project.configured.config


@contextmanager
def opened_playground(
    data: dict[str, Any], **kwargs: Any
) -> Iterator[tuple[PPOConfig, Playground]]:
    config = checked_config(data)
    with naming_failures(config.env):
        source = find_spec(config.env.id)
    with open_playground(config.env, source, **kwargs) as playground:
        yield config, playground


def loaded_policy(path: Path, env: Any, config: PPOConfig) -> Any:
    """As `load_policy`, with the settings that would put a mismatch right."""
    from ppo_anneal.policy.policy import Policy, missing_wrappers

    checkpoint = read_checkpoint(path)
    trained_in = {
        f"env.{key}": checkpoint["settings"]["env"][key] for key in ("id", "kwargs", "wrappers")
    }
    arguments = shlex.join(
        write_overrides({key: value for key, value in trained_in.items() if value})
    )
    hint = f" It says that it was trained with {arguments}"
    try:
        Interface.of(env).require_same(Interface(checkpoint["interface"]), str(path))
    except InputError as error:
        raise InputError(f"{error}.{hint}") from None
    if message := missing_wrappers(checkpoint, env):
        warn(f"warning: {message}{hint}")
    elif trained_in["env.id"] != FACTORY and (
        others := [
            key for key, value in trained_in.items() if value != config.plain()["env"][key[4:]]
        ]
    ):
        warn(f"warning: {path} was trained with another {' and '.join(others)}.{hint}")
    policy = Policy(checkpoint, encoder_class(config))
    policy._interface.adopt_space(env)
    return policy


def pick_checkpoint(path: Path, say: Callable[[str], None]) -> Path:
    """From a folder, the seed with the highest evaluation return."""
    if not path.is_dir():
        return path
    candidates = (path, path / "ppo", path / "models/ppo")
    folder = next((each for each in candidates if any(each.glob("seed_*.pt"))), None)
    if folder is None:
        raise InputError(f"{path} holds no checkpoints: give a run's folder, or a seed_<n>.pt")
    found = re.fullmatch(r"(.*)/models((?:/.+)?)/ppo(/best)?", folder.resolve().as_posix())
    table = Path(f"{found[1]}/data{found[2]}/evaluate/episodes.csv") if found else None
    if not found or not table or not table.exists():
        if len(files := list(folder.glob("seed_*.pt"))) == 1:
            return files[0]
        raise InputError(
            f"there is no evaluation of {folder} to pick a seed by: name a seed_<n>.pt"
        )
    metrics, name = (
        EvaluationMetrics(read_csv(table)),
        "best_return_mean" if found[3] else "return_mean",
    )
    returns = {seed: metrics.read(seed)[name] for seed in metrics.seeds}
    seed = max(returns, key=returns.__getitem__)
    say(
        f"Taking seed {seed}, the best of {len(returns)}, with an evaluation return of"
        f" {short(returns[seed])}. Having been picked for it, it may score a little less."
    )
    return folder / f"seed_{seed}.pt"
