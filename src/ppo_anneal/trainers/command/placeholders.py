"""`trainer.command` and its placeholders: what they become, and what they cannot express."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.schedules import Schedule
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.trainers.run import spaced_seed

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w./-]*)\}")
OF_THE_RUN = ("seed", "spaced_seed", "folder", "id")
SHELL_WORDS = re.compile(r"&&|\|\|?|;|&|[12&]?>>?(&[12])?|<")


def _words_of(config: ExternalConfig) -> list[str]:
    try:
        words = shlex.split(config.trainer.command or "")
    except ValueError as error:
        raise InputError(f"trainer.command cannot be split into arguments: {error}") from None
    if not words:
        raise InputError("trainer.command is empty")
    return words


def placeholder_values(
    config: ExternalConfig, seed: int = 0, folder: Path = Path("folder"), identifier: str = "id"
) -> dict[str, str]:
    values = {
        f"{name}_final": _text(each.at(1) if each.forms else config.hyperparams[name])
        for name, each in config.schedules().items()
    }
    values |= {name: _text(value) for name, value in config.hyperparams.items()}
    own = (seed, spaced_seed(seed), folder, identifier)
    return values | dict(zip(OF_THE_RUN, map(str, own), strict=True))


def arguments_of(config: ExternalConfig, values: Mapping[str, str]) -> list[str]:
    """The command is split before values are put in, so each stays within its argument."""
    return [filled(word, values) for word in _words_of(config)]


def filled(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def logs_are_its_own(config: ExternalConfig) -> bool:
    """Otherwise runs leave them in one place, and so must take turns."""
    return "{folder}" in config.trainer.logs or "{id}" in config.trainer.logs


def command_problems(config: ExternalConfig) -> Iterator[str]:
    words, known = _words_of(config), placeholder_values(config)
    for word in filter(SHELL_WORDS.fullmatch, words):
        yield f"trainer.command has {word}, but runs without a shell: put that in a script"
    for key, text in (("command", " ".join(words)), ("logs", config.trainer.logs)):
        for name in PLACEHOLDER.findall(text):
            if name not in known:
                hint = did_you_mean(name, known)
                yield f"trainer.{key} has {{{name}}}, which is no placeholder; {hint}"
    for name in OF_THE_RUN:
        if name in config.hyperparams:
            yield f"hyperparams.{name} has the name of a run's own {{{name}}}: rename it"
    for name, value in config.hyperparams.items():
        if isinstance(value, str) and "\0" in value:
            yield f"hyperparams.{name} has a null character, which no argument can hold"


def unexpressed(config: ExternalConfig) -> Iterator[str]:
    """What would never reach a script that does not call `current_run`."""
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
    for name in config.hyperparams:
        if name not in used:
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
    """Whether the command's own arguments hold that setting's whole schedule."""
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


def _text(value: Any) -> str:
    """YAML's `1e6` is a float, but a script may take only a whole number."""
    if isinstance(value, float) and value.is_integer() and 1000 <= abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value)
    return str(value)
