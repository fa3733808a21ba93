"""The arguments of the commands that judge runs that exist."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ppo_anneal.cli.commands.app import MarginOption, app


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
    margin: MarginOption = "auto",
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

    if judge(sources, out, metric, curve, step, short, baseline, margin, alpha, fail_if_worse):
        raise Exit(3)
