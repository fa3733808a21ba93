"""The `ppo-anneal` command. Each command imports what it needs, so that --help is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ppo_anneal import __version__
from ppo_anneal.pipeline.exits import plain_errors
from ppo_anneal.pipeline.runs.startup import collect_garbage_rarely

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

PARAMS = Path("params.yaml")
Overrides = Annotated[
    list[str] | None,
    Option("-S", "--set-param", metavar="KEY=VALUE", help="Override a setting, as in DVC."),
]
Preset = Annotated[str | None, Option(help="Start from this preset's settings.")]

# The flags of `train` and `record` that are short for a setting.
FLAGS = {
    "env": "env.id",
    "total_steps": "ppo.total_steps",
    "num_envs": "env.num_envs",
    "seeds": "seeds",
    "lr": "ppo.policy_lr",
    "lr_decay": "schedule.policy_lr_decay",
    "lr_min": "schedule.policy_lr_floor",
    "ent_coef": "ppo.entropy_coef",
    "ent_decay": "schedule.entropy_coef_decay",
    "ent_min": "schedule.entropy_coef_floor",
    "value_coef": "ppo.value_coef",
    "value_coef_final": "schedule.value_coef_final",
    "value_clip": "ppo.value_clip",
    "value_clip_final": "schedule.value_clip_final",
}


def _flag(name: str) -> Any:
    return Option(metavar="VALUE", help=f"Sets {FLAGS[name]}.")


def _version(asked: bool) -> None:
    if asked:
        print(f"ppo-anneal {__version__}")
        raise typer.Exit


@app.callback()
def main(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Find out whether a PPO schedule helps.

    Exit codes: 0 for success, 1 if work failed, 2 for bad input, 130 if interrupted.
    """
    collect_garbage_rarely()
    context.with_resource(plain_errors())


def _settings(
    preset: str | None = None,
    overrides: list[str] | None = None,
    flags: dict[str, Any] | None = None,
    base: dict[str, Any] | None = None,
    params: Path = PARAMS,
) -> dict[str, Any]:
    """params.yaml if there is one, then `base` or a preset in its place, then flags, then -S."""
    from ppo_anneal.settings.files import nest, parse_overrides, preset_path, read_params
    from ppo_anneal.settings.parsing import merge

    data = read_params(params) if params.exists() else {}
    if base := read_params(preset_path(preset)) if preset else base:
        data = merge({key: data[key] for key in ("tracking", "compute") if key in data}, base)
    given = {
        FLAGS[name]: value
        for name, value in (flags or {}).items()
        if name in FLAGS and value is not None
    }
    if "," in given.get("seeds", "") and not given["seeds"].startswith("["):
        given["seeds"] = f"[{given['seeds']}]"
    data = merge(data, nest({"env.id": given.pop("env.id")}) if "env.id" in given else {})
    return merge(
        data,
        parse_overrides([*(f"{key}={value}" for key, value in given.items()), *(overrides or [])]),
    )


@app.command()
def init(
    folder: Annotated[Path, Argument(help="Where to make the project.")] = Path(),
    preset: Preset = None,
) -> None:
    """Make a git and DVC project, ready for `dvc repro`."""
    import shlex

    from ppo_anneal.pipeline.scaffold import init_project

    init_project(folder, preset, print)
    print(f"Made a project. Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def preset(
    name: Annotated[str | None, Argument(help="Leave it out to list the presets.")] = None,
    force: Annotated[bool, Option("--force", help="Replace uncommitted settings too.")] = False,
) -> None:
    """Write a preset's settings into params.yaml."""
    from ppo_anneal.pipeline.presets import apply_preset
    from ppo_anneal.settings.files import preset_names, preset_path

    if name:
        apply_preset(PARAMS, name, force)
        print(f"{PARAMS} now holds the preset {name}.")
    for known in () if name else preset_names():
        print(f"{known:<15}{preset_path(known).read_text(encoding='utf-8').splitlines()[0][2:]}")


@app.command()
def check(
    params: Annotated[Path, Argument(help="The file to check.")] = PARAMS,
    overrides: Overrides = None,
) -> None:
    """Validate params.yaml, and show its schedules, arms and cost."""
    from ppo_anneal.pipeline.overview import overview, stale_report
    from ppo_anneal.pipeline.preflight import check_datasets, load_project
    from ppo_anneal.pipeline.runs.tasks import Tasks
    from ppo_anneal.settings.files import parse_overrides, read_params
    from ppo_anneal.settings.parsing import merge

    tasks, root = Tasks(), params.parent
    data = merge(read_params(params), parse_overrides(overrides) if overrides else {})
    project = load_project(data, root, tasks, under_dvc=(root / "dvc.yaml").exists())
    check_datasets(project, root, tasks)
    print(*overview(project), *stale_report(project, root / "data/report/summary.json"), sep="\n")


