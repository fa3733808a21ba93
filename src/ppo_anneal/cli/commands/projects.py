"""The commands that make a project and look after it."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ppo_anneal.cli.commands.app import PARAMS, Overrides, Preset, app, settings_of
from ppo_anneal.errors import InputError
from ppo_anneal.pipeline.exits import warn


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
    from ppo_anneal.cli.init import init

    init(folder, preset, env, trainer, overrides or [])
    print(f"Made a project. Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def preset(
    name: Annotated[str | None, Argument(help="Leave it out to list the presets.")] = None,
    force: Annotated[bool, Option("--force", help="Replace uncommitted settings too.")] = False,
) -> None:
    """Write a preset's settings into params.yaml."""
    from ppo_anneal.cli.params_editor import apply_preset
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
    ui.serve_project(settings_of(context, root=home), home, port)


@app.command()
def sync(
    context: Context,
    folder: Annotated[Path, Argument(help="A project, or the --out of a command.")] = Path(),
    overrides: Overrides = None,
) -> None:
    """Fill MLflow from the outputs on disk. Running it twice adds nothing."""
    from ppo_anneal.config.parsing import valid_project
    from ppo_anneal.pipeline.output_folder import stored_settings
    from ppo_anneal.runner.workspace import project_root
    from ppo_anneal.tracking.address import Address
    from ppo_anneal.tracking.connection import connect
    from ppo_anneal.tracking.sync import arms_on_disk, sync

    stored = None if (folder / PARAMS).exists() else stored_settings(folder) or None
    # A run outside DVC keeps its store where it was started.
    home = project_root(Path() if stored else folder)
    outputs = folder if stored or folder != Path() else home
    project = valid_project(settings_of(context, stored, home))  # it needs no environment installed
    if not (arms := arms_on_disk(project, outputs)):
        raise InputError(
            f"{outputs.resolve()} has no outputs to sync: run `dvc repro` or `dvc pull`"
        )
    with connect(Address.of(project.params.tracking, home)) as connection:
        sync(connection, project, outputs, warn)
    print(f"MLflow holds {len(arms)} arms; {connection.points_added:,} points were added.")


@app.command()
def keep(context: Context, overrides: Overrides = None) -> None:
    """Declare that what has changed does not affect the stored runs, so that they are reused."""
    from ppo_anneal.pipeline.run import RunOptions, checked
    from ppo_anneal.runner.input_history import InputHistory, changes_in_words
    from ppo_anneal.runner.workspace import STATE, home_folder

    if PARAMS.exists() or overrides:
        with checked(settings_of(context), RunOptions(), warn) as opened:
            inputs = (opened.trainer.inputs(arm.config) for arm in opened.project.arms)
            changes = opened.history.keep(inputs)
    else:  # a notebook has no settings, so its last jobs say what changed
        changes = InputHistory(home_folder() / STATE / "inputs").keep([])
    if not changes:
        print("Nothing has changed since the stored runs were trained or kept.")
        return
    print(
        f"The stored runs are kept across the change to {changes_in_words(changes, most=20)}."
        " A report that uses them will say so."
    )


@app.command()
def gc(
    context: Context,
    max_gb: Annotated[
        float | None, Option(min=0, help="Keep this much; 0 empties it. Default: compute.store_gb.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Shrink the store of runs. Those unused for longest go first."""
    from ppo_anneal.config.parsing import valid_project
    from ppo_anneal.runner.store import Store
    from ppo_anneal.runner.workspace import project_root, store_folder

    home = project_root(Path())
    settings = settings_of(context, root=home)
    if max_gb is None:
        max_gb = valid_project(settings).params.compute.store_gb
    if (folder := store_folder(home)) is None:
        print("The store is bypassed, so there is nothing to remove.")
        return
    removed, kept = Store(folder, warn).shrink(max_gb * 1e9)
    print(
        f"Removed {removed.entries:,} entries ({removed.bytes / 1e6:,.1f} MB). {folder} keeps"
        f" {kept.entries:,} ({kept.bytes / 1e6:,.1f} MB), with a limit of {max_gb:g} GB."
    )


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
