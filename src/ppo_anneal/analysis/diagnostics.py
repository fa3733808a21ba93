"""What a trainer brings to the analysis and the report: its scores, diagnoses and charts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import SCORES, Score, evaluated


class SettingWords(NamedTuple):
    """How the report speaks of a schedulable setting, and what it shows of its effect."""

    noun: str
    to_lower: str = "lower"
    to_raise: str = "raise"
    effect_column: str | None = None  # the telemetry that it acts on
    effect_title: str = ""


class Curve(NamedTuple):
    title: str
    column: str


class Diagnostics:
    """As it stands, it serves any trainer. One that measures more has a subclass."""

    step_name = "steps"
    # The trainer's own files, under our package, that decide its scores and that word its report.
    score_code: tuple[str, ...] = ()
    report_code: tuple[str, ...] = ()
    length_setting = "the length of the runs"

    def scores(self, arms: Sequence[ArmResult], metric: str) -> dict[str, Score]:
        """Every score that some of these arms have. `metric` may say that less of one is better."""
        scores = dict(SCORES)
        meaning = "the final policy's return, as its trainer evaluated it"
        scores["evaluation_return"] = scores["evaluation_return"]._replace(meaning=meaning)
        returned = dict.fromkeys(name for arm in arms for name in arm.column_names("evaluate"))
        for column in returned:
            if column not in ("episode", "return"):
                name = metric if metric.removeprefix("-").lower() == column.lower() else column
                meaning = f"the {column} that the trainer returned"
                is_higher = name != metric or not metric.startswith("-")
                scores[name] = Score(meaning, is_higher, evaluated(column), needs_evaluation=True)
        return scores

    def metric_problem(self, metric: str, config: Any, facts: Mapping[str, Any]) -> str | None:
        """Why that score cannot judge these settings, if that is known before they are trained."""
        if metric == "steps_to_threshold":
            return "a trainer of your own has no reward threshold"
        return None

    def diagnose(self, arm: ArmResult) -> list[str]:
        """Return signs that the arm did not learn as the user thinks."""
        return []

    def why_not_comparable(
        self, arm: ArmResult, baseline: ArmResult, metric: str, rewards_differ: bool
    ) -> str | None:
        return None

    def changes_the_score(self, score: Score) -> Mapping[str, str]:
        """Settings that change what the score measures, each with what it then compares."""
        return {}

    def changed_measures(self, changes: Iterable[str], score: Score) -> dict[str, str]:
        """Return those of `changes_the_score` that some of these dotted keys fall under."""
        return {
            setting: meaning
            for setting, meaning in self.changes_the_score(score).items()
            if any(key == setting or key.startswith(f"{setting}.") for key in changes)
        }

    def same_task(self, config: Any, other: Any) -> bool:
        """Whether the scores of arms in two studies can be set side by side."""
        return False

    def words_for(self, setting: str, config: Any) -> SettingWords:
        return SettingWords(setting)

    def effect_in_words(self, setting: str, arm: ArmResult, baseline: ArmResult) -> str | None:
        """What the schedule of that setting did late in training, as a clause."""
        return None

    def code_to_paste(self, arm: ArmResult) -> str | None:
        """Python that gives a script of the user's own this arm's settings."""
        return None

    def more_curves(self, arm: ArmResult) -> list[Curve]:
        """Return the curves to draw beside its return and its schedules."""
        columns = [name for name in arm.column_names("train") if "/" in name]
        return [
            Curve(name.removeprefix("train/"), name)
            for name in columns
            if name != "train/episode_return" and not name.startswith("schedule/")
        ]


def divergence_in_words(arm: ArmResult) -> str:
    first = next(run for run in arm.runs if run.divergence)
    assert first.divergence
    update, cause = first.divergence
    return (
        f"{arm.diverged.sum()} of {len(arm.seeds)} seeds diverged and count against this arm"
        f" (seed {first.seed} at update {update}: {cause})."
    )
