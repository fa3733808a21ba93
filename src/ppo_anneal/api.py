"""Train, compare and search from Python, through the same code as the pipeline."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.overrides import settings_to_reach, train_command
from ppo_anneal.config.params_models import split_by_trainer
from ppo_anneal.config.parsing import with_only_study
from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.config.project import Arm, Margin
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.config.validation import require_bounded
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.pipeline.output_folder import OutputFolder
from ppo_anneal.pipeline.run import RunOptions, run
from ppo_anneal.report import terminal
from ppo_anneal.report.report import Report
from ppo_anneal.trainers.run import Run

if TYPE_CHECKING:
    from ppo_anneal.policy.policy import Policy

Environment = str | Callable[..., Any]
TrainingFunction = Callable[[Run], Any] | str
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
    """Pretrain, train and evaluate every seed. Runs that the store holds are not trained again.

    `env` is a Gymnasium id, or a function that makes an environment or a vector environment.
    `settings` holds keys of params.yaml, nested or dotted; with `tracking`, it logs to MLflow.
    `out` is a folder in which to keep the files and the report.
    """
    from ppo_anneal.policy.policy import Policy
    from ppo_anneal.ppo.checkpoint import read_checkpoint
    from ppo_anneal.ppo.probed_inputs import encoder_class

    data, objects = _with_env(_nested(settings) | {"ablation": {}}, env)
    with _run(data, objects, [*PHASES, "report"], out) as (report, folder):
        (result,) = report.studies[0].members
        folders, encoder = ArmFolders.of(folder, result.arm), encoder_class(result.config)
        policies = {
            seed: Policy(read_checkpoint(str(folders.blob_file("train", seed))), encoder)
            for seed in result.seeds
        }
    for _, warning in report.warnings:
        print(f"diagnosis: {warning.message}")
    warnings = _frame(report.summary()["warnings"], ["study", "arm", "message"])
    pretraining, telemetry, episodes = (_phase_frame(result, phase) for phase in PHASES)
    return Training(pretraining, telemetry, episodes, policies, warnings)


def compare(
    env: Environment | None = None,
    arms: Mapping[str, Settings | None] | None = None,
    settings: Settings | None = None,
    *,
    trainer: TrainingFunction | None = None,
    controls: bool = False,
    margin: Margin | Mapping[str, Margin] = "auto",
    max_seeds: int | Literal["auto"] | None = "auto",
    tiebreak: str | None = "auto",
    tasks: Mapping[str, Settings | None] | None = None,
    lengths: Sequence[float] = (1,),
    out: Folder = None,
) -> Comparison:
    """Train every arm on the same seeds, pick one to ship, and judge each against the first.

    An arm is `settings` with the arm's own keys on top. `controls`, `margin`, `max_seeds`, `tasks`
    and `lengths` are a study's options, as in params.yaml. `max_seeds` is 80 unless `settings`
    gives `seeds`, and `tiebreak` is that of `settings`, or else return_auc. The rest is as for
    `train`.

    In place of `env`, `trainer` is a function of your own that is called with a `Run`. The settings
    are then `hyperparams` and their `schedule`.
    """
    study = {"arms": {name: _nested(arm) for name, arm in (arms or {}).items()}}
    options = {"controls": controls, "margin": margin, "max_seeds": max_seeds, "lengths": lengths}
    return _study(env, trainer, _nested(settings), study | options, tiebreak, tasks, out)


def search(
    env: Environment | None = None,
    ranges: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    budget: int = 128,
    *,
    trainer: TrainingFunction | None = None,
    controls: bool = False,
    margin: Margin | Mapping[str, Margin] = "auto",
    max_seeds: int | Literal["auto"] | None = "auto",
    tiebreak: str | None = "auto",
    tasks: Mapping[str, Settings | None] | None = None,
    lengths: Sequence[float] = (1,),
    out: Folder = None,
) -> Comparison:
    """Tune constants and schedules on `budget` runs each, and judge the best of both.

    `ranges` maps settings to (low, high) or to {"choices": [...]}; without it, the usual ones are
    tuned. The arms are `constant`, which is `settings`, `best_constant` and, if anything in
    `ranges` can be scheduled, `best_schedule`. The rest is as for `compare`.
    """
    study = {"search": {"ranges": ranges or {}, "budget": budget}}
    options = {"controls": controls, "margin": margin, "max_seeds": max_seeds, "lengths": lengths}
    return _study(env, trainer, _nested(settings), study | options, tiebreak, tasks, out)


def _study(
    env: Environment | None,
    trainer: TrainingFunction | None,
    data: dict[str, Any],
    study: dict[str, Any],
    tiebreak: str | None,
    tasks: Mapping[str, Settings | None] | None,
    out: Folder,
) -> Comparison:
    if trainer is not None and env is not None:
        raise InputError("give `env` or `trainer`, not both: a trainer makes its own environment")
    if study["max_seeds"] == "auto":
        del study["max_seeds"]
    if tiebreak != "auto":
        data = merge(data, {"ablation": {"tiebreak": tiebreak}})
    if tasks:  # a preset replaces params.yaml, but not what the caller has asked for
        study["tasks"] = {name: _nested(task) for name, task in tasks.items()}
    if tasks and env is not None:
        study["base"] = {key: data[key] for key in PPOConfig.model_fields if key in data}
        study["base"]["env"] = {k: v for k, v in (data.get("env") or {}).items() if k != "id"}
    objects: dict[str, Any] = {}
    if trainer is not None:
        data, objects = _with_trainer(data, trainer)
    elif env is not None or split_by_trainer(data)[0] is PPOConfig:
        data, objects = _with_env(data, env)
    with _run(with_only_study(data, STUDY, study), objects, ["ablate", "report"], out) as (
        report,
        folder,
    ):
        html = (folder / REPORT / "index.html").read_text(encoding="utf-8")
    (result,), summary = report.studies, report.summary()
    has_tasks = bool(result.study.options.tasks)
    names = ["task", "arm"] if has_tasks else ["arm"]
    tables = {
        key if has_tasks else key[1]: _phase_frame(each, "train")
        for key, each in result.results.items()
    }
    return Comparison(
        answer=terminal.answer(report),
        verdicts=pd.DataFrame(summary["comparisons"]),
        scores=pd.DataFrame(report.score_rows()),
        warnings=_frame(summary["warnings"], ["study", "arm", "message"]),
        telemetry=pd.concat(tables, names=names).reset_index(names).reset_index(drop=True),
        html=html,
        controls=_frame(summary["controls"], CONTROL_COLUMNS),
        recommendations=pd.DataFrame(summary["recommendations"]),
        candidates=pd.DataFrame(result.candidates),
    )


def _with_env(
    data: dict[str, Any], env: Environment | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings, and the object for which a name in them stands."""
    if split_by_trainer(data)[0] is not PPOConfig:
        raise InputError(
            "the settings name a trainer, which makes its own environment: use compare"
        )
    if isinstance(env, str):
        return merge(data, {"env": {"id": env}}), {}
    if not callable(env):
        raise InputError(
            f"env must be a Gymnasium id or a function that makes an environment, not {env!r}"
        )
    return merge(data, {"env": {"id": FACTORY}}), {FACTORY: env}


