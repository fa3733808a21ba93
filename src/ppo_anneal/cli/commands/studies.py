"""The arguments of the commands that train."""

from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppo_anneal.cli.commands.app import (
    Env,
    MarginOption,
    Out,
    Overrides,
    Preset,
    Seeds,
    TotalSteps,
    app,
    flag,
    settings_of,
)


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
    from ppo_anneal.cli import train
    from ppo_anneal.pipeline import output_folder

    if resume:
        out, earlier = output_folder.earlier_run(resume, out)
        train.resume(settings_of(context, earlier), earlier, out, tracking)
    else:
        train.train(settings_of(context, {} if defaults else None), out, tracking)


@app.command()
def compare(
    context: Context,
    overrides: Overrides = None,
    preset: Preset = None,
    env: Env = None,
    total_steps: TotalSteps = None,
    seeds: Seeds = None,
    out: Out = None,
    fail_if_worse: Annotated[
        bool,
        Option("--fail-if-worse", help="Exit with 3 if the configured run is worse, for CI."),
    ] = False,
) -> None:
    """Run every study of params.yaml and write the report, without DVC."""
    from ppo_anneal.cli.compare import compare

    if compare(settings_of(context), out, fail_if_worse):
        raise typer.Exit(3)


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
    budget: Annotated[
        int, Option(help="Runs for the constants, and as many for the schedules.")
    ] = 128,
    metric: Annotated[
        str | None, Option(help="The score to tune. Default: ablation.metric.")
    ] = None,
    margin: MarginOption = "auto",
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
    from ppo_anneal.cli.search import search

    options: dict[str, Any] = {"metric": metric, "margin": None if margin == "null" else margin}
    if max_seeds is not None:
        options["max_seeds"] = max_seeds
    if lengths:
        options["lengths"] = lengths.strip("[] ").split(",")
    seeds_are_given = seeds is not None or any(o.startswith("seeds=") for o in overrides or ())
    search(settings_of(context), settings or [], budget, options, seeds_are_given, out)
