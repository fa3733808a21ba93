"""What the pages call an arm, and its settings in words."""

from collections.abc import Sequence
from typing import Any

from ppo_anneal.analysis.formatting import assignments
from ppo_anneal.analysis.task_scores import TaskScores

YOUR_SETTINGS = "your settings"
TITLES = {
    "yours": YOUR_SETTINGS,
    "rule": "your rule",
    "tuned_constant": "the tuned constant",
    "tuned_schedule": "the tuned schedule",
}
LEVELS = {"first": "first", "mean": "average", "last": "last"}
MOST_SETTINGS = 4  # in one sentence


def title(scores: TaskScores, arm: str) -> str:
    if arm not in scores.results:  # over all tasks, a mixture of constants
        return "each task's best single value"
    if owner := scores.results[arm].arm.control_of:
        level = arm.rpartition("@")[2]
        owner = TITLES.get(scores.study.role(owner), owner)
        return f"{owner} held at the {LEVELS.get(level, level)} value"
    return TITLES.get(scores.study.role(arm), arm)


def opening(title: str) -> str:
    """Begin a sentence with it. A name that the user gave stays as they wrote it."""
    return title[0].upper() + title[1:] if title.startswith(tuple(TITLES.values())) else title


def is_plural(title: str) -> bool:
    return title.startswith(YOUR_SETTINGS)


def verb(title: str, singular: str, plural: str) -> str:
    return plural if is_plural(title) else singular


def settings_in_words(scores: TaskScores, arm: str, important: Sequence[str] = ()) -> str:
    """Say what sets it apart, such as "policy_lr 0.0003→1e-05, epochs = 4". That may be nothing.

    Of many settings it gives a few, and first those that are named in `important`.
    """
    if not scores.is_trained(arm):
        return ""
    baseline = scores.trained_baseline
    parts = _of_baseline(scores) if arm == baseline.name else _changes(scores, arm)
    if len(parts) <= MOST_SETTINGS + 1:
        return ", ".join(parts)
    places = {name: place for place, name in enumerate(important)}
    parts.sort(key=lambda part: places.get(part.split()[0], len(places)))
    return f"{', '.join(parts[:MOST_SETTINGS])} and {len(parts) - MOST_SETTINGS} more changes"


def _changes(scores: TaskScores, arm: str) -> list[str]:
    result, baseline = scores.results[arm], scores.trained_baseline.config
    config = result.config
    changes, parts = config.changes_from(baseline), []
    theirs, scheduled, held = baseline.schedules(), config.scheduled(), set(baseline.scheduled())
    if result.arm.control_of in scores.results:
        held |= set(scores.results[result.arm.control_of].config.scheduled())
    for name, schedule in config.schedules().items():
        if name in scheduled and schedule != theirs.get(name):
            parts.append(f"{name} {schedule.describe()}")
            if schedule.shape != config.schedulable()[name].shape:
                parts[-1] += f" {schedule.shape}"
        elif name in held and name not in scheduled and schedule.start is not None:
            parts.append(f"{name} held at {schedule.start:.3g}")
        else:
            continue
        changes.pop(config.start_key(name), None)
    return [*parts, *_other_settings(config, changes)]


def _of_baseline(scores: TaskScores) -> list[str]:
    """Give its schedules, or else its values of the few settings that the other arms change."""
    config = scores.trained_baseline.config
    others = [scores.results[name].config for name in scores.arms if scores.is_trained(name)]
    if schedules := config.describe_schedules():
        return [schedules]
    changes: dict[str, Any] = {}
    for other in others:
        changes |= config.changes_from(other)
    settings = _other_settings(config, changes)
    unscheduled = ["no schedule"] if any(other.scheduled() for other in others) else []
    return [*(settings if len(settings) <= 3 else []), *unscheduled]


def _other_settings(config: Any, changes: dict[str, Any]) -> list[str]:
    return assignments(
        {
            key.removeprefix(f"{config.start_section}."): value
            for key, value in changes.items()
            if not key.startswith("schedule.")
        }
    )
