"""Numbers and settings in words."""

import json
import math
from collections.abc import Mapping
from typing import Any

from ppo_anneal.analysis.diagnostics import Diagnostics
from ppo_anneal.analysis.formatting import number
from ppo_anneal.analysis.results import ArmResult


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


def action(diagnostics: Diagnostics, arm: ArmResult, baseline: ArmResult) -> str:
    """What the arm does that the baseline does not, as a verb phrase."""
    phrases, theirs = [], baseline.config.schedules()
    for name, schedule in arm.config.scheduled().items():
        if schedule == theirs.get(name):
            continue
        words = diagnostics.words_for(name, arm.config)
        start, end = schedule.at(schedule.warmup) or 0, schedule.at(1) or 0
        if schedule.target_kl:
            verb = "adapt"
        elif schedule.forms == ["warmup"]:
            verb = "warm up"
        elif end == start:
            verb = "schedule"
        else:
            verb = words.to_lower if end < start else words.to_raise
        phrases.append(f"{verb} {words.noun}")
    others = [
        key for key in arm.config.changes_from(baseline.config) if not key.startswith("schedule.")
    ]
    if others:
        phrases.append(
            f"change {listed(others)}" if len(others) < 4 else f"change {len(others)} settings"
        )
    return listed(phrases or ["drop the baseline's schedule"])


def evidence(diagnostics: Diagnostics, arm: ArmResult, baseline: ArmResult) -> str:
    """What the arm's schedules did to the telemetry that they act on. It may be empty."""
    effects = (diagnostics.effect_in_words(name, arm, baseline) for name in arm.config.scheduled())
    facts = [effect for effect in effects if effect]
    return f"Late in training, {listed(dict.fromkeys(facts))}." if facts else ""
