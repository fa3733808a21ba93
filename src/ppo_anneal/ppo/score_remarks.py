"""Why an arm's scores, or its schedule, mean less than they seem to."""

from collections.abc import Iterator

import numpy as np

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.ppo.scores import episodes_without, has_outgrown_its_curve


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


def environment_remarks(arm: ArmResult) -> Iterator[str]:
    return (f"{arm.config.env.id}: {remark}." for remark in arm.facts.get("remarks", ()))


REMARKS = (no_episodes, environment_remarks, value_coef_idle, metric_never_seen)
