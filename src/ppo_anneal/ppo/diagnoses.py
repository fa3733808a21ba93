"""Signs that an arm's result was hurt, each with a setting that mends it.

An arm gets at most one diagnosis of its learning, so no two pieces of advice can contradict.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.analysis.diagnostics import divergence_in_words
from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult, last_share, mean, reached_return, starting_return
from ppo_anneal.config.run_config import AUTO
from ppo_anneal.config.search import as_written
from ppo_anneal.ppo.phases.on_policy import START_EPISODES
from ppo_anneal.ppo.scores import episodes_without, final_return_if_known, has_outgrown_its_curve

FEWEST_UPDATES = 5  # with fewer, a curve says too little
UNIT_SCALE = (0.01, 30.0)  # of the largest observed feature
USUAL_POLICY_LR, USUAL_VALUE_LR, USUAL_ENTROPY_COEF = 3e-4, 1e-3, 0.01
ENOUGH_STEPS = 250_000  # for a small task to show some learning
FAR_OFF = 10  # times the usual rate, or a tenth of it


class Finding(NamedTuple):
    what: str
    remedy: dict[str, Any]  # dotted settings


Check = Callable[[ArmResult], Finding | None]


def diagnose(arm: ArmResult) -> list[str]:
    of_environment = [f"{arm.config.env.id}: {remark}." for remark in arm.facts.get("remarks", ())]
    messages = [*no_episodes(arm), *of_environment, *value_coef_idle(arm), *metric_never_seen(arm)]
    if finding := learning_problem(arm):
        settings = " and ".join(f"{key} to {as_written(to)}" for key, to in finding.remedy.items())
        messages.insert(0, f"{finding.what} To improve this arm, set {settings}.")
    return messages


def learning_problem(arm: ArmResult) -> Finding | None:
    """Return what went wrong, with its likeliest cause."""
    if finding := _first(arm, (diverged, ruined_start)):
        return finding
    threshold = arm.reward_threshold
    best_score = np.fmax(mean(final_return_if_known(arm)), mean(arm.per_seed("evaluate", "return")))
    if threshold is not None and best_score >= threshold:
        return fell(arm)
    harmful = (observations_off_scale, critic_frozen, critic_dominates, value_clip_binds)
    fall, cause = fell(arm), _first(arm, (*harmful, kl_stop_too_early))
    harm = fall or _first(arm, (nothing_learned, seeds_stuck))
    if harm and not fall and not cause:  # a healthy run may show these too, and a fall brings them
        cause = _first(arm, (actions_at_bounds, entropy_collapsed))
    if harm and cause:
        return Finding(f"{harm.what} {cause.what}", cause.remedy)
    return harm or cause


def _first(arm: ArmResult, checks: Sequence[Check]) -> Finding | None:
    return next(filter(None, (check(arm) for check in checks)), None)


def _lower(rate: float, usual: float) -> float:
    return float(f"{min(rate / 5, usual):.1g}")


# What went wrong


def diverged(arm: ArmResult) -> Finding | None:
    if not arm.diverged.any():
        return None
    ppo = arm.config.ppo
    remedy = {
        "ppo.policy_lr": _lower(ppo.policy_lr, USUAL_POLICY_LR),
        "ppo.value_lr": _lower(ppo.value_lr, USUAL_VALUE_LR),
    }
    return Finding(divergence_in_words(arm), remedy)


def ruined_start(arm: ArmResult) -> Finding | None:
    """Find a policy that ends below its warm start, by a fifth and by more than luck explains."""
    config = arm.config
    # Without evaluate_every, the start is scored on whole episodes, and acts as `auto` chooses.
    scored_alike = config.ppo.evaluate_every or (
        config.evaluate.deterministic == AUTO and not arm.per_seed("evaluate", "capped").any()
    )
    if not scored_alike or config.ppo.policy_lr == 0:
        return None
    start = arm.per_seed("train", "evaluate/start_return")
    end, spread = arm.per_seed("evaluate", "return"), arm.per_seed("evaluate", "return", np.std)
    luck = 3 * mean(spread) * np.sqrt(2 / START_EPISODES / len(start))
    if not mean(start - end) > max(luck, 0.2 * abs(float(mean(start)))):
        return None
    return Finding(
        f"PPO made the policy that it started from worse: its return fell from"
        f" {number(mean(start))} to {number(mean(end))}.",
        {"ppo.policy_lr": _lower(config.ppo.policy_lr, USUAL_POLICY_LR / 5)},
    )


def fell(arm: ArmResult) -> Finding | None:
    """Find seeds that end with under half of what they had gained, both in training and on
    held-out episodes. A curriculum may do that by design."""
    if arm.config.updates < FEWEST_UPDATES or arm.config.env.curriculum:
        return None
    if not mean(arm.curves("schedule/policy_lr")) > 0:  # a frozen policy's return moves by luck
        return None
    returns, window = arm.returns, max(1, round(len(arm.steps) / 10))
    peak = np.lib.stride_tricks.sliding_window_view(returns, window, axis=1).mean(2).max(1)
    start, end = (
        starting_return(returns),
        np.fmax(returns[:, -1], arm.per_seed("evaluate", "return")),
    )
    noise = np.median(abs(np.diff(returns, 2)), axis=1) / np.sqrt(3)  # a fall does not widen it
    had_learned = (returns > start[:, None]).mean(1) > 0.2  # by more than one lucky episode
    have_fallen = had_learned & (peak - end > np.maximum((peak - start) / 2, 5 * noise))
    if not have_fallen.any():
        return None
    return Finding(
        f"The return collapsed in {have_fallen.sum()} of {len(peak)} seeds, from a peak of"
        f" {number(peak[have_fallen].mean())} to {number(end[have_fallen].mean())}.",
        _gentler_updates(arm),
    )


def _gentler_updates(arm: ArmResult) -> dict[str, Any]:
    rate, final = arm.config.ppo.policy_lr, arm.config.schedule.policy_lr_final
    if final is not None and final > rate:
        return {"schedule.policy_lr_final": None}
    return {"ppo.policy_lr": _lower(rate, USUAL_POLICY_LR)}


def _learns_from_scratch(arm: ArmResult) -> bool:
    """Say whether the arm's return should rise, and has enough updates to show it."""
    warm = arm.config.pretrain.method != "value" or arm.config.env.curriculum
    return arm.config.updates >= FEWEST_UPDATES and not warm


