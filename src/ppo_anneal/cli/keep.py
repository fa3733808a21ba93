"""`ppo-anneal keep`: declare that what has changed does not affect the stored runs."""

from typing import Any

from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.run import RunOptions, checked
from ppo_anneal.runner.input_history import InputHistory, changes_in_words
from ppo_anneal.runner.workspace import STATE, Workspace


def keep(settings: dict[str, Any] | None) -> str:
    """Without settings, as for a study in a notebook, it goes by what the last jobs have noted."""
    if settings is None:
        changes = InputHistory(Workspace.here().home / STATE / "inputs").keep([])
    else:
        with checked(settings, RunOptions(), warn) as opened:
            changes = opened.history.keep(
                opened.trainer.inputs(arm.config) for arm in opened.project.arms
            )
    if not changes:
        return "Nothing has changed since the stored runs were trained or kept."
    return (
        f"The stored runs are kept across the change to {changes_in_words(changes, most=20)}."
        " A report that uses them will say so."
    )
