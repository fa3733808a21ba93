"""The `ppo-anneal` command. Each command imports what it needs, so that --help is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperGroup

from ppo_anneal import __version__
from ppo_anneal.errors import FROM_FIRST_RELEASE
from ppo_anneal.pipeline.exits import collect_garbage_rarely, plain_errors, warn


class Commands(TyperGroup):
    def get_command(self, context: Any, name: str) -> Any:
        if name == "mirror":  # the first stage of such a project
            warn(f"error: {FROM_FIRST_RELEASE}")
            raise typer.Exit(2)
        return super().get_command(context, name)


app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

PARAMS = Path("params.yaml")
# The flags that are short for a setting.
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


Overrides = Annotated[
    list[str] | None,
    Option("-S", "--set-param", metavar="KEY=VALUE", help="Override a setting, as in DVC."),
]
Preset = Annotated[str | None, Option(help="Start from this preset's settings.")]
Env = Annotated[str | None, _flag("env")]
TotalSteps = Annotated[str | None, _flag("total_steps")]
Seeds = Annotated[str | None, Option(help="A count, or a list such as 3,4,5.")]
Out = Annotated[Path | None, Option(help="Folder for the results. Default: one under runs/.")]
MarginOption = Annotated[
    str, Option(help="The smallest difference that matters: a number, auto or null.")
]
Checkpoint = Annotated[Path, Argument(help="A checkpoint, or a folder whose best seed to take.")]
Sample = Annotated[
    bool | None,
    Option("--sample/--greedy", help="How to act. Default: as evaluate.deterministic says."),
]


def _version(asked: bool) -> None:
    if asked:
        print(f"ppo-anneal {__version__}")
        raise typer.Exit


@app.callback()
def main(
    context: Context,
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Find out which PPO schedule to ship, or that a constant does as well.

    Exit codes: 0 for success, 1 if work failed, 2 for bad input, 3 if `compare --fail-if-worse`
    finds the configured run worse, 130 if interrupted.
    """
    collect_garbage_rarely()
    context.with_resource(plain_errors())


def _settings(
    context: Context, base: dict[str, Any] | None = None, root: Path = Path()
) -> dict[str, Any]:
    from ppo_anneal.cli.arguments import importable_id, settings_from

    given = context.params
    flags = {key: given[name] for name, key in FLAGS.items() if given.get(name) is not None}
    if "env.id" in flags:
        flags["env.id"] = importable_id(flags["env.id"])
    return settings_from(root / PARAMS, given.get("overrides"), flags, given.get("preset"), base)