def _usual_rate_or_longer(arm: ArmResult) -> dict[str, Any]:
    ppo = arm.config.ppo
    if not USUAL_POLICY_LR / FAR_OFF < ppo.policy_lr < USUAL_POLICY_LR * FAR_OFF:
        return {"ppo.policy_lr": USUAL_POLICY_LR}
    return {"ppo.total_steps": max(4 * ppo.total_steps, ENOUGH_STEPS)}


def nothing_learned(arm: ArmResult) -> Finding | None:
    """Find a gain that is within the curve's own noise, or within 2% of where it began."""
    if not _learns_from_scratch(arm):
        return None
    curve = arm.returns.mean(0)
    start, end = float(starting_return(curve)), float(reached_return(curve))
    noise = np.diff(arm.returns).std() / np.sqrt(2 * len(arm.returns))
    if not end - start <= max(2 * noise, 0.02 * abs(start)):
        return None
    return Finding(
        f"Nothing was learned: the return went from {number(start)} to"
        f" {number(mean(final_return_if_known(arm)))}.",
        _usual_rate_or_longer(arm),
    )


def seeds_stuck(arm: ArmResult) -> Finding | None:
    """Find seeds that gain under a tenth of the best seed's gain, if that is more than noise."""
    if not _learns_from_scratch(arm):
        return None
    gains = reached_return(arm.returns) - starting_return(arm.returns)
    best_gain, noise = gains.max(), np.diff(arm.returns).std() / np.sqrt(2)
    stuck = np.array(arm.ordered_seeds)[gains < best_gain / 10]
    if not best_gain > 4 * noise or not len(stuck):
        return None
    return Finding(
        f"{len(stuck)} of {len(arm.seeds)} seeds learned next to nothing (first of them: seed"
        f" {stuck[0]}), while the best seed's return rose by {number(best_gain)}.",
        _usual_rate_or_longer(arm),
    )


# Why


def observations_off_scale(arm: ArmResult) -> Finding | None:
    scale = mean(arm.curves("train/observation_scale"))
    is_far = scale > UNIT_SCALE[1] or 0 < scale < UNIT_SCALE[0]
    if not is_far or arm.config.env.normalize_observations:
        return None
    return Finding(
        f"Observations are far from unit scale: the largest feature is about {number(scale)}.",
        {"env.normalize_observations": True},
    )


def critic_frozen(arm: ArmResult) -> Finding | None:
    for name, usual in (("value_coef", 0.5), ("value_lr", USUAL_VALUE_LR)):
        if mean(arm.curves(f"schedule/{name}")) == 0:
            return Finding(
                f"The critic is frozen, because ppo.{name} is 0.", {f"ppo.{name}": usual}
            )
    return None


def critic_dominates(arm: ArmResult) -> Finding | None:
    share = mean(arm.curves("train/value_grad_share"))
    if not arm.config.network.shared or not share > 0.9:
        return None
    remedy = {"ppo.normalize_values": True}
    if arm.config.ppo.normalize_values:
        remedy = {"network.shared": False}
    return Finding(
        f"The critic dominates the shared trunk, with {share:.0%} of its gradient.", remedy
    )


