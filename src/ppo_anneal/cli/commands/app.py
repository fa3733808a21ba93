"""The `ppo-anneal` command. Each command imports what it needs, so that --help is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ppo_anneal import __version__
from ppo_anneal.pipeline.exits import collect_garbage_rarely, plain_errors

app = typer.Typer(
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


def flag(name: str) -> Any:
    return Option(metavar="VALUE", help=f"Sets {FLAGS[name]}.")


Overrides = Annotated[
    list[str] | None,
    Option("-S", "--set-param", metavar="KEY=VALUE", help="Override a setting, as in DVC."),
]
Preset = Annotated[str | None, Option(help="Start from this preset's settings.")]
Env = Annotated[str | None, flag("env")]
TotalSteps = Annotated[str | None, flag("total_steps")]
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

    Exit codes: 0 for success, 1 if work failed, 2 for bad input, 3 if `--fail-if-worse` finds
    an arm worse, 130 if interrupted.
    """
    collect_garbage_rarely()
    context.with_resource(plain_errors())


def settings_of(
    context: Context, base: dict[str, Any] | None = None, root: Path = Path()
) -> dict[str, Any]:
    from ppo_anneal.cli.arguments import importable_id, settings_from

    given = context.params
    flags = {key: given[name] for name, key in FLAGS.items() if given.get(name) is not None}
    if "env.id" in flags:
        flags["env.id"] = importable_id(flags["env.id"])
    return settings_from(root / PARAMS, given.get("overrides"), flags, given.get("preset"), base)
