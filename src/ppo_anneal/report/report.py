"""Every study's outcome together, and the rows that `summary.json` and `scores.csv` hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ppo_anneal.analysis.diagnostics import divergence_in_words
from ppo_anneal.analysis.table import Row
from ppo_anneal.config.overrides import settings_to_reach, train_command
from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.outcome.outcome import Effect, Outcome


@dataclass(frozen=True, eq=False)
class Report:
    studies: Sequence[Outcome]
    alpha: float
    # The settings in the user's file, to which a pick is a change. None if there is no such file.
    written: RunConfig | None = None
    command: Callable[[Arm], str] = train_command  # what trains that arm
    adopt: str = ""  # the command that writes a pick into params.yaml, without its options

    @cached_property
    def with_yours(self) -> Outcome | None:
        """The outcome that has the runs of the top of params.yaml, which belong to no study."""
        return next((each for each in self.studies if each.yours), None)

    @property
    def in_order(self) -> list[Outcome]:
        """The study that judges the user's settings comes first. Alone, they come last."""
        return sorted(self.studies, key=lambda each: (each.is_alone, not each.yours))

    def arm_to_paste(self, outcome: Outcome) -> Arm | None:
        """Return the pick on the seeds that its study began with, if it is ours to train."""
        if self.written is None or not outcome.has_settings_to_use:
            return None
        return replace(outcome.results[str(outcome.pick)].arm, seeds=outcome.study.seeds)

    def settings_for(self, arm: Arm) -> dict[str, Any]:
        """Return what turns the user's file into this arm, whatever schedules it has by then."""
        assert self.written
        return settings_to_reach(arm.config, self.written, self.written.without_schedules())

    def score_rows(self) -> list[Row]:
        names = [name.removeprefix("-") for study in self.studies for name in study.kinds]
        return [
            self._place(outcome, arm)
            | {"seed": run.name.removeprefix("seed ") or run.seed}
            | dict.fromkeys(names)
            | {
                name.removeprefix("-"): _plain(by_arm[arm][index].item())
                for name, by_arm in outcome.scores.items()
            }
            for outcome in self._tasks()
            for arm, result in outcome.results.items()
            for index, run in enumerate(result.ordered)
        ]

    def summary(self) -> dict[str, Any]:
        yours = self.with_yours and self.with_yours.results[str(self.with_yours.yours)]
        rows = [*self._tasks(), *(each for each in self.studies if each.is_overall)]
        rows.sort(key=lambda each: [study.name for study in self.studies].index(each.name))
        return {
            "alpha": self.alpha,
            "configured_fingerprint": yours and yours.arm.fingerprint,
            "comparisons": [
                self._comparison(each, effect)
                for each in rows
                for effect in each.comparisons.values()
            ],
            "controls": [
                self._control(each, effect) for each in rows for effect in each.controls.values()
            ],
            "recommendations": [
                self._study_row(study) for study in self.studies if not study.is_alone
            ],
            "standings": [row for each in rows for row in self._standings(each)],
            "runs": [row for each in self._tasks() for row in self._runs(each)],
            "warnings": [row for each in self._tasks() for row in self._warnings(each)],
            "remarks": list(dict.fromkeys(remark for each in rows for remark in each.remarks)),
            "fingerprints": {
                result.arm.label: result.arm.fingerprint
                for each in self._tasks()
                for result in each.results.values()
            },
        }

    def _tasks(self) -> list[Outcome]:
        return [task for study in self.studies for task in study.every_task]

    def _place(self, outcome: Outcome, arm: str) -> Row:
        if any(each.study.options.tasks for each in self.studies):
            return {"study": outcome.name, "task": outcome.task, "arm": arm}
        return {"study": outcome.name, "arm": arm}

    def _comparison(self, outcome: Outcome, effect: Effect) -> Row:
        row = self._place(outcome, effect.arm) | {
            "baseline": effect.other,
            "metric": outcome.metric,
        }
        row |= {name: _plain(value) for name, value in asdict(effect.test).items()}
        return row | {"chance_better": effect.chance_better}

    def _control(self, outcome: Outcome, effect: Effect) -> Row:
        row = self._place(outcome, effect.arm) | {"constant": effect.levels}
        for name in ("difference", "ci_low", "ci_high", "verdict"):
            row[name] = _plain(getattr(effect.test, name))
        return row | {"constant_arm": effect.other, "seeds": effect.test.seeds}

    def _standings(self, outcome: Outcome) -> Iterator[Row]:
        for standing in outcome.standings:
            for arm in standing.names:
                yield self._place(outcome, arm) | {
                    "label": outcome.titles[arm],
                    "mean": standing.mean,
                    "deviation": standing.deviation,
                    "runs": len(standing.runs),
                    "chance_best": standing.chance_best,
                }

    def _runs(self, outcome: Outcome) -> Iterator[Row]:
        for arm, result in outcome.results.items():
            for run in (*result.ordered, *result.unscored):
                seed = run.name.removeprefix("seed ") or run.seed
                yield self._place(outcome, arm) | {
                    "seed": seed,
                    "state": run.state,
                    "note": run.note,
                }

    def _warnings(self, outcome: Outcome) -> Iterator[Row]:
        """A script that reads these also learns of failed runs, which the page has as remarks."""
        for arm, result in outcome.results.items():
            messages = [message for name, message in outcome.warnings if name == arm]
            failures = divergence_in_words(result) if result.diverged.any() else ""
            if failures not in " ".join(messages):
                messages.insert(0, failures)
            yield from (self._place(outcome, arm) | {"message": each} for each in messages)

    def _study_row(self, outcome: Outcome) -> Row:
        row = {"study": outcome.name, **self._recommendation(outcome)}
        if outcome.study.options.tasks:
            row["settings_for"] = outcome.results[outcome.baseline].arm.task
            row["tasks"] = {each.task: self._recommendation(each) for each in outcome.every_task}
        return row

    def _recommendation(self, outcome: Outcome) -> Row:
        """Over all tasks, the settings and the command are those for the first."""
        row: Row = {"arm": outcome.pick, "settings": {}, "command": None}
        if arm := self.arm_to_paste(outcome):
            row |= {"settings": self.settings_for(arm), "command": self.command(arm)}
            if code := outcome.diagnostics.code_to_paste(outcome.results[arm.name]):
                row["code"] = code
        return row | {
            "chance_best": outcome.chance_best,
            "expected_regret": outcome.expected_regret,
            "likely_regret": outcome.likely_regret,
            "regret_bound": _plain(outcome.regret_bound),
            "margin": outcome.margin,
            "settled": outcome.settled,
            "reason": outcome.reason,
            "why": outcome.why,
            "tied": list(outcome.tied),
            "metric": outcome.metric,
        }


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
