"""The commands that train, and those that judge runs."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppo_anneal.cli.commands.app import Env, Overrides, Preset, app, flag, settings_of
from ppo_anneal.pipeline.exits import warn

TotalSteps = Annotated[str | None, flag("total_steps")]
Seeds = Annotated[str | None, Option(help="A count, or a list such as 3,4,5.")]
Out = Annotated[Path | None, Option(help="Folder for the results. Default: one under runs/.")]
Margin = Annotated[
    str, Option(help="The smallest difference that matters: a number, auto or null.")
]
MaxRuns = Annotated[
    int | None, Option(help="The most runs that a study may have in all, stored ones too.")
]
MaxHours = Annotated[
    float | None, Option(help="Start no run that would end later than this, for each study.")
]


def _seeds_are_given(context: Context) -> bool:
    """Say whether the command sets `seeds`, in any spelling that -S takes."""
    overrides = context.params["overrides"] or ()
    is_overridden = any(re.match(r"(params\.yaml:)?\+*seeds\b", each) for each in overrides)
    return is_overridden or context.params["seeds"] is not None


def _with_budget(context: Context) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings and the budget. Under a budget, a study chooses its own seeds."""
    given, settings = context.params, settings_of(context)
    budget = {name: given[name] for name in ("max_runs", "max_hours") if given[name] is not None}
    if budget and not _seeds_are_given(context):
        settings.pop("seeds", None)
    return settings, budget


def _exit_if_worse(failures: list[str]) -> None:
    for failure in failures:
        warn(f"failed: {failure}")
    if failures:
        raise typer.Exit(3)


@app.command()
def train(
    context: Context,
    overrides: Overrides = None,
    preset: Preset = None,
    defaults: Annotated[
        bool, Option("--defaults", help="Start from the defaults, not params.yaml.")
    ] = False,
    env: Env = None,
    total_steps: TotalSteps = None,
    num_envs: Annotated[str | None, flag("num_envs")] = None,
    seeds: Seeds = None,
    lr: Annotated[str | None, flag("lr")] = None,
    lr_decay: Annotated[str | None, flag("lr_decay")] = None,
    lr_min: Annotated[str | None, flag("lr_min")] = None,
    ent_coef: Annotated[str | None, flag("ent_coef")] = None,
    ent_decay: Annotated[str | None, flag("ent_decay")] = None,
    ent_min: Annotated[str | None, flag("ent_min")] = None,
    value_coef: Annotated[str | None, flag("value_coef")] = None,
    value_coef_final: Annotated[str | None, flag("value_coef_final")] = None,
    value_clip: Annotated[str | None, flag("value_clip")] = None,
    value_clip_final: Annotated[str | None, flag("value_clip_final")] = None,
    out: Out = None,
    resume: Annotated[
        str | None,
        Option(
            metavar="latest|FOLDER",
            help="Go on with an earlier run, or with --total-steps extend it.",
        ),
    ] = None,
    tracking: Annotated[bool, Option(help="Whether to log to MLflow.")] = True,
) -> None:
    """Pretrain, train, evaluate and diagnose, without DVC. Reads params.yaml if there is one."""
    from ppo_anneal.cli import studies
    from ppo_anneal.pipeline.output_folder import earlier_run

    if resume:
        out, earlier = earlier_run(resume, out)
        studies.resume(settings_of(context, earlier), earlier, out, tracking)
    else:
        studies.train(settings_of(context, {} if defaults else None), out, tracking)


@app.command()
def compare(
    context: Context,
    overrides: Overrides = None,
    preset: Preset = None,
    env: Env = None,
    total_steps: TotalSteps = None,
    seeds: Seeds = None,
    max_runs: MaxRuns = None,
    max_hours: MaxHours = None,
    out: Out = None,
    fail_if_worse: Annotated[
        bool,
        Option(
            "--fail-if-worse",
            help="Exit with 3 if your settings are very likely worse than the baseline.",
        ),
    ] = False,
) -> None:
    """Run every study of params.yaml and write the report, without DVC."""
    from ppo_anneal.cli.studies import compare

    _exit_if_worse(compare(*_with_budget(context), out, fail_if_worse))


