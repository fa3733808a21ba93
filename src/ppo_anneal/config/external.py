"""The settings of a user's own trainer: `trainer`, `hyperparams` and `schedule`."""

import math
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import Field, JsonValue, TypeAdapter, ValidationError, ValidationInfo, field_validator

from ppo_anneal.config.dotted import by_dotted_name, flatten, nest
from ppo_anneal.config.run_config import Phase, RunConfig
from ppo_anneal.config.schedules import Schedulable, Schedule, form_defaults, form_fields
from ppo_anneal.config.value_types import (
    OneOrMany,
    PositiveOrNull,
    Section,
    count,
    number_in,
    reason_for,
)
from ppo_anneal.errors import InputError, did_you_mean, refuse

ANY_NUMBER = Schedulable(lowest=-math.inf, learns_at_zero=True)
# Nothing is learned with these at 0, so no control holds them there.
STEP_SIZE = Schedulable()
STEP_SIZE_NAMES = re.compile(r"(^|_)lr($|_)|learning.?rate|^clip.?(range|coef)$", re.IGNORECASE)
# `lengths` multiplies the first of these that `hyperparams` holds.
LENGTH_NAMES = (
    *("total_steps", "total_timesteps", "n_timesteps", "num_timesteps", "timesteps"),
    *("max_iterations", "iterations", "steps"),
)
PROGRESS_POINTS = 1001  # over which a schedule's mean is taken


class TrainerSection(Section):
    function: str | None = None
    command: str | None = None
    logs: str = "{folder}"
    curve: str | None = None
    files: Annotated[tuple[str, ...], OneOrMany] = ()
    timeout: PositiveOrNull = None
    retries: Annotated[int, count(0, 100)] = 1


class ExternalConfig(RunConfig):
    phases = ("train", "evaluate")
    start_section = "hyperparams"
    no_effect = ("trainer.files", "trainer.timeout", "trainer.retries")

    trainer: TrainerSection = Field(default_factory=TrainerSection)
    hyperparams: dict[str, JsonValue] = {}
    schedule: dict[str, Any] = Field(default={}, validate_default=True)

    @field_validator("hyperparams")
    @classmethod
    def _plain_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in given:
            if "." in name:
                outer, _, inner = name.partition(".")
                raise ValueError(
                    f"-S would read the dot in {name} as nesting, so nest it, as in"
                    f" {outer}: {{{inner}: …}}. A command passes it as {{{name}}}"
                )
        return given

    @field_validator("schedule")
    @classmethod
    def _complete_schedule(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Every number in `hyperparams` gets all its keys, with defaults for those not given."""
        complete, given = {}, flatten(given)
        for name, setting in _schedulable(info.data.get("hyperparams", {})).items():
            for form, default in form_defaults(setting).items():
                key = f"{name}_{form}"
                try:
                    complete[key] = _adapter(setting, form).validate_python(given.pop(key, default))
                except ValidationError as error:
                    raise ValueError(f"{key} {reason_for(error)}") from None
        for key, value in given.items():
            if value not in (None, 0, "linear", {}) or (value == 0 and key.endswith("_final")):
                hint = did_you_mean(key, complete) if complete else "give its start there"
                raise ValueError(f"{key} schedules no number in hyperparams; {hint}")
        return nest(complete)

    @property
    def title(self) -> str:
        return self.trainer.function or _script_name(self.trainer.command or "")

    @property
    def attempts(self) -> int:
        return 1 + self.trainer.retries

    def contradictions(self) -> list[str]:
        found = super().contradictions()
        if self.trainer.function and self.trainer.command:
            found.append("trainer.function and trainer.command exclude each other: keep one")
        return found

    def schedulable(self) -> Mapping[str, Schedulable]:
        return _schedulable(self.hyperparams)

    def searchable(self) -> dict[str, str]:
        return {name: f"hyperparams.{name}" for name in by_dotted_name(self.hyperparams)}

    def length_keys(self) -> list[str]:
        numbers = self.schedulable()
        names = [name for name in LENGTH_NAMES if name in numbers]
        names += [name for end in LENGTH_NAMES for name in numbers if name.endswith(f".{end}")]
        if not names:
            raise InputError(
                "hyperparams must hold the run's length, under one of the names"
                f" {', '.join(LENGTH_NAMES)}"
            )
        return [f"hyperparams.{names[0]}"]

    def read_by(self, phase: Phase) -> dict[str, Any]:
        """Its evaluation only hands on the scores that its training returned."""
        return self.effective() if phase == "train" else {}

    def progress_points(self) -> list[float]:
        return [point / (PROGRESS_POINTS - 1) for point in range(PROGRESS_POINTS)]


def schedules_from(values: Mapping[str, Any], known: Collection[str]) -> dict[str, Schedule]:
    """Return the schedules in a mapping that has keys such as `lr` and `lr_final`."""
    as_number: Any = number_in(nullable=True).func
    starts, keys = {}, {}
    for key, value in values.items():
        name = str(key).rpartition("_")[0]
        if key in known:
            try:
                starts[key] = as_number(value)
            except ValueError:
                raise InputError(f"{key} = {value!r:.60} must be a number") from None
        elif name in known and values.get(name) is None:
            raise InputError(f"{key} needs a start: give {name} too")
        elif name in known:
            keys[key] = value
        else:
            allowed = [*known, *(f"{name}_final" for name in known)]
            raise InputError(f"{key} cannot be scheduled; {did_you_mean(str(key), allowed)}")
    try:
        config = ExternalConfig(hyperparams=starts, schedule=keys)
    except ValidationError as error:
        raise InputError(reason_for(error)) from None
    refuse([re.sub(r"\b(schedule|hyperparams)\.", "", each) for each in config.contradictions()])
    return config.scheduled()


def _script_name(command: str) -> str:
    """Return a name such as `ppo.py`, or the module after `-m`, or else the program."""
    found = re.search(r"[\w.-]+\.(py|sh)\b|(?<=\s-m\s)[\w.]+", command)
    return found[0] if found else command.strip().partition(" ")[0]


def _schedulable(hyperparams: Mapping[str, Any]) -> dict[str, Schedulable]:
    return {
        name: STEP_SIZE if STEP_SIZE_NAMES.search(name.rpartition(".")[2]) else ANY_NUMBER
        for name, value in by_dotted_name(hyperparams).items()
        if type(value) in (int, float)
    }


@cache
def _adapter(setting: Schedulable, form: str) -> TypeAdapter[Any]:
    return TypeAdapter(form_fields(setting)[form][0])
