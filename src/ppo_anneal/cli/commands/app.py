"""The `ppo-anneal` command. Each command imports what it needs, so that --help is instant."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Context, Option

from ppo_anneal import __version__
from ppo_anneal.config.dotted import merge
from ppo_anneal.pipeline.exits import collect_garbage_rarely, plain_errors, warn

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
    """Read params.yaml, or `base` or a preset in its place, and apply the flags and then -S."""
    from ppo_anneal.config.overrides import apply_overrides
    from ppo_anneal.config.params_file import preset_path, read_params

    given = context.params
    data = read_params(root / PARAMS) if (root / PARAMS).exists() else {}
    if given.get("preset"):
        base = read_params(preset_path(given["preset"]))
    if base is not None:
        data = merge({key: data[key] for key in ("tracking", "compute") if key in data}, base)
    flags = {key: given[name] for name, key in FLAGS.items() if given.get(name) is not None}
    if "," in (seeds := flags.get("seeds", "")):
        flags["seeds"] = f"[{','.join(filter(str.strip, seeds.strip('[] ').split(',')))}]"
    if "env.id" in flags:  # an id may hold signs that the grammar of -S would refuse
        data = merge(data, {"env": {"id": importable_id(flags.pop("env.id"))}})
    assignments = [f"{key}={value}" for key, value in flags.items()]
    return apply_overrides(data, [*assignments, *(given["overrides"] or ())], warn)


def importable_id(env_id: str) -> str:
    """`folder/battery.py:Battery-v0` becomes `battery:Battery-v0`, and that module importable."""
    from ppo_anneal.runner.workers.user_envs import FOLDER as USER_ENVS

    module, _, name = env_id.rpartition(":")
    if not module.endswith(".py") and "/" not in module:
        return env_id
    file = Path(module.removesuffix(".py")).absolute()
    if file.parent == USER_ENVS.absolute():
        return f"user_envs.{file.name}:{name}"
    sys.path.append(str(file.parent))
    return f"{file.name}:{name}"
