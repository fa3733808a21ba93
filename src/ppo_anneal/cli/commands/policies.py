"""The commands that take a pick to a policy that ships."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ppo_anneal.cli.commands.app import PARAMS, Env, Overrides, Preset, app, settings_of
from ppo_anneal.config.dotted import merge

Checkpoint = Annotated[Path, Argument(help="A checkpoint, or a folder whose best seed to take.")]
Sample = Annotated[
    bool | None,
    Option("--sample/--greedy", help="How to act. Default: as evaluate.deterministic says."),
]


@app.command()
def adopt(
    folder: Annotated[
        Path, Argument(help="The --out of a search or a comparison. Default: the pipeline's.")
    ] = Path(),
    study: Annotated[str | None, Option(help="Whose pick to take. Default: the first.")] = None,
    arm: Annotated[str | None, Option(help="An arm to take in place of the pick.")] = None,
    task: Annotated[str | None, Option(help="In a study with tasks, whose pick to take.")] = None,
) -> None:
    """Write a study's pick into params.yaml, and keep every study as it was."""
    from ppo_anneal.cli.adopt import adopt

    adopt(PARAMS, folder, study, arm, task)


@app.command()
def record(
    context: Context,
    out: Annotated[Path, Option(help="The dataset's folder, such as data/datasets/expert-v0.")],
    checkpoint: Annotated[Path | None, Argument(help="Leave it out for a random policy.")] = None,
    reference: Annotated[
        bool, Option("--reference", help="Record your own rule, evaluate.reference.")
    ] = False,
    episodes: Annotated[int, Option(min=1, max=10**6)] = 20,
    random_episodes: Annotated[int, Option(min=0, max=10**6, help="Random episodes to add.")] = 0,
    sample: Sample = None,
    seed: Annotated[int, Option(min=0)] = 0,
    env: Env = None,
    overrides: Overrides = None,
    preset: Preset = None,
) -> None:
    """Record episodes as a Minari dataset, in the environment that params.yaml names."""
    from ppo_anneal.cli.record import record

    settings = settings_of(context)
    record(settings, out, checkpoint, reference, episodes, random_episodes, sample, seed)


@app.command()
def evaluate(
    context: Context,
    checkpoint: Annotated[Path, Argument(help="A checkpoint, or a folder of seeds.")],
    episodes: Annotated[
        int | None, Option(min=1, help="Episodes for each seed. Default: evaluate.episodes.")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder in which to write data/evaluate/.")] = None,
    sample: Sample = None,
    env: Env = None,
    overrides: Overrides = None,
    preset: Preset = None,
) -> None:
    """Score policies and your rule on the same episodes, in the environment of params.yaml."""
    from ppo_anneal.cli.evaluate import evaluate

    settings = settings_of(context)
    if episodes:
        settings = merge(settings, {"evaluate": {"episodes": episodes}})
    evaluate(settings, checkpoint, out, sample)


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

    play(settings_of(context), checkpoint, out, episodes, sample, seed)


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

    export(settings_of(context), checkpoint, out, masks, sample)
