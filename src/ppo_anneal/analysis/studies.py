"""The whole analysis as data: scores, verdicts and warnings for every study."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ppo_anneal.analysis.diagnosis import Scores, diagnose
from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.scores import SCORES, score_study
from ppo_anneal.analysis.verdicts import Comparison, compare
from ppo_anneal.settings.project import CONFIGURED


@dataclass(frozen=True)
class Study:
    name: str
    arms: Sequence[ArmResult]
    metric: str
    alpha: float
    scores: Scores
    comparisons: list[Comparison]
    warnings: list[tuple[str, str]]

    @property
    def baseline(self) -> ArmResult:
        return self.arms[0]

    def differing_settings(self) -> dict[str, list[Any]]:
        settings = [arm.run.dotted() for arm in self.arms]
        table = {key: [own.get(key) for own in settings] for each in settings for key in each}
        return {key: values for key, values in table.items() if any(v != values[0] for v in values)}


@dataclass(frozen=True)
class Report:
    metric: str
    alpha: float
    studies: list[Study]

    @property
    def configured(self) -> tuple[Study, ArmResult] | None:
        found = (
            (study, arm) for study in self.studies for arm in study.arms if arm.name == CONFIGURED
        )
        return next(found, None)

    def score_rows(self) -> list[dict[str, Any]]:
        return [
            {"study": study.name, "arm": arm.name, "seed": seed}
            | {
                name: _plain(values[index].item())
                for name, values in study.scores[arm.name].items()
            }
            for study in self.studies
            for arm in study.arms
            for index, seed in enumerate(arm.ordered_seeds)
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "configured_fingerprint": self.configured and self.configured[1].fingerprint,
            "comparisons": [
                {
                    "study": study.name,
                    "arm": own.arm,
                    "baseline": study.baseline.name,
                    "metric": self.metric,
                }
                | {key: _plain(value) for key, value in asdict(own).items()}
                for study in self.studies
                for own in study.comparisons
            ],
            "warnings": [
                {"study": study.name, "arm": arm, "message": message}
                for study in self.studies
                for arm, message in study.warnings
            ],
        }


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def analyse(studies: Mapping[str, Sequence[ArmResult]], metric: str, alpha: float) -> Report:
    """The first arm of each study is its baseline."""
    return Report(
        metric, alpha, [_analyse(name, arms, metric, alpha) for name, arms in studies.items()]
    )


def _analyse(name: str, arms: Sequence[ArmResult], metric: str, alpha: float) -> Study:
    scores = {arm.name: own for arm, own in zip(arms, score_study(arms), strict=True)}
    baseline, *others = arms
    differences = {
        arm.name: scores[arm.name][metric] - scores[baseline.name][metric] for arm in others
    }
    identical = {arm.name for arm in others if arm.same_results(baseline)}
    comparisons = compare(differences, identical, SCORES[metric].higher_is_better, alpha)
    warnings = list(diagnose(arms, scores, metric))
    return Study(name, arms, metric, alpha, scores, comparisons, warnings)
