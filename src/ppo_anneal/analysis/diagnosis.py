"""Signs that a run or a comparison is not what the user thinks. Each names what to change."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ppo_anneal.analysis.results import ArmResult, last_share, mean
from ppo_anneal.analysis.scores import SCORES, final_return
from ppo_anneal.settings.project import CONFIGURED

Scores = dict[str, dict[str, np.ndarray]]  # by arm and score, one value per seed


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


def unscheduled_changes(arm: ArmResult, baseline: ArmResult) -> str:
    changes = arm.run.changes_from(baseline.run)
    return ", ".join(key for key in changes if not key.startswith("schedule."))


def confounded(arm: ArmResult, baseline: ArmResult) -> Iterator[str]:
    """A study's own arms say what they change. The configured run does not get their `base`."""
    if arm.name == CONFIGURED and (keys := unscheduled_changes(arm, baseline)):
        yield (
            f"It differs from {baseline.name} in {keys}, so its verdict is not about a schedule"
            " alone. Move those settings from the first study to the top of params.yaml."
        )


def identical(arm: ArmResult, earlier: Sequence[ArmResult]) -> Iterator[str]:
    twin = next((other for other in earlier if arm.same_results(other)), None)
    if twin and (keys := ", ".join(arm.run.changes_from(twin.run))):
        yield (
            f"Its results are identical to those of {twin.name}, so the change in {keys}"
            " had no effect: make it larger."
        )
    elif twin:
        yield (
            f"Its settings and results are identical to those of {twin.name}: change a"
            " key under schedule to test something else."
        )


def stuck_score(arm: str, scores: Scores, metric: str) -> Iterator[str]:
    def stuck(name: str) -> bool:
        pooled = np.concatenate([own[name] for own in scores.values()])
        best = pooled.max() if SCORES[name].higher_is_better else pooled.min()
        return bool(np.isclose(scores[arm][name], best, rtol=1e-3, atol=0).mean() > 0.5)

    if len(own := scores[arm][metric]) > 2 and stuck(metric):
        other_scores = (
            f"set ablation.metric to {name}, or "
            for name in ("return_auc", "steps_to_threshold", "evaluation_return")
            if np.isfinite(scores[arm][name]).all() and not stuck(name)
        )
        yield (
            f"Most seeds are stuck at one value of {metric} ({np.median(own):.4g}). Such a ceiling"
            f" or floor hides differences: {next(other_scores, '')}change ppo.total_steps."
        )


def diagnose(arms: Sequence[ArmResult], scores: Scores, metric: str) -> Iterator[tuple[str, str]]:
    """(arm, message) for one study."""
    for index, arm in enumerate(arms):
        messages = chain(
            *(check(arm) for check in CHECKS),
            confounded(arm, arms[0]),
            identical(arm, arms[:index]),
            stuck_score(arm.name, scores, metric),
        )
        yield from ((arm.name, message) for message in messages)
