"""Numbers and settings in words."""

import json
import math
from collections.abc import Mapping
from typing import Any

from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult

# For each schedulable setting: its name, the verbs for lowering and raising it, the telemetry that
# it acts on, and that telemetry's name.
SETTINGS = {
    "value_clip": (
        "the value clip",
        "tighten",
        "loosen",
        "value_clip_fraction",
        "the share of values clipped",
    ),
    "clip_range": (
        "the clip range",
        "tighten",
        "loosen",
        "clip_fraction",
        "the share of ratios clipped",
    ),
    "policy_lr": ("the policy's learning rate", "decay", "raise", "approx_kl", "the KL per update"),
    "value_lr": ("the critic's learning rate", "decay", "raise", "value_loss", "the value loss"),
    "entropy_coef": ("the entropy bonus", "decay", "raise", "entropy", "entropy"),
    "value_coef": (
        "value_coef",
        "decay",
        "raise",
        "value_grad_share",
        "the critic's share of the gradient",
    ),
    "gamma": ("gamma", "lower", "raise", "explained_variance", "explained variance"),
    "gae_lambda": ("gae_lambda", "lower", "raise", "explained_variance", "explained variance"),
}


def interval(comparison: Any) -> str:
    if not math.isfinite(comparison.ci_low):
        return "unbounded"
    return f"{number(comparison.ci_low, '+')} to {number(comparison.ci_high, '+')}"


def confidence(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def listed(items: Any, word: str = "and") -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} {word} {last}" if others else last


def assignments(settings: Mapping[str, Any], digits: int = 6) -> str:
    def text(value: Any) -> str:
        return (
            f"{value:.{digits}g}"
            if isinstance(value, float)
            else json.dumps(value, ensure_ascii=False)
        )

    return ", ".join(f"{key} = {text(value)}" for key, value in settings.items())


def action(arm: ArmResult, baseline: ArmResult) -> str:
    """What the arm does that the baseline does not, as a verb phrase."""
    phrases, theirs = [], baseline.config.schedules()
    for name, schedule in arm.config.scheduled().items():
        if schedule != theirs[name]:
            noun, lower, higher, *_ = SETTINGS[name]
            start, end = schedule.at(schedule.warmup) or 0, schedule.at(1) or 0
            verb = lower if end < start else higher if end > start else "schedule"
            verb = (
                "adapt"
                if schedule.target_kl
                else "warm up"
                if schedule.forms == ["warmup"]
                else verb
            )
            phrases.append(f"{verb} {noun}")
    others = [
        key for key in arm.config.changes_from(baseline.config) if not key.startswith("schedule.")
    ]
    if others:
        phrases.append(
            f"change {listed(others)}" if len(others) < 4 else f"change {len(others)} settings"
        )
    return listed(phrases or ["drop the baseline's schedule"])


def evidence(arm: ArmResult, baseline: ArmResult) -> str:
    """What the arm's schedules did to the telemetry that they act on. It may be empty."""
    facts = []
    for name in arm.config.scheduled():
        *_, column, title = SETTINGS[name]
        ours, theirs = (each.late(f"train/{column}") for each in (arm, baseline))
        if name == "value_clip" and not math.isnan(ours):
            facts.append(f"it held back {ours:.0%} of the critic's predictions")
        elif not math.isnan(ours + theirs):
            shown = [f"{v:.0%}" if "share" in title else number(v) for v in (ours, theirs)]
            facts.append(f"{title} was {shown[0]} against {shown[1]}")
    return f"Late in training, {listed(dict.fromkeys(facts))}." if facts else ""
