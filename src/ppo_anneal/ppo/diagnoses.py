"""Signs that a run did not learn as the user thinks. Each names the setting to change."""

from collections.abc import Iterator

import numpy as np

from ppo_anneal.analysis.diagnostics import divergence_in_words
from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult, last_share, mean, reached_return, starting_return
from ppo_anneal.analysis.scores import final_return, has_outgrown_its_curve
from ppo_anneal.ppo.scores import episodes_without

FEWEST_UPDATES = 5  # with fewer, a curve says too little
UNIT_SCALE = (0.01, 30.0)  # of the largest observed feature


def _solved(arm: ArmResult) -> bool:
    threshold = arm.reward_threshold
    return threshold is not None and bool(mean(final_return(arm)) >= threshold)


def _off_throughout(arm: ArmResult, *settings: str) -> str | None:
    """The first of these settings that was 0 in every update."""
    return next((name for name in settings if mean(arm.curves(f"schedule/{name}")) == 0), None)


def diverged(arm: ArmResult) -> Iterator[str]:
    if arm.diverged.any():
        yield f"{divergence_in_words(arm)} Lower ppo.policy_lr, ppo.value_lr or ppo.max_grad_norm."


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


def _learns_from_scratch(arm: ArmResult) -> bool:
    """Whether its return should rise, over enough updates to tell."""
    warm = arm.config.pretrain.method != "value" or arm.config.env.curriculum
    return arm.config.updates >= FEWEST_UPDATES and not warm and not arm.diverged.all()


def nothing_learned(arm: ArmResult) -> Iterator[str]:
    """The gain must stand out from the curve's own noise, and from 2% of where it began."""
    if not _learns_from_scratch(arm) or _solved(arm):
        return
    returns = arm.returns[~arm.diverged]
    curve = returns.mean(0)
    start, end = float(starting_return(curve)), float(reached_return(curve))
    noise = np.diff(returns).std() / np.sqrt(2 * len(returns))
    if end - start <= max(2 * noise, 0.02 * abs(start)):
        advice = "raise ppo.total_steps, or try another ppo.policy_lr"
        if off := _off_throughout(arm, "policy_lr"):
            advice = f"ppo.{off} is 0, so raise it"
        elif not arm.config.env.normalize_observations:
            advice = f"set env.normalize_observations to true, {advice}"
        yield (
            f"Nothing was learned: the return went from {number(start)} to"
            f" {number(mean(final_return(arm)))}."
            f" To change that, {advice}. `ppo-anneal init --env` suggests settings for a task."
        )


def seeds_stuck(arm: ArmResult) -> Iterator[str]:
    """Some seeds gain under a tenth of what the median seed does, which stands out from noise."""
    if not _learns_from_scratch(arm):
        return
    returns, seeds = arm.returns[~arm.diverged], np.array(arm.ordered_seeds)[~arm.diverged]
    gains = reached_return(returns) - starting_return(returns)
    usual_gain, noise = np.median(gains), np.diff(returns).std() / np.sqrt(2)
    if usual_gain > 4 * noise and len(stuck := seeds[gains < usual_gain / 10]):
        yield (
            f"{len(stuck)} of {len(arm.seeds)} seeds learned next to nothing (first of them: seed"
            f" {stuck[0]}), while the median seed's return rose by {number(usual_gain)}. Failures"
            " like these make a verdict less sure: add seeds. To have fewer, raise"
            " ppo.total_steps or ppo.entropy_coef."
        )


def observations_off_scale(arm: ArmResult) -> Iterator[str]:
    scale = mean(arm.curves("train/observation_scale"))
    far = scale > UNIT_SCALE[1] or 0 < scale < UNIT_SCALE[0]
    if far and not arm.config.env.normalize_observations:
        yield (
            f"Observations are far from unit scale: the largest feature is about {number(scale)} in"
            " size. Set env.normalize_observations to true."
        )


def actions_at_bounds(arm: ArmResult) -> Iterator[str]:
    if (share := arm.late("train/action_bound_fraction")) > 0.75 and not _solved(arm):
        scale = "" if arm.config.env.scale_actions is True else "set env.scale_actions to true, "
        yield (
            f"Actions sit at their bounds: {share:.0%} of them late in training. Unless extremes"
            f" suit the task, {scale}lower ppo.entropy_coef or network.log_std_init."
        )


def critic_frozen(arm: ArmResult) -> Iterator[str]:
    if off := _off_throughout(arm, "value_coef", "value_lr"):
        yield f"The critic is frozen, because ppo.{off} is 0: raise it."


