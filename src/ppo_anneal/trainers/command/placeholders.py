"""`trainer.command` and its placeholders: what they become, and what they cannot express."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ppo_anneal.config.compute import GPU_VARIABLE, Compute
from ppo_anneal.config.dotted import by_dotted_name, flatten
from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.schedules import Schedule
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.trainers.run import spaced_seed

PLACEHOLDER = re.compile(r"\{\*?([A-Za-z_][\w./-]*)\}")
OF_THE_RUN = ("seed", "spaced_seed", "folder", "id")
SHELL_WORDS = re.compile(r"&&|\|\|?|;|&|[12&]?>>?(&[12])?|<")
BACKSLASH_ESCAPES = os.name != "nt"  # on Windows it separates folders


def _words_of(config: ExternalConfig) -> list[str]:
    splitter = shlex.shlex(config.trainer.command or "", posix=True)
    splitter.whitespace_split, splitter.commenters = True, ""
    splitter.escape = "\\" if BACKSLASH_ESCAPES else ""
    try:
        words = list(splitter)
    except ValueError as error:
        raise InputError(f"trainer.command cannot be split into arguments: {error}") from None
    if not words:
        raise InputError("trainer.command is empty")
    return words


def placeholder_values(
    config: ExternalConfig, seed: int = 0, folder: Path = Path("folder"), identifier: str = "id"
) -> dict[str, Any]:
    values: dict[str, Any] = {"gpu": os.environ.get(GPU_VARIABLE, "0")}
    for name, schedule in config.schedules().items():
        values[f"{name}_final"] = schedule.at(1) if schedule.forms else schedule.start
    values |= by_dotted_name(config.hyperparams)
    own = (seed, spaced_seed(seed), str(folder), identifier)
    return values | dict(zip(OF_THE_RUN, own, strict=True))


def arguments_of(config: ExternalConfig, values: Mapping[str, Any]) -> list[str]:
    """Return the command's arguments. It is split first, so a value stays within its argument."""
    arguments = []
    for word in _words_of(config):
        whole = PLACEHOLDER.fullmatch(word)
        if not whole or whole[1] not in values:
            arguments.append(filled(word, values))
        elif word.startswith("{*") and isinstance(values[whole[1]], list):
            arguments += map(as_text, values[whole[1]])
        elif values[whole[1]] not in (None, "", [], {}):
            arguments.append(as_text(values[whole[1]]))
    if not arguments:
        raise InputError("trainer.command is empty")
    return arguments


def filled(text: str, values: Mapping[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda found: as_text(values.get(found[1], found[0])), text)


def lacks_gpus(config: object, compute: Compute) -> bool:
    if compute.gpus or not isinstance(config, ExternalConfig) or "gpu" in config.hyperparams:
        return False
    return "{gpu}" in (config.trainer.command or "")


def logs_are_its_own(config: ExternalConfig) -> bool:
    """Say whether each run has its own place for logs. Otherwise runs must take turns."""
    return "{folder}" in config.trainer.logs or "{id}" in config.trainer.logs


def command_problems(config: ExternalConfig) -> Iterator[str]:
    words, known = _words_of(config), placeholder_values(config)
    for word in filter(SHELL_WORDS.fullmatch, words):
        yield f"trainer.command has {word}, but runs without a shell: put that in a script"
    for word in words:
        if "{*" in word and PLACEHOLDER.search(word) and not PLACEHOLDER.fullmatch(word):
            yield f"trainer.command has {word}, but {{*name}} must be an argument of its own"
    for key, text in (("command", " ".join(words)), ("logs", config.trainer.logs)):
        for name in PLACEHOLDER.findall(text):
            if name not in known:
                hint = did_you_mean(name, known)
                yield f"trainer.{key} has {{{name}}}, which is no placeholder; {hint}"
    for name in OF_THE_RUN:
        if name in config.hyperparams:
            yield f"hyperparams.{name} has the name of a run's own {{{name}}}: rename it"
    for name, value in known.items():
        if any("\0" in as_text(item) for item in (value if isinstance(value, list) else [value])):
            yield f"hyperparams.{name} has a null character, which no argument can hold"


def unexpressed(config: ExternalConfig) -> Iterator[str]:
    """Say what would never reach a script that does not call `current_run`."""
    used = set(PLACEHOLDER.findall(config.trainer.command or ""))
    remedy = f"or have {config.title} call ppo_anneal.current_run()"
    if not used & {"seed", "spaced_seed"}:
        yield f"trainer.command has no {{seed}}, so all seeds may be one run: add it, {remedy}"
    for name in ("folder", "id"):
        if f"{{{name}}}" in config.trainer.logs and name not in used:
            yield (
                f"trainer.logs = {config.trainer.logs!r}, but trainer.command has no {{{name}}}:"
                f" add it, or set trainer.logs to where the script leaves its curve, {remedy}"
            )
    for name in flatten(config.hyperparams):
        if not any(f"{name}.".startswith(f"{passed}.") for passed in used):
            yield (
                f"hyperparams.{name} would have no effect: add {{{name}}} to trainer.command,"
                f" {remedy}"
            )
    for name, schedule in config.scheduled().items():
        if not _is_straight(schedule):
            yield (
                f"the schedule of {name} is no straight line, which is all that {{{name}_final}}"
                f" can express: use schedule.{name}_final alone, {remedy}"
            )
        elif f"{name}_final" not in used:
            yield (
                f"the schedule of {name} would have no effect: add {{{name}_final}} to"
                f" trainer.command, {remedy}"
            )


def is_passed_on(config: ExternalConfig, name: str) -> bool:
    """Say whether the command's own arguments hold that setting's whole schedule."""
    used = PLACEHOLDER.findall(config.trainer.command or "")
    return f"{name}_final" in used and _is_straight(config.schedules()[name])


def _is_straight(schedule: Schedule) -> bool:
    shares = [point / 1000 for point in range(1001)]
    values = [float(schedule.at(share) or 0) for share in shares]
    start, rise = values[0], values[-1] - values[0]
    return not schedule.warmup and all(
        math.isclose(value, start + rise * share, abs_tol=1e-9 * abs(rise))
        for share, value in zip(shares, values, strict=True)
    )


def as_text(value: Any) -> str:
    """Return a value as a script gets it. YAML's `1e6` is a float, but becomes a whole number."""
    if isinstance(value, float) and value.is_integer() and 1000 <= abs(value) < 2**53:
        return str(int(value))
    if value is None or isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value)