def _with_trainer(
    data: dict[str, Any], trainer: TrainingFunction
) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(trainer, str):
        return merge(data, {"trainer": {"function": trainer}}), {}
    if not callable(trainer):
        raise InputError(f"trainer must be a function that takes a ppo_anneal.Run, not {trainer!r}")
    name = getattr(trainer, "__name__", "")
    if not name.isidentifier():
        name = "trainer"
    return merge(data, {"trainer": {"function": name}}), {name: trainer}


@contextmanager
def _run(
    data: dict[str, Any], objects: dict[str, Any], stages: Sequence[str], out: Folder
) -> Iterator[tuple[Report, Path]]:
    def command(arm: Arm) -> str:
        if arm.config.title not in objects:
            return train_command(arm)
        settings = {"seeds": list(arm.seeds), **settings_to_reach(arm.config, type(arm.config)())}
        if isinstance(arm.config, PPOConfig):
            del settings["env.id"]
            return f"ppo_anneal.train(env, {settings!r})"
        name = settings.pop("trainer.function")
        return f"ppo_anneal.compare(trainer={name}, arms={{'pick': {{}}}}, settings={settings!r})"

    with tempfile.TemporaryDirectory(prefix="ppo-anneal-") as scratch:
        folder = OutputFolder(Path(out or scratch), from_python=True)
        options = RunOptions(
            claim_outputs=folder.claim,
            command=command,
            python_objects=objects,
            judges_configured="train" in stages,
            tracks="tracking" in data,
        )
        report = run(data, stages, options)
        assert report
        yield report, folder.path


def _phase_frame(result: ArmResult, phase: Phase) -> pd.DataFrame:
    """With the columns of the phase's CSV file."""
    frame = _frame(list(result.rows(phase)), ["seed", "update", "step"])
    undefined = [name for name in frame if name != "diverged" and frame[name].isna().all()]
    return frame.astype(dict.fromkeys(undefined, float))


def _nested(settings: Settings | None) -> dict[str, Any]:
    require_bounded(settings)
    return nest(settings or {})


def _frame(rows: list[dict[str, Any]], columns_if_empty: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=None if rows else columns_if_empty)
