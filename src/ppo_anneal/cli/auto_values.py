"""What each `auto` became, as `check` and `init` show it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ppo_anneal.config.parsing import parse
from ppo_anneal.pipeline.open_project import OpenProject


def auto_values(settings: Mapping[str, Any], opened: OpenProject) -> Iterator[str]:
    """Yield lines for the user's settings, and for each task's baseline that has other values."""
    trainer: Any = opened.trainer
    as_written, shown = parse(settings)[0], list[Any]()
    baselines = [as_written.configured]
    for study in as_written.studies.values():
        baselines += {arm.task: arm for arm in reversed(study.arms)}.values()
    for arm in baselines:
        if not arm.config.unresolved():
            continue
        choices = trainer.choices(arm.config, arm.config).items()
        if any(choices <= earlier for earlier in shown):
            continue
        shown.append(choices)
        where = f", in study {arm.study}" if arm.study else ""
        yield f"On {arm.config.title}{where}, auto means:"
        for key, (value, why) in choices:
            yield f"  {key}: {json.dumps(value)}  ({why})"
