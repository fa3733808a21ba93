"""Train, compare and search from Python, through the same code as the pipeline."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ppo_anneal.api_results import Comparison, Training, comparison_of, phase_frame, warnings_in
from ppo_anneal.config.dotted import merge, nest
from ppo_anneal.config.overrides import settings_to_reach, train_command
from ppo_anneal.config.params_models import split_by_trainer
from ppo_anneal.config.parsing import with_only_study
from ppo_anneal.config.ppo import FACTORY, PPOConfig
from ppo_anneal.config.project import Arm, Margin
from ppo_anneal.config.run_config import PHASES
from ppo_anneal.config.validation import require_bounded
from ppo_anneal.errors import InputError
from ppo_anneal.outcome.existing_runs import checked_options
from ppo_anneal.outcome.judge import judge_table
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.pipeline.output_folder import OutputFolder
from ppo_anneal.pipeline.run import RunOptions, run
from ppo_anneal.report.report import Report
from ppo_anneal.trainers.run import Run

Environment = str | Callable[..., Any]
TrainingFunction = Callable[[Run], Any] | str
Settings = Mapping[str, Any]
Folder = str | os.PathLike[str] | None


def train(env: Environment, settings: Settings | None = None, *, out: Folder = None) -> Training:
    """Pretrain, train and evaluate every seed. Runs that the store holds are not trained again.

    Args:
        env: A Gymnasium id, or a function that makes an environment or a vector environment.
        settings: Keys of params.yaml, nested or dotted. With `tracking`, it logs to MLflow.
        out: A folder in which to keep the files and the report.

    Example:
        policy = ppo_anneal.train("CartPole-v1", {"seeds": 1}).policies[0]
    """
    from ppo_anneal.policy.policy import Policy
    from ppo_anneal.ppo.checkpoint import read_checkpoint
    from ppo_anneal.ppo.probed_inputs import encoder_class

    data, objects = _with_env(_nested(settings) | {"ablation": {}}, env)
    with _run(data, objects, [*PHASES, "report"], out) as (report, folder):
        outcome = report.studies[0]
        result = outcome.results[outcome.baseline]
        folders, encoder = ArmFolders.of(folder, result.arm), encoder_class(result.config)
        policies = {
            seed: Policy(read_checkpoint(str(folders.blob_file("train", seed))), encoder)
            for seed in result.seeds
        }
    for _, message in outcome.warnings:
        print(f"diagnosis: {message}")
    pretraining, telemetry, episodes = (phase_frame(result, phase) for phase in PHASES)
    return Training(pretraining, telemetry, episodes, policies, warnings_in(report.summary()))


def compare(
    env: Environment | None = None,
    arms: Mapping[str, Settings | None] | None = None,
    settings: Settings | None = None,
    *,
    trainer: TrainingFunction | None = None,
    controls: bool = False,
    margin: Margin | Mapping[str, Margin] = "auto",
    max_seeds: int | Literal["auto"] | None = "auto",
    max_runs: int | None = None,
    max_hours: float | None = None,
    tiebreak: str | None = "auto",
    tasks: Mapping[str, Settings | None] | None = None,
    lengths: Sequence[float] = (1,),
    out: Folder = None,
    scores: pd.DataFrame | None = None,
    metric: str | None = None,
) -> Comparison:
    """Train every arm on the same seeds, pick one to use, and judge each against the first.

    Args:
        env: A Gymnasium id, or a function that makes an environment, for our own PPO.
        arms: Each arm's own settings, by its name. They go on top of `settings`. An arm may have
            `logs`, a glob of runs that exist.
        settings: Keys of params.yaml, nested or dotted.
        trainer: In place of `env`, a function of your own that is called with a `Run`. The settings
            are then `hyperparams` and their `schedule`.
        controls: Whether to train each schedule held at its first, average and last value too.
        margin: The largest difference in the score that does not matter. With `tasks`, it may be
            given for each.
        max_seeds: The most runs that one arm gets. "auto" is 80, or `max_runs` if that is more.
            If `settings` gives `seeds`, and there is no `max_runs`, "auto" adds no seeds.
        max_runs: The most runs in all, stored ones too.
        max_hours: No run starts that is not expected to end by then.
        tiebreak: The score that decides among close arms. "auto" is that of `settings`.
        tasks: Settings for each task, by its name. Every arm is trained on each.
        lengths: Multiples of the run's length, at each of which the arms are judged.
        out: A folder in which to keep the files and the report.
        scores: In place of training, a table of runs as `judge` takes it.
        metric: The score that decides, or the column of `scores` that holds it.

    Example:
        arms = {"constant": {}, "decay": {"schedule.policy_lr_final": 0.0}}
        print(ppo_anneal.compare("CartPole-v1", arms, max_runs=12).answer)
    """
    if scores is not None:
        if env or arms or settings or trainer or tasks or out or not metric:
            raise InputError("`scores` takes `metric`, the column that holds them, and a `margin`")
        options = checked_options(margin=margin)
        return comparison_of(Report([judge_table(scores, metric, None, options)], 0.05))
    study: dict[str, Any] = {"arms": _each_nested(arms), "metric": metric}
    study |= {"controls": controls, "margin": margin, "max_seeds": max_seeds, "lengths": lengths}
    study |= {"max_runs": max_runs, "max_hours": max_hours}
    return _study(env, trainer, _nested(settings), study, tiebreak, tasks, out)


def search(
    env: Environment | None = None,
    ranges: Mapping[str, Any] | None = None,
    settings: Settings | None = None,
    budget: int | None = None,
    *,
    schedules: bool = True,
    arms: Mapping[str, Settings] | None = None,
    trainer: TrainingFunction | None = None,
    controls: bool = False,
    margin: Margin | Mapping[str, Margin] = "auto",
    max_seeds: int | Literal["auto"] | None = "auto",
    max_runs: int | None = None,
    max_hours: float | None = None,
    tiebreak: str | None = "auto",
    tasks: Mapping[str, Settings | None] | None = None,
    lengths: Sequence[float] = (1,),
    out: Folder = None,
) -> Comparison:
    """Tune constants and schedules, and then judge the best of both on fresh seeds.

    The arms are `constant`, which is `settings`, `best_constant` and, if anything in `ranges` can
    be scheduled, `best_schedule`. The other arguments are those of `compare`.

    Args:
        ranges: For each setting to tune, (low, high) or {"choices": [...]}. Without it, our own
            PPO's usual settings are tuned.
        budget: The runs for the constants, and for the schedules. Without it, the search fits
            itself to `max_runs`, or else takes 128.
        schedules: False tunes constants alone.
        arms: Arms that have `logs`, to judge beside those of the search.

    Example:
        print(ppo_anneal.search("Pendulum-v1", {"policy_lr": (1e-5, 1e-2)}, max_runs=30).answer)
    """
    study: dict[str, Any] = {"arms": _each_nested(arms)}
    study["search"] = {"ranges": ranges or {}, "budget": budget, "schedules": schedules}
    study |= {"controls": controls, "margin": margin, "max_seeds": max_seeds, "lengths": lengths}
    study |= {"max_runs": max_runs, "max_hours": max_hours}
    return _study(env, trainer, _nested(settings), study, tiebreak, tasks, out)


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
        study["tasks"] = _each_nested(tasks)
    if tasks and env is not None:
        study["base"] = {key: data[key] for key in PPOConfig.model_fields if key in data}
        study["base"]["env"] = {k: v for k, v in (data.get("env") or {}).items() if k != "id"}
    objects: dict[str, Any] = {}
    if trainer is not None:
        data, objects = _with_trainer(data, trainer)
    elif env is not None or split_by_trainer(data)[0] is PPOConfig:
        data, objects = _with_env(data, env)
    data = with_only_study(data, "comparison", study)
    with _run(data, objects, ["ablate", "report"], out) as (report, folder):
        return comparison_of(report, (folder / REPORT / "index.html").read_text(encoding="utf-8"))


def _with_env(
    data: dict[str, Any], env: Environment | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings, and the object for which a name in them stands."""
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


def _nested(settings: Settings | None) -> dict[str, Any]:
    require_bounded(settings)
    return nest(settings or {})


def _each_nested(by_name: Mapping[str, Settings | None] | None) -> dict[str, Any]:
    return {name: _nested(settings) for name, settings in (by_name or {}).items()}