def critic_dominates(arm: ArmResult) -> Iterator[str]:
    share = mean(arm.curves("train/value_grad_share"))
    if arm.config.network.shared and share > 0.9:
        normalize = "" if arm.config.ppo.normalize_values else "set ppo.normalize_values to true, "
        yield (
            f"The critic dominates the shared trunk, with {share:.0%} of its gradient:"
            f" {normalize}lower ppo.value_coef, or set network.shared to false."
        )


def entropy_collapsed(arm: ArmResult) -> Iterator[str]:
    entropy = arm.curves("train/entropy")
    first, last = entropy[:, 0], mean(last_share(entropy, 0.1), 1)
    # A Gaussian's entropy has no floor at 0: there, a fall of 3 nats is a twentieth of the spread.
    dimensions = arm.facts["continuous_actions"]
    collapsed = last < (first - 3 * dimensions if dimensions else first / 20)
    if collapsed.mean() >= 0.5 and not _solved(arm):
        yield (
            f"Entropy collapsed in {collapsed.sum()} of {len(first)} seeds, from"
            f" {mean(first):.2g} to {mean(last):.2g}. If the return has stalled, raise"
            " ppo.entropy_coef or its schedule's end, or lower ppo.policy_lr."
        )


def critic_explains_nothing(arm: ArmResult) -> Iterator[str]:
    # The better updates are judged: once a task is solved, no variance is left to explain.
    explained = arm.curves("train/explained_variance")
    explained = explained[~np.isnan(explained)]
    if arm.config.updates < FEWEST_UPDATES or not len(explained) or any(critic_frozen(arm)):
        return
    if (best := np.quantile(explained, 0.9)) < 0.1:
        clip = " or ppo.value_clip" if arm.config.ppo.value_clip else ""
        extra = "" if arm.config.ppo.normalize_values else ", or set ppo.normalize_values to true"
        yield (
            f"The critic explains nothing: explained variance is at most {best:.2f} in nine updates"
            f" out of ten. Raise ppo.value_lr{clip}{extra}."
        )


def kl_stop_always(arm: ArmResult) -> Iterator[str]:
    rate, target = mean(arm.curves("train/kl_stopped")), arm.config.ppo.target_kl
    if target and rate >= 0.95:
        yield (
            f"The KL stop fires almost always ({rate:.0%} of updates): raise ppo.target_kl from"
            f" {target:g}, or lower ppo.policy_lr."
        )


def kl_stop_never(arm: ArmResult) -> Iterator[str]:
    if (target := arm.config.ppo.target_kl) and mean(arm.curves("train/kl_stopped")) == 0:
        yield (
            f"The KL stop never fired, so ppo.target_kl = {target:g} had no effect: lower it, or"
            " set it to null."
        )


def _value_clip_key(arm: ArmResult) -> str:
    scheduled = arm.config.schedules()["value_clip"].final is not None
    return "schedule.value_clip_final" if scheduled else "ppo.value_clip"


def value_clip_binds(arm: ArmResult) -> Iterator[str]:
    if (share := arm.late("train/value_clip_fraction")) > 0.75:
        yield (
            f"The value clip nearly always binds: late in training it held back {share:.0%} of the"
            f" critic's predictions. Raise {_value_clip_key(arm)}, which is in units of return, or"
            " set it to null."
        )


def value_clip_idle(arm: ArmResult) -> Iterator[str]:
    if mean(arm.curves("train/value_clip_fraction")) == 0 and not any(critic_frozen(arm)):
        yield (
            f"The value clip never engaged, so it had no effect: lower {_value_clip_key(arm)},"
            " which is in units of return."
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


def environment_remarks(arm: ArmResult) -> Iterator[str]:
    return (f"{arm.config.env.id}: {remark}." for remark in arm.facts.get("remarks", ()))


CHECKS = (
    diverged,
    no_episodes,
    environment_remarks,
    nothing_learned,
    seeds_stuck,
    observations_off_scale,
    actions_at_bounds,
    critic_frozen,
    critic_dominates,
    value_clip_binds,
    entropy_collapsed,
    critic_explains_nothing,
    kl_stop_always,
    kl_stop_never,
    value_clip_idle,
    value_coef_idle,
    metric_never_seen,
)


def diagnose(arm: ArmResult) -> list[str]:
    return [message for check in CHECKS for message in check(arm)]
