"""What our PPO brings to the analysis and the report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppo_anneal.analysis.diagnostics import Curve, Diagnostics, SettingWords
from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import Score
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.errors import did_you_mean
from ppo_anneal.ppo.diagnoses import diagnose
from ppo_anneal.ppo.scores import (
    PERIODIC_SCORES,
    STABILITY_SCORES,
    TRAINING_CURVE_SCORES,
    USUAL_SCORES,
    info_score,
)

# A schedulable setting that is not here is called by its name.
WORDS = {
    "value_clip": SettingWords(
        "the value clip",
        "tighten",
        "loosen",
        "train/value_clip_fraction",
        "the share of values clipped",
    ),
    "clip_range": SettingWords(
        "the clip range", "tighten", "loosen", "train/clip_fraction", "the share of ratios clipped"
    ),
    "policy_lr": SettingWords(
        "the policy's learning rate", "decay", "raise", "train/approx_kl", "the KL per update"
    ),
    "value_lr": SettingWords(
        "the critic's learning rate", "decay", "raise", "train/value_loss", "the value loss"
    ),
    "entropy_coef": SettingWords("the entropy bonus", "decay", "raise", "train/entropy", "entropy"),
    "value_coef": SettingWords(
        "value_coef",
        "decay",
        "raise",
        "train/value_grad_share",
        "the critic's share of the gradient",
    ),
    "gamma": SettingWords(
        "gamma", "lower", "raise", "train/explained_variance", "explained variance"
    ),
    "gae_lambda": SettingWords(
        "gae_lambda", "lower", "raise", "train/explained_variance", "explained variance"
    ),
}
# Settings that change what a score measures, and what it then compares.
OTHER_TASK = (
    "each arm is scored on its own version of the task, so a gain may only mean an easier one"
)
CHANGES_THE_SCORE = {
    "env.kwargs": OTHER_TASK,
    "env.vector": "the arms start from other states, so their seeds pair less closely",
    "env.curriculum": (
        "training scores come from each arm's own course of the task, and evaluation from its own"
        " final values, so a gain may only mean an easier task"
    ),
    "env.wrappers": (
        "the score assumes that they change no reward and end no episode sooner, as a short trial"
        " with random actions showed"
    ),
    "ppo.total_steps": "the score compares runs of different lengths, and so also their budgets",
    "ppo.extra_steps": "the score compares runs of different lengths, and so also their budgets",
}


class PPODiagnostics(Diagnostics):
    step_name = "PPO steps"
    length_setting = "ppo.total_steps"
    score_code = ("ppo/scores.py", "ppo/diagnostics.py")
    report_code = ("ppo/diagnoses.py",)

    def scores(self, arms: Sequence[ArmResult], metric: str) -> dict[str, Score]:
        scores = USUAL_SCORES | STABILITY_SCORES
        scores["diverged"] = scores.pop("diverged")  # its column of scores.csv comes after those
        if any(arm.config.ppo.evaluate_every for arm in arms):
            scores |= PERIODIC_SCORES
        for key in dict.fromkeys(key for arm in arms for key in arm.config.env.metrics):
            name = metric if metric == f"-info/{key}" else f"info/{key}"
            scores[name] = info_score(name, decides=name == metric)
        return scores

    def metric_problem(
        self, metric: str, config: PPOConfig, facts: Mapping[str, Any]
    ) -> str | None:
        known = USUAL_SCORES | STABILITY_SCORES | PERIODIC_SCORES
        if metric.removeprefix("-").startswith("info/"):
            key = metric.partition("/")[2]
            if key not in config.env.metrics:
                return f"add {key}: sum, mean or last to env.metrics"
            return None
        if metric not in known:
            return f"unknown score; {did_you_mean(metric, known)}"
        if metric in PERIODIC_SCORES and not config.ppo.evaluate_every:
            return "it needs ppo.evaluate_every"
        if metric == "steps_to_threshold" and facts["reward_threshold"] is None:
            return f"{config.env.id} has no reward threshold"
        return None

    def diagnose(self, arm: ArmResult) -> list[str]:
        return diagnose(arm)

    def why_not_comparable(
        self, arm: ArmResult, baseline: ArmResult, metric: str, rewards_differ: bool
    ) -> str | None:
        ours, theirs = arm.config.env, baseline.config.env
        if ours.id != theirs.id:
            return f"it plays {ours.id}, not {theirs.id}. Use `tasks`"
        if rewards_differ:
            return (
                "the same seed and actions earn other returns under its env.wrappers. To shape only"
                " what is learned, use env.train_wrappers"
            )
        if ours.train_wrappers == theirs.train_wrappers or metric not in TRAINING_CURVE_SCORES:
            return None
        if any(np.nansum(each.curves("train/cut_episodes")) for each in (arm, baseline)):
            return (
                "env.train_wrappers end episodes early, so training has no true returns. Judge by"
                " evaluation_return or evaluation_auc"
            )
        return None

    def changes_the_score(self, score: Score) -> Mapping[str, str]:
        if score.needs_evaluation:
            return CHANGES_THE_SCORE | {"evaluate": "the arms are evaluated in different ways"}
        return CHANGES_THE_SCORE

    def same_task(self, config: PPOConfig, other: PPOConfig) -> bool:
        return config.env == other.env and config.updates == other.updates

    def words_for(self, setting: str, config: PPOConfig) -> SettingWords:
        words = WORDS.get(setting, SettingWords(setting))
        if setting == "value_coef" and not config.network.shared:  # there is no trunk to share
            return words._replace(
                effect_column="train/value_grad_norm", effect_title="the critic's gradient norm"
            )
        return words

    def effect_in_words(self, setting: str, arm: ArmResult, baseline: ArmResult) -> str | None:
        words = self.words_for(setting, arm.config)
        if words.effect_column is None:
            return None
        ours, theirs = arm.late(words.effect_column), baseline.late(words.effect_column)
        if setting == "value_clip" and not math.isnan(ours):
            return f"it held back {ours:.0%} of the critic's predictions"
        if math.isnan(ours + theirs):
            return None
        if "share" in words.effect_title:
            return f"{words.effect_title} was {ours:.0%} against {theirs:.0%}"
        return f"{words.effect_title} was {number(ours)} against {number(theirs)}"

    def more_curves(self, arm: ArmResult) -> list[Curve]:
        curves = [Curve(f"info/{key}", f"train/info/{key}") for key in arm.config.env.metrics]
        if arm.config.ppo.evaluate_every:
            curves.insert(0, Curve("evaluation during training", "evaluate/return"))
        return curves