def value_clip_binds(arm: ArmResult) -> Finding | None:
    """Find a clip that binds over the whole run. One that tightens should bind only at the end."""
    share = mean(arm.curves("train/value_clip_fraction"))
    if not share > 0.75:
        return None
    remedy = {"ppo.value_clip": None}
    if arm.config.schedule.value_clip_final is not None:
        remedy["schedule.value_clip_final"] = None
    return Finding(
        f"The value clip nearly always binds: it held back {share:.0%} of the predictions.",
        remedy,
    )


def kl_stop_too_early(arm: ArmResult) -> Finding | None:
    """Find a KL stop that leaves next to no step. Short of that, it is meant to fire."""
    ppo = arm.config.ppo
    planned = ppo.epochs * np.ceil(arm.config.steps_per_update / ppo.minibatch_size)
    share = mean(arm.curves("train/policy_steps")) / planned
    if not ppo.target_kl or not share < 0.1:
        return None
    remedy = {"ppo.target_kl": max(0.02, 4 * ppo.target_kl)}
    if ppo.policy_lr >= USUAL_POLICY_LR * FAR_OFF:
        remedy = {"ppo.policy_lr": USUAL_POLICY_LR}
    return Finding(f"The KL stop leaves the policy only {share:.0%} of its steps.", remedy)


def actions_at_bounds(arm: ArmResult) -> Finding | None:
    """Blame an unusual setting for actions at their bounds, which may otherwise suit the task."""
    share, config = arm.late("train/action_bound_fraction"), arm.config
    what = f"Actions sit at their bounds: {share:.0%} of them late in training."
    at_first = mean(arm.curves("train/action_bound_fraction")[:, 0])
    if at_first > 0.4 and not config.env.scale_actions:  # a bound at 0 cuts off half
        what = f"Actions are not scaled, and {at_first:.0%} of the first were at their bounds."
        return Finding(what, {"env.scale_actions": True})
    if share > 0.75 and config.network.log_std_init > 0:
        return Finding(what, {"network.log_std_init": 0})
    if share > 0.75 and config.ppo.entropy_coef > USUAL_ENTROPY_COEF:
        return Finding(what, {"ppo.entropy_coef": USUAL_ENTROPY_COEF})
    return None


def entropy_collapsed(arm: ArmResult) -> Finding | None:
    entropy, ppo = arm.curves("train/entropy"), arm.config.ppo
    first, last = entropy[:, 0], mean(last_share(entropy, 0.1), 1)
    # A Gaussian's entropy has no floor at 0: there, a fall of 3 nats is a twentieth of the spread.
    dimensions = arm.facts["continuous_actions"]
    collapsed = last < (first - 3 * dimensions if dimensions else 0.03)
    if collapsed.mean() < 0.5:
        return None
    remedy = {"ppo.entropy_coef": max(0.05, 3 * ppo.entropy_coef)}
    if ppo.policy_lr >= USUAL_POLICY_LR * FAR_OFF:
        remedy = {"ppo.policy_lr": USUAL_POLICY_LR}
    return Finding(
        f"Entropy collapsed in {collapsed.sum()} of {len(first)} seeds, to {mean(last):.2g}.",
        remedy,
    )


# Why its scores, or its schedule, mean less than they seem to


def no_episodes(arm: ArmResult) -> Iterator[str]:
    if cut := int(np.nansum(arm.curves("train/cut_episodes"))):
        yield (
            f"env.train_wrappers ended {cut:,} episodes early, and the training curves leave those"
            " out: judge by evaluation_return, or set ppo.evaluate_every."
        )
    elif (np.isnan(arm.returns[:, 0]) & ~arm.diverged).any():
        yield (
            "Some seeds finished no episode in training, in at least one copy of the environment,"
            " so their returns are undefined: raise ppo.total_steps, lower env.num_envs, or set a"
            " time limit with env.kwargs.max_episode_steps."
        )
    elif has_outgrown_its_curve(arm):
        yield (
            "Its episodes have grown too long to end in the last tenth of training, so its curve"
            " understates it and it has no final_return: judge by evaluation_return."
        )


def value_coef_idle(arm: ArmResult) -> Iterator[str]:
    if "value_coef" in arm.config.scheduled() and not arm.config.network.shared:
        yield (
            "A value_coef schedule can do next to nothing on separate networks, where Adam cancels"
            " the loss's scale: use schedule.value_lr_final, or set network.shared to true."
        )


def metric_never_seen(arm: ArmResult) -> Iterator[str]:
    for key in arm.config.env.metrics:
        if np.isnan(arm.per_seed("evaluate", f"info/{key}")).all():
            yield (
                f"No held-out episode has a value for info[{key!r}]: it is NaN in some step of"
                " each, or no step's info had the key. Give a number in every step, or correct the"
                " key in env.metrics."
            )
        elif lacking := episodes_without(arm, f"info/{key}").sum():
            yield (
                f"info[{key!r}] is NaN or missing in {lacking} held-out episodes, so info/{key} is"
                " the mean of the others, and cannot judge this arm: give a number in each."
            )