@app.command()
def init(
    folder: Annotated[Path, Argument(help="Where to make the project.")] = Path(),
    preset: Preset = None,
    env: Annotated[
        str | None, Option(help="An environment's id, or file.py:Id, which is copied in.")
    ] = None,
    trainer: Annotated[
        str | None, Option(metavar="sb3", help="Train with Stable-Baselines3, not our PPO.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Make a git and DVC project, ready for `dvc repro`."""
    import shlex

    from ppo_anneal.cli.init import init

    init(folder, preset, env, trainer, overrides or [], print)
    print(f"Made a project. Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def preset(
    name: Annotated[str | None, Argument(help="Leave it out to list the presets.")] = None,
    force: Annotated[bool, Option("--force", help="Replace uncommitted settings too.")] = False,
) -> None:
    """Write a preset's settings into params.yaml."""
    from ppo_anneal.cli.preset import apply_preset
    from ppo_anneal.config.params_file import preset_names, preset_path

    if name:
        apply_preset(PARAMS, name, force)
        print(f"{PARAMS} now holds the preset {name}.")
        return
    for known in preset_names():
        print(f"{known:<15}{preset_path(known).read_text(encoding='utf-8').splitlines()[0][2:]}")


@app.command()
def check(
    params: Annotated[Path, Argument(help="The file to check.")] = PARAMS,
    overrides: Overrides = None,
) -> None:
    """Validate params.yaml, try its environments, and show its schedules, arms and cost."""
    from ppo_anneal.cli.check import check

    print(*check(params, overrides or []), sep="\n")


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
    num_envs: Annotated[str | None, _flag("num_envs")] = None,
    seeds: Seeds = None,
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
        train.resume(_settings(context, earlier), earlier, out, tracking)
    else:
        train.train(_settings(context, {} if defaults else None), out, tracking)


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

    if compare(_settings(context), out, fail_if_worse):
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
        int, Option(help="Learners for the constants, and as many for the schedules.")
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
    search(_settings(context), settings or [], budget, options, seeds_are_given, out)


@app.command()
def judge(
    sources: Annotated[
        list[str],
        Argument(
            metavar="NAME=GLOB... | SCORES.csv",
            help="For each arm, its runs' folders. Or a table with a row for each run.",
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
    baseline: Annotated[str | None, Option(help="An arm's name. Default: the first.")] = None,
    margin: MarginOption = "auto",
    alpha: Annotated[float, Option(help="The risk of a wrong bound or verdict.")] = 0.05,
) -> None:
    """Pick among runs that exist: TensorBoard events, Monitor files, or a CSV of scores."""
    from ppo_anneal.cli.judge import judge

    judge(sources, out, metric, curve, baseline, margin, alpha)


@app.command()
def record(
    context: Context,
    out: Annotated[Path, Option(help="The dataset's folder, such as data/datasets/expert-v0.")],
    checkpoint: Annotated[Path | None, Argument(help="Leave it out for a random policy.")] = None,
    episodes: Annotated[int, Option(min=1, max=10**6)] = 20,
    random_episodes: Annotated[int, Option(min=0, max=10**6, help="Random episodes to add.")] = 0,
    sample: Sample = None,
    seed: Annotated[int, Option(min=0)] = 0,
    env: Env = None,
    overrides: Overrides = None,
    preset: Preset = None,
) -> None:
    """Record episodes as a Minari dataset, in the environment that params.yaml names."""
    from ppo_anneal.analysis.formatting import short
    from ppo_anneal.cli import record

    returns = record.record(
        _settings(context), out, checkpoint, episodes, random_episodes, sample, seed
    )
    print(
        f"Wrote {len(returns)} episodes, mean return {short(sum(returns) / len(returns))}, to {out}"
    )


@app.command()
def play(
    context: Context,
    checkpoint: Checkpoint,
    out: Annotated[Path | None, Option(help="A GIF to write, in place of a window.")] = None,
    episodes: Annotated[int, Option(min=1, max=10**6)] = 3,
    sample: Sample = None,
    seed: Annotated[int, Option(min=0)] = 0,
    env: Env = None,
    overrides: Overrides = None,
    preset: Preset = None,
) -> None:
    """Watch a policy, in the environment and wrappers that params.yaml names."""
    from ppo_anneal.cli.play import play

    play(_settings(context), checkpoint, out, episodes, sample, seed, print)


@app.command()
def export(
    context: Context,
    checkpoint: Checkpoint,
    out: Annotated[Path, Option(help="The ONNX file to write.")] = Path("policy.onnx"),
    masks: Annotated[
        bool | None, Option(help="Whether it takes an action_mask. Default: if training had one.")
    ] = None,
    sample: Sample = None,
    env: Env = None,
    overrides: Overrides = None,
) -> None:
    """Write a policy as ONNX, with normalisation, action scaling, masks and LSTM state inside."""
    from ppo_anneal.cli.export import export

    export(_settings(context), checkpoint, out, masks, sample, print)


@app.command()
def ui(
    context: Context,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: 5000, or any free one.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Serve MLflow's comparison pages on 127.0.0.1."""
    from ppo_anneal.cli import ui
    from ppo_anneal.runner.workspace import project_root

    home = project_root(Path())
    ui.serve_project(_settings(context, root=home), home, port)


@app.command()
def sync(
    context: Context,
    folder: Annotated[Path, Argument(help="A project, or the --out of a command.")] = Path(),
    overrides: Overrides = None,
) -> None:
    """Fill MLflow from the outputs on disk. Running it twice adds nothing."""
    from ppo_anneal.cli import sync
    from ppo_anneal.pipeline import output_folder
    from ppo_anneal.runner.workspace import project_root

    stored = None if (folder / PARAMS).exists() else output_folder.stored_settings(folder) or None
    # A run outside DVC keeps its store where it was started.
    home = project_root(Path() if stored else folder)
    outputs = folder if stored or folder != Path() else home
    print(sync.sync_project(_settings(context, stored, home), outputs, home))


@app.command()
def gc(
    context: Context,
    max_gb: Annotated[
        float | None, Option(min=0, help="Keep this much; 0 empties it. Default: compute.store_gb.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Shrink the store of learners. Those unused for longest go first."""
    from ppo_anneal.cli import gc
    from ppo_anneal.runner.workspace import project_root

    home = project_root(Path())
    print(gc.collect_garbage(_settings(context, root=home), home, max_gb))


@app.command()
def upgrade(folder: Annotated[Path, Argument(help="The project.")] = Path()) -> None:
    """Bring a project's pipeline files up to date, keeping your edits."""
    from ppo_anneal.cli import upgrade

    changed = upgrade.upgrade(folder)
    print(
        f"Changed {', '.join(changed)}. Look them over with `git diff`, and commit them."
        if changed
        else "It is up to date."
    )
