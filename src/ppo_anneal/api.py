"""Train, compare and search from Python, through the same code as the pipeline."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ppo_anneal.cli.arguments import with_only_study
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.overrides import settings_to_reach, train_command
from ppo_anneal.config.ppo import PHASES, PPOConfig
from ppo_anneal.config.project import Arm
from ppo_anneal.config.validation import require_bounded
from ppo_anneal.envs.make_env import FACTORY
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.pipeline.output_folder import OutputFolder
from ppo_anneal.pipeline.run import Caller, run
from ppo_anneal.ppo.catalog import encoder_class
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.report import advice
from ppo_anneal.report.report import Report

if TYPE_CHECKING:
    from ppo_anneal.policy.policy import Policy

Environment = str | Callable[..., Any]
Settings = Mapping[str, Any]
Folder = str | os.PathLike[str] | None
STUDY = "comparison"
CONTROL_COLUMNS = ["study", "arm", "constant", "difference", "ci_low", "ci_high", "verdict"]


@dataclass(frozen=True)
class Training:
    """What `train` returns. The frames have the columns of the pipeline's CSV files."""

    pretraining: pd.DataFrame = field(repr=False)
    telemetry: pd.DataFrame = field(repr=False)
    episodes: pd.DataFrame = field(repr=False)
    policies: "dict[int, Policy]" = field(repr=False)  # by seed
    warnings: pd.DataFrame = field(repr=False, default_factory=pd.DataFrame)


@dataclass(frozen=True)
class Comparison:
    """What `compare` and `search` return. A notebook shows it as the full report."""

    answer: str
    verdicts: pd.DataFrame = field(repr=False)
    scores: pd.DataFrame = field(repr=False)
    warnings: pd.DataFrame = field(repr=False)
    telemetry: pd.DataFrame = field(repr=False)
    html: str = field(repr=False)
    controls: pd.DataFrame = field(repr=False, default_factory=pd.DataFrame)
    recommendations: pd.DataFrame = field(repr=False, default_factory=pd.DataFrame)
    candidates: pd.DataFrame = field(repr=False, default_factory=pd.DataFrame)  # of a search

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html)}" width="100%" height="640"></iframe>'


def train(env: Environment, settings: Settings | None = None, *, out: Folder = None) -> Training:
    """Pretrain, train and evaluate every seed. Learners that the store holds are not trained again.

    `env` is a Gymnasium id, or a function that makes an environment or a vector environment.
    `settings` holds keys of params.yaml, nested or dotted; with `tracking`, it logs to MLflow.
    `out` is a folder in which to keep the files and the report.
    """
    from ppo_anneal.policy.policy import Policy

    with _run(env, _nested(settings) | {"ablation": {}}, [*PHASES, "report"], out) as (
        report,
        folder,
    ):
        (result,) = report.studies[0].members
        folders, encoder = ArmFolders.of(folder, result.arm), encoder_class(result.config)
        paths = {seed: folders.checkpoints("train", seed)["checkpoint"] for seed in result.seeds}
        policies = {seed: Policy(read_checkpoint(path), encoder) for seed, path in paths.items()}
    for _, warning in report.warnings:
        print(f"diagnosis: {warning.message}")
    warnings = _frame(report.summary()["warnings"], ["study", "arm", "message"])
    return Training(result.pretraining, result.telemetry, result.episodes, policies, warnings)


def compare(
    env: Environment,
    arms: Mapping[str, Settings | None],
    settings: Settings | None = None,
    *,
    controls: bool = False,
    margin: float | Mapping[str, float] | None = None,
    max_seeds: int | None = None,
    tasks: Mapping[str, Settings | None] | None = None,
    out: Folder = None,
) -> Comparison:
    """Train every arm on the same seeds, and judge each against the first.

    An arm is `settings` with the arm's own keys on top. `controls`, `margin`, `max_seeds` and
    `tasks` are a study's options, as in params.yaml. The rest is as for `train`.
    """
    study = {"arms": {name: _nested(arm) for name, arm in arms.items()}}
    options = {"controls": controls, "margin": margin, "max_seeds": max_seeds}
    return _study(env, _nested(settings), study | options, tasks, out)


