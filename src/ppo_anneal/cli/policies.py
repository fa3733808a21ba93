"""What `play`, `export` and `record` share. Code comes from the settings, never from a checkpoint:
a file must not choose what is imported."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import counted, short
from ppo_anneal.config.overrides import write_overrides
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, find_spec
from ppo_anneal.envs.probe import naming_failures, probe_environment
from ppo_anneal.errors import InputError, ProbeFailed, refuse
from ppo_anneal.outputs.files import read_csv
from ppo_anneal.outputs.summaries import EvaluationMetrics
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import import_user_envs
from ppo_anneal.policy.episodes import Playground, open_playground
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.ppo.phases.action_choice import acts_greedily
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


def deterministic_setting(config: PPOConfig, sample: bool | None) -> bool | str:
    """`--sample` and `--greedy` override `evaluate.deterministic`."""
    return config.evaluate.deterministic if sample is None else not sample


def loaded_policy(path: Path, env: Any, config: PPOConfig, sample: bool | None) -> Any:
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
    policy.deterministic = acts_greedily(checkpoint, deterministic_setting(config, sample))
    policy._interface.adopt_space(env)
    return policy


def pick_checkpoint(
    path: Path, data: dict[str, Any], sample: bool | None, say: Callable[[str], None]
) -> Path:
    """From a folder, the seed that does best when all play the same episodes."""
    from ppo_anneal.policy.selection import select_best

    if not path.is_dir():
        return path
    candidates = (path, path / "ppo", path / "models/ppo")
    folder = next((each for each in candidates if any(each.glob("seed_*.pt"))), None)
    if folder is None:
        raise InputError(f"{path} holds no checkpoints: give a run's folder, or a seed_<n>.pt")
    files = sorted(folder.glob("seed_*.pt"), key=lambda file: (len(file.name), file.name))
    if len(files) == 1:
        return files[0]
    config, checkpoints = checked_config(data), {file: read_checkpoint(file) for file in files}
    env = PPOConfig.model_validate(checkpoints[files[0]]["settings"]).env
    try:
        if (":" in env.id or env.wrappers) and (env.id, env.wrappers) != (
            config.env.id,
            config.env.wrappers,
        ):
            raise ProbeFailed("the settings do not name its env.id and env.wrappers")
        with naming_failures(env):
            source = find_spec(env.id)
        env = env.model_copy(update={"train_wrappers": ()})
        environment = Environment(env, source, probe_environment(env, source))
    except ProbeFailed as error:
        warn(f"note: the seeds cannot play the same episodes, since {error}")
        return _best_evaluated(folder, say)
    settings = config.evaluate.model_copy(
        update={"deterministic": deterministic_setting(config, sample)}
    )
    best = select_best(checkpoints, environment, settings, encoder_class(config))
    sentence = (
        f"Taking seed {checkpoints[best.file]['seed']}, the best of {len(files)} on the same"
        f" {best.episodes} episodes, with a return of {short(best.mean_return)}."
    )
    if best.rivals:
        sentence += f" {counted(best.rivals, 'other seed')} may be as good."
    say(sentence)
    return best.file


def _best_evaluated(folder: Path, say: Callable[[str], None]) -> Path:
    """By each seed's own evaluation episodes."""
    found = re.fullmatch(r"(.*)/models((?:/.+)?)/ppo(/best)?", folder.resolve().as_posix())
    table = Path(f"{found[1]}/data{found[2]}/evaluate/episodes.csv") if found else None
    if not found or not table or not table.exists():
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