@app.command()
def search(
    context: Context,
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[SETTING[=LOW:HIGH|=A,B]]...",
            help="Such as policy_lr, epochs=2:20 or minibatch_size=64,256. None: the usual ones.",
        ),
    ] = None,
    max_runs: MaxRuns = None,
    max_hours: MaxHours = None,
    budget: Annotated[
        int | None,
        Option(help="Runs for the candidates of each kind. Default: by --max-runs, or 128."),
    ] = None,
    schedules: Annotated[bool, Option(help="Whether to try schedules beside constants.")] = True,
    metric: Annotated[
        str | None, Option(help="The score to tune. Default: ablation.metric.")
    ] = None,
    margin: Margin = "auto",
    max_seeds: Annotated[
        int | None,
        Option(help="Add judging seeds up to this many. By default 80, or none with --seeds."),
    ] = None,
    lengths: Annotated[
        str | None, Option(metavar="1,4", help="Judge at these multiples of the run's length.")
    ] = None,
    overrides: Overrides = None,
    preset: Preset = None,
    env: Env = None,
    total_steps: TotalSteps = None,
    seeds: Seeds = None,
    out: Out = None,
) -> None:
    """Tune settings, judge the winners on new seeds, and say whether a schedule is needed."""
    from ppo_anneal.cli.search import search_ranges
    from ppo_anneal.cli.studies import search

    data, study = _with_budget(context)
    study |= {"metric": metric, "margin": None if margin == "null" else margin}
    if max_seeds is not None:
        study["max_seeds"] = max_seeds
    if lengths:
        study["lengths"] = lengths.strip("[] ").split(",")
    ranges = search_ranges(settings or [], data)
    study["search"] = {"ranges": ranges, "budget": budget, "schedules": schedules}
    search(data, study, _seeds_are_given(context), out)


@app.command()
def report(
    folder: Annotated[
        Path | None, Argument(help="The --out of a study. Default: the one that was started last.")
    ] = None,
) -> None:
    """Answer from the runs that have finished, also while a study goes on. It trains nothing."""
    from ppo_anneal.cli.studies import report

    report(folder)


@app.command()
def judge(
    sources: Annotated[
        list[str],
        Argument(
            metavar="NAME=GLOB... | TABLE.csv",
            help="For each arm, its runs' folders. Or one table, of scores or of curves.",
        ),
    ],
    out: Annotated[Path, Option(help="Folder for the report.")] = Path("runs/judged"),
    metric: Annotated[
        str | None,
        Option(help="The score that decides, or a table's column. -cost: lower is better."),
    ] = None,
    curve: Annotated[
        str | None, Option(help="The tag or column of the return, if it is no usual one.")
    ] = None,
    step: Annotated[
        str | None, Option(help="A table's column of steps, if it is no usual one.")
    ] = None,
    short: Annotated[
        str,
        Option(
            metavar="reached|failed|drop",
            help="A run that ends early keeps the score that it reached, fails, or is left out.",
        ),
    ] = "reached",
    baseline: Annotated[str | None, Option(help="An arm's name. Default: the first.")] = None,
    margin: Margin = "auto",
    alpha: Annotated[float, Option(help="The risk of a wrong bound or verdict.")] = 0.05,
    fail_if_worse: Annotated[
        bool,
        Option(
            "--fail-if-worse", help="Exit with 3 if an arm is very likely worse than the baseline."
        ),
    ] = False,
) -> None:
    """Pick among runs that exist: TensorBoard events, Monitor files, or tables."""
    from ppo_anneal.cli.judge import judge

    _exit_if_worse(
        judge(sources, out, metric, curve, step, short, baseline, margin, alpha, fail_if_worse)
    )
