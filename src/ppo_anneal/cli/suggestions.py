"""Settings and a study that suit an environment, from a few thousand steps of a random policy."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ppo_anneal.analysis.formatting import number
from ppo_anneal.cli.params_editor import parse_document
from ppo_anneal.config.dotted import nest
from ppo_anneal.config.ppo import PPO, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.envs.probe import Trace, naming_failures, play_randomly
from ppo_anneal.errors import refuse
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import open_project
from ppo_anneal.ppo.trainer import PPOTrainer

STEPS, SECONDS = 4096, 15.0
UNIT_SCALE = (0.05, 5.0)  # a varying feature whose size is outside this calls for normalisation
MARGIN_SHARE = 0.02  # of the scale of an episode's return
LARGE_PICTURE = 36


class Choice(NamedTuple):
    key: str
    value: Any
    why: str


def look_at(settings: dict[str, Any]) -> tuple[Environment, Trace, list[str]]:
    """Also the names of all that it read."""
    with open_project(settings, warn) as opened:
        refuse(opened.problems)
        trainer, config = opened.trainer, opened.project.configured.config
        assert isinstance(trainer, PPOTrainer) and isinstance(config, PPOConfig)
        environment, context = trainer.environment(config), trainer.inputs(config).context
        return environment, opened.workers().call(context, _play, environment), list(context.reads)


def _play(environment: Environment) -> Trace:
    features = Interface(environment.traits.description).features
    with naming_failures(environment.config):
        return play_randomly(environment, min(STEPS, max(256, 50_000_000 // features)), SECONDS)


def suggest(environment: Environment, trace: Trace) -> tuple[list[Choice], Choice]:
    """The settings, and the margin for a study."""
    interface, traits = Interface(environment.traits.description), environment.traits
    choices = [*_for_observations(interface, trace), *_for_actions(interface), _value_clip(trace)]
    if traits.second_instance:
        why = "a second instance cannot exist beside the first"
        choices += [Choice("env.max_instances", 1, why), Choice("env.num_envs", 1, why)]
    ends = np.flatnonzero(trace.done)
    returns = (
        np.diff(np.cumsum(trace.rewards)[ends], prepend=0)
        if len(ends)
        else trace.rewards.sum(keepdims=True)
    )
    goal = (
        abs(traits.reward_threshold - returns.mean()) if traits.reward_threshold is not None else 0
    )
    scale = goal or max(abs(returns.mean()), returns.std())
    seen = f"a random policy returns {number(returns.mean())}"
    if not len(ends):
        seen += " with no episode ending"
    seen += f", and the threshold is {traits.reward_threshold:g}" if goal else ""
    if scale and not goal and np.count_nonzero(trace.rewards) < 0.05 * len(trace.rewards):
        scale = max(scale, abs(trace.rewards).max())  # a rare reward says more than its mean
    margin = _round(MARGIN_SHARE * scale) or None
    return choices, Choice("margin", margin, f"{MARGIN_SHARE:.0%} of the scale of return: {seen}")


def _for_observations(interface: Interface, trace: Trace) -> list[Choice]:
    choices, measured = [], np.zeros(interface.features, bool)
    parts = [part for part in interface.observations.parts if isinstance(part.space, spaces.Box)]
    if any(part.is_picture and sorted(part.space.shape)[-2] >= LARGE_PICTURE for part in parts):
        why = "it shows a picture"
        choices = [Choice("network.encoder", "cnn", why), Choice("network.shared", True, why)]
        choices += [Choice("ppo.epochs", 4, why), Choice("ppo.minibatch_size", 256, why)]
    for part in parts:
        measured[part.columns] = not (choices and part.is_picture)
    features = trace.observations[:, measured].astype(float)
    sizes = np.sqrt(np.square(features).mean(0))
    largest, smallest = sizes.max(initial=0), sizes[features.std(0) > 0].min(initial=1)
    # Flags that are rarely set are small too, and normalising would blow them up.
    flags = np.isin(features, (0, 1)).all()
    off_scale = bool(not flags and (largest > UNIT_SCALE[1] or smallest < UNIT_SCALE[0]))
    why = (
        f"its features are {number(smallest)} to {number(largest)} in size"
        if not flags
        else "its features are 0 or 1"
    )
    return [*choices, Choice("env.normalize_observations", off_scale, why)]


def _for_actions(interface: Interface) -> list[Choice]:
    choices = []
    if len(interface.actions.bounded):
        choices.append(
            Choice(
                "env.scale_actions", True, "its actions have bounds, for which −1 and 1 will stand"
            )
        )
    if any(head.continuous for head in interface.heads.all):
        return [
            *choices,
            Choice("ppo.entropy_coef", 0.0, "a bonus would widen its Gaussian actions without end"),
        ]
    return [*choices, Choice("ppo.entropy_coef", 0.01, "its actions are discrete")]


def _value_clip(trace: Trace) -> Choice:
    to_come, running = np.zeros(len(trace.rewards)), 0.0
    for step in reversed(range(len(to_come))):
        to_come[step] = running = trace.rewards[step] + PPO().gamma * running * (
            not trace.done[step]
        )
    if not (spread := _round(to_come.std())):
        return Choice("ppo.value_clip", None, "a random policy shows no scale of return")
    return Choice("ppo.value_clip", spread, "the spread of a random policy's discounted returns")


def _round(value: float) -> float:
    return float(f"{value:.1g}")


def with_study(settings: dict[str, Any], margin: float | None) -> dict[str, Any]:
    """The usual schedules, each as far as these settings have something for it to act on."""
    ppo = PPO.model_validate(settings.get("ppo", {}))
    arms = ["constant: {}", "lr_decay: {schedule: {policy_lr_decay: 0.97, value_lr_decay: 0.9}}"]
    if ppo.entropy_coef:
        arms.append("entropy_decay: {schedule: {entropy_coef_final: {times: 0.1}}}")
    if ppo.value_clip:
        arms.append("value_clip: {schedule: {value_clip_final: {times: 0.02}}}")
    study = parse_document(
        "controls: true\nmargin:\nmax_seeds:\nbase: {}\narms:\n  " + "\n  ".join(arms)
    )
    study["margin"] = margin
    return settings | nest({"ablation.studies": {"schedules": study}})
