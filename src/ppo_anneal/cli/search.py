"""`ppo-anneal search`: tune some settings, or the usual ones."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.config.overrides import parse_value
from ppo_anneal.config.parsing import parse, with_only_study
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.search import adapted_by
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outputs.layout import REPORT
from ppo_anneal.pipeline.output_folder import LATEST_STUDY, OutputFolder
from ppo_anneal.pipeline.run import RunOptions, run_and_print

STUDY = "search"


def search(
    settings: dict[str, Any],
    words: Sequence[str],
    budget: int | None,
    options: Mapping[str, Any],
    seeds_are_given: bool,
    out: Path | None,
    schedules: bool = True,
) -> None:
    """Tune the settings that `words` name, in a study that has these `options`."""
    ranges = search_ranges(words, settings)
    study = {**options, "search": {"ranges": ranges, "budget": budget, "schedules": schedules}}
    folder = OutputFolder(out, remember=LATEST_STUDY)
    if not (seeds_are_given or study.keys() & {"max_seeds", "max_runs", "max_hours"}):
        # It races as far as the project's own studies do.
        studies = parse(settings)[0].studies.values()
        if most := max((each.options.max_seeds or 0 for each in studies), default=0):
            study["max_seeds"] = most
    run_and_print(
        with_only_study(settings, STUDY, study),
        ["ablate", "report"],
        RunOptions(claim_outputs=folder.claim, judges_configured=False),
    )
    print(f"Report: {folder.path / REPORT / 'index.html'}")
    print(f"To use the pick: ppo-anneal adopt {shlex.quote(str(folder.path))}")


def search_ranges(words: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each word is `setting`, `setting=low:high` or `setting=one,another`."""
    config = parse(settings)[0].configured.config
    ranges: dict[str, Any] = {}
    for word in words:
        written, equals, values = word.partition("=")
        name = _name(written, config)
        if name in ranges:
            raise InputError(f"{word}: {name} is named twice")
        ranges[name] = _range(name, values, config) if equals else None
    adapted = filter(None, (adapted_by(name, config) for name in ranges))
    return dict.fromkeys(adapted) | ranges


def _name(written: str, config: RunConfig) -> str:
    """The section may be left out, and so `num_envs` is `env.num_envs`."""
    searchable = config.searchable()
    for spelling in (written, written.lower()):
        if spelling in searchable:
            return spelling
        for name, key in searchable.items():
            if spelling == key:
                return name
        for name, key in searchable.items():
            if spelling == key.partition(".")[2] and name != "pretrain.batch_size":
                return name
    raise InputError(f"a search cannot tune {written!r}; {did_you_mean(written, searchable)}")


def _range(name: str, values: str, config: RunConfig) -> Any:
    ends = values.strip("[] ").split(":")
    if len(ends) == 2 and all(map(_is_number, ends)):
        return [float(end) for end in ends]
    choices = parse_value(f"[{values}]", f"{name}={values}")
    if len(choices) > 1:
        return {"choices": choices}
    if choices and isinstance(choices[0], list) and name in config.schedulable():
        return choices[0]  # [low,high], as in params.yaml
    raise InputError(
        f"{name}={values}: give a range as {name}=low:high, or choices as {name}=one,another"
    )


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
