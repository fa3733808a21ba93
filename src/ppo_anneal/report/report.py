"""Every study's results together, and the rows that `summary.json` and `scores.csv` hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ppo_anneal.analysis.caveats import Warning, warnings_of
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.overrides import settings_to_reach, train_command
from ppo_anneal.config.project import CONFIGURED, Arm
from ppo_anneal.config.run_config import RunConfig

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Report:
    studies: Sequence[StudyResult]
    alpha: float
    # The settings that a recommendation is a change to. None for runs that were made elsewhere.
    yours: RunConfig | None = None
    command: Callable[[Arm], str] = train_command  # what trains that arm
    remarks: Sequence[str] = ()  # for the first screen, on how the runs were read

    @property
    def configured(self) -> tuple[StudyResult, ArmResult] | None:
        found = (
            (s, s.results[None, CONFIGURED])
            for s in self.studies
            if (None, CONFIGURED) in s.results
        )
        return next(found, None)

    @cached_property
    def warnings(self) -> list[tuple[StudyResult, Warning]]:
        return [(study, warning) for study in self.studies for warning in warnings_of(study)]

    def settings_for(self, arm: ArmResult) -> dict[str, Any]:
        """What turns the user's settings into this arm's, whatever their schedules are now."""
        if self.yours is None:
            return {}
        return settings_to_reach(arm.config, self.yours, self.yours.without_schedules())

    def command_for(self, study: StudyResult, arm: ArmResult) -> str:
        """It trains the seeds that the study began with, however many the race added."""
        return self.command(replace(arm.arm, seeds=study.study.arms[0].seeds))

    def recommendation(self, study: StudyResult, task: str | None) -> Row:
        """Over all tasks, the settings and command are those for the first."""
        decision = study.decision(task)
        row: Row = {"arm": decision.pick, "settings": {}, "command": None}
        if decision.pick is not None and self.yours is not None:
            result = study.results[task or study.study.longest_tasks[0], decision.pick]
            row["settings"] = self.settings_for(result)
            row["command"] = self.command_for(study, result)
            if code := study.diagnostics.code_to_paste(result):
                row["code"] = code
        return row | {
            "regret_bound": _plain(decision.regret_bound),
            "margin": decision.margin,
            "settled": decision.settled,
            "reason": decision.reason,
            "tied": list(decision.tied),
            "metric": study.metric,
        }

    def constant_settings(self, study: StudyResult, task: str | None, arm: str) -> dict[str, Any]:
        """The levels at which that scheduled arm's best constant holds its schedules."""
        name = study.controls[task, arm].constant
        if task is None and study.study.options.tasks:
            return {
                str(each): _levels(study, each, arm, study.table.on_task(each, name))
                for each in study.study.longest_tasks
            }
        return _levels(study, task, arm, name)

    def score_rows(self) -> list[Row]:
        names = dict.fromkeys(name for study in self.studies for name in study.all_scores)
        return [
            self._place(study, member.arm.task, member.name)
            | {"seed": run.name.removeprefix("seed ") or run.seed}
            | dict.fromkeys(name.removeprefix("-") for name in names)
            | {
                name.removeprefix("-"): _plain(each[key][index].item())
                for name, each in study.all_scores.items()
            }
            for study in self.studies
            for key, member in study.results.items()
            for index, run in enumerate(member.ordered)
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "configured_fingerprint": self.configured and self.configured[1].arm.fingerprint,
            "comparisons": [
                self._place(study, *key)
                | {"baseline": study.arms[0], "metric": study.metric}
                | {name: _plain(value) for name, value in asdict(comparison).items()}
                for study in self.studies
                for key, comparison in study.comparisons.items()
            ],
            "controls": [row for study in self.studies for row in self._control_rows(study)],
            "recommendations": [
                self._recommendation_row(study)
                for study in self.studies
                if study.name != CONFIGURED or study.comparisons
            ],
            "warnings": [
                self._place(study, task, arm) | {"message": message}
                for study, (task, arm, message) in self.warnings
            ],
            "remarks": list(self.remarks),
            "fingerprints": {
                m.arm.label: m.arm.fingerprint for s in self.studies for m in s.members
            },
        }

    def _place(self, study: StudyResult, task: str | None, arm: str) -> Row:
        has_tasks = any(each.study.options.tasks for each in self.studies)
        if has_tasks:
            return {"study": study.name, "task": task, "arm": arm}
        return {"study": study.name, "arm": arm}

    def _control_rows(self, study: StudyResult) -> Iterator[Row]:
        for (task, arm), control in study.controls.items():
            numbers = {
                name: _plain(getattr(control, name)) for name in ("difference", "ci_low", "ci_high")
            }
            yield (
                self._place(study, task, arm)
                | {"constant": self.constant_settings(study, task, arm), **numbers}
                | {
                    "verdict": control.verdict,
                    "constant_arm": control.constant,
                    "seeds": control.seeds,
                }
            )

    def _recommendation_row(self, study: StudyResult) -> Row:
        row = {"study": study.name, **self.recommendation(study, None)}
        if study.study.options.tasks:
            row["settings_for"] = study.study.longest_tasks[0]
            row["tasks"] = {task: self.recommendation(study, task) for task in study.study.tasks}
        return row


def _levels(study: StudyResult, task: str | None, arm: str, constant: str) -> dict[str, Any]:
    config = study.results[task, constant].config
    held = [
        name
        for name in study.results[task, arm].config.scheduled()
        if name not in config.scheduled()
    ]
    return {config.start_key(name): config.schedules()[name].start for name in held}


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
