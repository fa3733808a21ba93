"""Train and compare from Python, through the same code as the pipeline."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import gymnasium
import pandas as pd
from gymnasium.envs.registration import EnvSpec

from ppo_anneal.analysis import pages, wording
from ppo_anneal.analysis.studies import analyse
from ppo_anneal.learning.policy import Policy, load_policy
from ppo_anneal.pipeline.execution import execute
from ppo_anneal.pipeline.preflight import load_project
from ppo_anneal.pipeline.reporting import read_result
from ppo_anneal.pipeline.runs.job import Job, Workspace
from ppo_anneal.pipeline.runs.outputs import Places
from ppo_anneal.pipeline.runs.tasks import Tasks
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.files import nest
from ppo_anneal.settings.parsing import merge
from ppo_anneal.settings.project import Project
from ppo_anneal.settings.run import STEPS

Environment = str | Callable[..., gymnasium.Env]
Settings = Mapping[str, Any]
STUDY, FACTORY = "comparison", "Factory-v0"


@dataclass(frozen=True)
class Training:
    """What `train` returns. The frames have the columns of the pipeline's CSV files."""

    pretraining: pd.DataFrame = field(repr=False)
    telemetry: pd.DataFrame = field(repr=False)
    episodes: pd.DataFrame = field(repr=False)
    policies: dict[int, Policy] = field(repr=False)  # by seed


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. A notebook shows it as the full report."""

    answer: str
    verdicts: pd.DataFrame = field(repr=False)
    scores: pd.DataFrame = field(repr=False)
    warnings: pd.DataFrame = field(repr=False)
    telemetry: pd.DataFrame = field(repr=False)
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html)}" width="100%" height="640"></iframe>'


def train(
    env: Environment, settings: Settings | None = None, *, out: str | os.PathLike[str] | None = None
) -> Training:
    """Pretrain, train and evaluate every seed.

    `env` is a Gymnasium id or a function that makes an environment. `settings` holds keys of
    params.yaml, nested or dotted. `out` is a new or empty folder in which to keep the files.
    """
    with _run(env, nest(settings or {}) | {"ablation": {}}, out) as (project, folder):
        result, places = (
            read_result(folder, project.configured),
            Places.of(folder, project.configured),
        )
        policies = {seed: load_policy(places.checkpoint("train", seed)) for seed in result.seeds}
    return Training(result.pretraining, result.telemetry, result.episodes, policies)


def compare(
    env: Environment,
    arms: Mapping[str, Settings | None],
    settings: Settings | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Train every arm on the same seeds, and judge each against the first.

    An arm is `settings` with the arm's own keys on top. The rest is as for `train`.
    """
    data = nest(settings or {})
    study = {
        "base": {"schedule": data.pop("schedule", {})},
        "arms": {name: nest(own or {}) for name, own in arms.items()},
    }
    data["ablation"] = {**data.get("ablation", {}), "studies": {STUDY: study}}
    with _run(env, data, out) as (project, folder):
        results = [read_result(folder, arm) for arm in project.studies[STUDY]]
    report = analyse(
        {STUDY: results}, project.params.ablation.metric, project.params.ablation.alpha
    )
    summary = report.summary()
    return Comparison(
        answer=" ".join(
            f"{own.arm} {wording.explain(report.studies[0], own)}"
            for own in report.studies[0].comparisons
        ),
        verdicts=pd.DataFrame(summary["comparisons"]),
        scores=pd.DataFrame(report.score_rows()),
        warnings=pd.DataFrame(summary["warnings"], columns=["study", "arm", "message"]),
        telemetry=pd.concat({own.name: own.telemetry for own in results}, names=["arm"])
        .reset_index(0)
        .reset_index(drop=True),
        html=pages.html(report),
    )


@contextmanager
def _run(
    env: Environment, data: dict[str, Any], out: str | os.PathLike[str] | None
) -> Iterator[tuple[Project, Path]]:
    if out is not None and Path(out).exists() and any(Path(out).iterdir()):
        raise InputError(f"out = {str(out)!r} is not empty, and nothing is overwritten")
    if not isinstance(env, str) and not callable(env):
        raise InputError(
            f"env must be a Gymnasium id or a function that makes an environment, not {env!r}"
        )
    if "tracking" in data:
        raise InputError(
            "tracking belongs to the pipeline and `ppo-anneal train`, not to Python calls"
        )
    here = Path()
    tasks = Tasks({} if isinstance(env, str) else {FACTORY: _factory_spec(env)})
    project = load_project(
        merge(data, {"env": {"id": env if isinstance(env, str) else FACTORY}}), here, tasks
    )
    arms = project.studies.get(STUDY, (project.configured,))
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(here, Path(out or scratch), home=Path(scratch))
        execute(Job(project.params, arms, STEPS, tasks, workspace), tracking=None)
        yield project, workspace.outputs


def _factory_spec(factory: Callable[..., gymnasium.Env]) -> EnvSpec:
    """It learns the reward threshold from the first environment, which the checks make."""

    def make(**kwargs: Any) -> gymnasium.Env:
        env = factory(**kwargs)
        spec.reward_threshold = getattr(getattr(env, "spec", None), "reward_threshold", None)
        return env

    spec = EnvSpec(FACTORY, make)
    return spec
