"""`ppo-anneal search`: the best constant and the best schedule."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import parse, with_only_study
from ppo_anneal.config.project import ADAPTIVE
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.open_project import open_project
from ppo_anneal.pipeline.output_folder import OutputFolder
from ppo_anneal.pipeline.run import RunOptions, run_and_print

STUDY = "search"
USUAL_KL_RANGE = (1e-3, 0.1)
RELATIVE_RANGE = (0.01, 100.0)  # times the user's value, for a setting that has no usual range


def search(
    settings: dict[str, Any],
    words: Sequence[str],
    budget: int,
    margin: str,
    max_seeds: int | None,
    seeds_are_given: bool,
    out: Path | None,
) -> None:
    options = {"ranges": search_ranges(words, settings), "budget": budget}
    study: dict[str, Any] = {"search": options, "margin": None if margin == "null" else margin}
    folder = OutputFolder(out)
    if max_seeds is None and not seeds_are_given:  # it races as far as the project's studies do
        studies = parse(settings)[0].studies.values()
        max_seeds = max((each.options.max_seeds or 0 for each in studies), default=0) or None
    if max_seeds is not None:
        study["max_seeds"] = max_seeds
    run_and_print(
        with_only_study(settings, STUDY, study),
        ["ablate", "report"],
        RunOptions(claim_outputs=folder.claim, judges_configured=False),
    )
    print(f"Report: {folder.path / REPORT / 'index.html'}")


def search_ranges(words: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each word is a setting, or `setting=low:high`."""
    config = parse(settings)[0].configured.config
    usual = {name: setting.usual_range for name, setting in config.schedulable().items()}
    if any(setting.adapts_to_kl for setting in config.schedulable().values()):
        usual[ADAPTIVE] = USUAL_KL_RANGE
    ranges: dict[str, Any] = {}
    for word in words:
        name, _, ends = word.partition("=")
        if name not in usual:
            name = name.lower()
        name = name.removeprefix(f"{config.start_section}.").removeprefix("schedule.")
        if name not in usual:
            raise InputError(f"{name!r} is no schedulable setting; {did_you_mean(name, usual)}")
        if ends:
            ranges[name] = ends.strip("[] ").replace(",", ":").split(":")
        elif usual[name]:
            ranges[name] = usual[name]
        else:
            with open_project(settings, warn) as opened:  # its start may be `auto`
                start = opened.project.configured.config.schedules()[name].start or 0
            ranges[name] = [start * end for end in RELATIVE_RANGE] if start > 0 else []
        if len(ranges[name]) != 2:
            raise InputError(f"{word}: give a range as {name}=low:high")
    if ADAPTIVE in ranges:
        return {"policy_lr": usual["policy_lr"]} | ranges
    return ranges