@app.command()
def train(
    context: typer.Context,
    overrides: Overrides = None,
    preset: Preset = None,
    env: Annotated[str | None, _flag("env")] = None,
    total_steps: Annotated[str | None, _flag("total_steps")] = None,
    num_envs: Annotated[str | None, _flag("num_envs")] = None,
    seeds: Annotated[str | None, Option(help="A count, or a list such as 3,4,5.")] = None,
    lr: Annotated[str | None, _flag("lr")] = None,
    lr_decay: Annotated[str | None, _flag("lr_decay")] = None,
    lr_min: Annotated[str | None, _flag("lr_min")] = None,
    ent_coef: Annotated[str | None, _flag("ent_coef")] = None,
    ent_decay: Annotated[str | None, _flag("ent_decay")] = None,
    ent_min: Annotated[str | None, _flag("ent_min")] = None,
    value_coef: Annotated[str | None, _flag("value_coef")] = None,
    value_coef_final: Annotated[str | None, _flag("value_coef_final")] = None,
    value_clip: Annotated[str | None, _flag("value_clip")] = None,
    value_clip_final: Annotated[str | None, _flag("value_clip_final")] = None,
    out: Annotated[
        Path | None, Option(help="Folder for the results. Default: one under runs/.")
    ] = None,
    resume: Annotated[
        str | None, Option(metavar="latest|FOLDER", help="Go on with an earlier run.")
    ] = None,
) -> None:
    """Pretrain, train and evaluate, without DVC. Reads params.yaml if there is one."""
    from ppo_anneal.pipeline import standalone

    earlier = None
    if resume:
        out, earlier = standalone.earlier_run(resume, out)
    out = standalone.train(
        _settings(preset, overrides, context.params, earlier), out, keep_finished=bool(resume)
    )
    print(f"Evaluation return {standalone.evaluation_return(out):.1f}. Results are in {out}")


@app.command()
def record(
    context: typer.Context,
    out: Annotated[Path, Option(help="The dataset's folder, such as data/datasets/expert.")],
    checkpoint: Annotated[Path | None, Argument(help="Leave it out for a random policy.")] = None,
    episodes: Annotated[int, Option(min=1, max=10**6)] = 20,
    random_episodes: Annotated[int, Option(min=0, max=10**6, help="Random episodes to add.")] = 0,
    sample: Annotated[
        bool, Option("--sample", help="Sample actions rather than take the best.")
    ] = False,
    seed: Annotated[int, Option(min=0)] = 0,
    env: Annotated[str | None, _flag("env")] = None,
    overrides: Overrides = None,
    preset: Preset = None,
) -> None:
    """Record episodes as a Minari dataset, in the environment that params.yaml names."""
    from ppo_anneal.pipeline import recording

    returns = recording.record(
        _settings(preset, overrides, context.params),
        out,
        checkpoint,
        episodes,
        random_episodes,
        sample,
        seed,
    )
    print(f"Wrote {len(returns)} episodes, mean return {sum(returns) / len(returns):.1f}, to {out}")


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000, overrides: Overrides = None) -> None:
    """Serve MLflow's comparison pages on 127.0.0.1."""
    from ppo_anneal.pipeline.tracking.commands import serve_project

    serve_project(_settings(overrides=overrides), port)


@app.command()
def sync(
    folder: Annotated[Path, Argument(help="A project, or the --out of `train`.")] = Path(),
    overrides: Overrides = None,
) -> None:
    """Fill MLflow from the outputs on disk. Running it twice adds nothing."""
    from ppo_anneal.pipeline.standalone import stored_settings
    from ppo_anneal.pipeline.tracking.commands import sync_project

    stored = {} if (folder / PARAMS).exists() else stored_settings(folder)
    home = Path() if stored else folder  # `train` keeps its store where it was run
    data = _settings(overrides=overrides, base=stored, params=home / PARAMS)
    print(sync_project(data, folder, home))


@app.command(hidden=True)
def mirror() -> None:
    """Copy the installed package here: the first stage of a project made by `init`."""
    from ppo_anneal.pipeline.scaffold import mirror_package

    mirror_package(Path())
