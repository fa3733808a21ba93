"""Signs that a run or a comparison is not what the user thinks. Each names what to change."""

from collections.abc import Iterator, Sequence

import numpy as np

from ppo_anneal.analysis.results import ArmResult, last_share, mean
from ppo_anneal.analysis.scores import final_return


def _solved(arm: ArmResult) -> bool:
    threshold = arm.reward_threshold
    return threshold is not None and bool(mean(final_return(arm)) >= threshold)


def critic_dominates(arm: ArmResult) -> Iterator[str]:
    share = mean(arm.curves("train/value_grad_share"))
    if arm.run.network.shared and share > 0.9:
        first = (
            "lower ppo.value_coef"
            if arm.run.ppo.normalize_values
            else "set ppo.normalize_values to true, lower ppo.value_coef"
        )
        yield (
            f"The critic dominates the shared trunk, with {share:.0%} of its gradient: {first},"
            " or set network.shared to false."
        )


def entropy_collapsed(arm: ArmResult) -> Iterator[str]:
    entropy = arm.curves("train/entropy")
    first, last = entropy[:, 0], mean(last_share(entropy, 0.1), 1)
    # A Gaussian's entropy has no floor at 0: there, a fall of 3 nats is a twentieth of the spread.
    collapsed = last < (
        first - 3 * arm.continuous_actions if arm.continuous_actions else first / 20
    )
    if collapsed.mean() >= 0.5 and not _solved(arm):
        yield (
            f"Entropy collapsed in {collapsed.sum()} of {len(first)} seeds, from"
            f" {mean(first):.2g} to {mean(last):.2g}."
            " If the return has stalled, raise ppo.entropy_coef or its schedule's end, or lower"
            " ppo.policy_lr."
        )


def critic_explains_nothing(arm: ArmResult) -> Iterator[str]:
    # The better updates are judged: once a task is solved, no variance is left to explain.
    explained = arm.curves("train/explained_variance")
    explained = explained[~np.isnan(explained)]
    if arm.run.updates >= 5 and len(explained) and (best := np.quantile(explained, 0.9)) < 0.1:
        extra = "" if arm.run.ppo.normalize_values else ", or set ppo.normalize_values to true"
        yield (
            f"The critic explains nothing: explained variance is at most {best:.2f} in nine updates"
            f" out of ten. Raise ppo.value_lr or ppo.value_clip{extra}."
        )


def kl_stop(arm: ArmResult) -> Iterator[str]:
    rate, target = mean(arm.curves("train/kl_stopped")), arm.run.ppo.target_kl
    if target and rate >= 0.95:
        yield (
            f"The KL stop fires almost always ({rate:.0%} of updates): raise ppo.target_kl from"
            f" {target:g}, or lower ppo.policy_lr."
        )
    elif target and rate == 0:
        yield (
            f"The KL stop never fired, so ppo.target_kl = {target:g} had no effect: lower it, or"
            " set it to null."
        )


def idle_value_clip(arm: ArmResult) -> Iterator[str]:
    if mean(arm.curves("train/value_clip_fraction")) == 0:
        key = (
            "schedule.value_clip_final"
            if arm.run.schedules()["value_clip"].forms
            else "ppo.value_clip"
        )
        yield (
            f"The value clip never engaged, so it had no effect: lower {key}, which is in units"
            " of return."
        )


def idle_value_coef(arm: ArmResult) -> Iterator[str]:
    if arm.run.schedules()["value_coef"].forms and not arm.run.network.shared:
        yield (
            "A value_coef schedule can do next to nothing on separate networks, where Adam"
            " cancels the"
            " loss's scale: use schedule.value_lr_final, or set network.shared to true."
        )


def diverged(arm: ArmResult) -> Iterator[str]:
    if arm.diverged.any():
        first = arm.telemetry[arm.telemetry["diverged"].notna()].iloc[0]
        yield (
            f"{arm.diverged.sum()} of {len(arm.seeds)} seeds diverged and count against this arm"
            f" (seed {first['seed']}"
            f" at update {first['update']}: {first['diverged']}). Lower ppo.policy_lr,"
            " ppo.value_lr or ppo.max_grad_norm."
        )


def no_episodes(arm: ArmResult) -> Iterator[str]:
    if (np.isnan(arm.returns[:, 0]) & ~arm.diverged).any():
        yield (
            "Some seeds finished no episode in training, so their returns are undefined:"
            " raise ppo.total_steps, or set a time limit with env.kwargs.max_episode_steps."
        )


CHECKS = (
    diverged,
    no_episodes,
    critic_dominates,
    entropy_collapsed,
    critic_explains_nothing,
    kl_stop,
    idle_value_clip,
    idle_value_coef,
)


def diagnose(
    arms: Sequence[ArmResult], scores: Sequence[np.ndarray], metric: str, higher_is_better: bool
) -> Iterator[tuple[str, str]]:
    """(arm, message) for one study. `scores` holds each arm's declared score."""
    pooled = np.concatenate(scores)
    best = pooled.max() if higher_is_better else pooled.min()
    for index, arm in enumerate(arms):
        yield from ((arm.name, message) for check in CHECKS for message in check(arm))
        twin = next((other for other in arms[:index] if arm.same_results(other)), None)
        if twin:
            ours, theirs = arm.run.dotted(), twin.run.dotted()
            keys = ", ".join(key for key in ours if ours[key] != theirs.get(key))
            if keys:
                yield (
                    arm.name,
                    f"Its results are identical to those of {twin.name}, so the change in {keys}"
                    " had no effect: make it larger.",
                )
            else:
                yield (
                    arm.name,
                    f"Its settings and results are identical to those of {twin.name}: change a"
                    " key under schedule to test something else.",
                )
        if len(arm.seeds) > 2 and np.isclose(scores[index], best, rtol=1e-3, atol=0).mean() > 0.5:
            other = "steps_to_threshold" if metric == "return_auc" else "return_auc"
            yield (
                arm.name,
                (
                    f"Most seeds are stuck at the ceiling of {metric} ({best:.4g}), which hides"
                    " differences:"
                    f" set ablation.metric to {other}, or change ppo.total_steps."
                ),
            )