def search(
    env: Environment,
    ranges: Mapping[str, Sequence[float]],
    settings: Settings | None = None,
    budget: int = 128,
    *,
    controls: bool = False,
    margin: float | Mapping[str, float] | None = None,
    max_seeds: int | None = None,
    tasks: Mapping[str, Settings | None] | None = None,
    out: Folder = None,
) -> Comparison:
    """Tune constants and schedules on `budget` learners each, and judge the best of both.

    `ranges` maps schedulable settings to (low, high). The arms are `constant`, which is `settings`,
    `best_constant` and `best_schedule`. The rest is as for `compare`.
    """
    study = {"search": {"ranges": ranges, "budget": budget}}
    options = {"controls": controls, "margin": margin, "max_seeds": max_seeds}
    return _study(env, _nested(settings), study | options, tasks, out)


def _study(
    env: Environment,
    data: dict[str, Any],
    study: dict[str, Any],
    tasks: Mapping[str, Settings | None] | None,
    out: Folder,
) -> Comparison:
    if tasks:  # a preset replaces params.yaml, but not what the caller has asked for
        study["tasks"] = {name: _nested(task) for name, task in tasks.items()}
        study["base"] = {key: data[key] for key in PPOConfig.model_fields if key in data}
        study["base"]["env"] = {k: v for k, v in (data.get("env") or {}).items() if k != "id"}
    with _run(env, with_only_study(data, STUDY, study), ["ablate", "report"], out) as (
        report,
        folder,
    ):
        html = (folder / REPORT / "index.html").read_text(encoding="utf-8")
    (result,), summary = report.studies, report.summary()
    names = ["task", "arm"] if tasks else ["arm"]
    tables = {key if tasks else key[1]: each.telemetry for key, each in result.results.items()}
    return Comparison(
        answer=advice.in_full(report, result),
        verdicts=pd.DataFrame(summary["comparisons"]),
        scores=pd.DataFrame(report.score_rows()),
        warnings=_frame(summary["warnings"], ["study", "arm", "message"]),
        telemetry=pd.concat(tables, names=names).reset_index(names).reset_index(drop=True),
        html=html,
        controls=_frame(summary["controls"], CONTROL_COLUMNS),
        recommendations=pd.DataFrame(summary["recommendations"]),
        candidates=pd.DataFrame(result.candidates),
    )


@contextmanager
def _run(
    env: Environment, data: dict[str, Any], stages: Sequence[str], out: Folder
) -> Iterator[tuple[Report, Path]]:
    if not isinstance(env, str) and not callable(env):
        raise InputError(
            f"env must be a Gymnasium id or a function that makes an environment, not {env!r}"
        )
    with tempfile.TemporaryDirectory(prefix="ppo-anneal-") as scratch:
        folder = OutputFolder(Path(out or scratch), from_python=True)
        caller = Caller(
            claim_outputs=folder.claim,
            command=_command,
            factory=None if isinstance(env, str) else env,
            judges_configured="train" in stages,
            tracks="tracking" in data,
        )
        env_id = env if isinstance(env, str) else FACTORY
        report = run(merge(data, {"env": {"id": env_id}}), stages, caller)
        assert report
        yield report, folder.path


def _command(arm: Arm, changes: Settings) -> str:
    if arm.config.env.id != FACTORY:
        return train_command(arm)
    settings = {"seeds": list(arm.seeds), **settings_to_reach(arm.config, PPOConfig())}
    del settings["env.id"]
    return f"ppo_anneal.train(env, {settings!r})"


def _nested(settings: Settings | None) -> dict[str, Any]:
    require_bounded(settings)
    return nest(settings or {})


def _frame(rows: list[dict[str, Any]], columns_if_empty: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=None if rows else columns_if_empty)
