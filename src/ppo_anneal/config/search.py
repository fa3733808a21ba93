"""A study's `search`: which settings it tunes, and the values that each may take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationError

from ppo_anneal.config.dotted import flatten
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.usual_search import TARGET_KL_RANGE, range_by_name
from ppo_anneal.config.value_types import Section, count_or_null, reason_for
from ppo_anneal.errors import InputError, did_you_mean

RELATIVE_RANGE = (0.01, 100.0)  # times the user's value, for a number that has no usual range
WHOLE_RELATIVE_RANGE = (0.25, 4.0)
FORMS = "[low, high], {range: [low, high], schedule: false} or {choices: [...]}"

Scale = Literal["linear", "log", "near_one"]


@dataclass(frozen=True)
class Tunable:
    """One setting of a search: a range of real or whole numbers, or some choices."""

    name: str  # as in `ranges`
    key: str  # dotted, such as hyperparams.lr
    low: float = 0.0
    high: float = 0.0
    whole: bool = False
    choices: tuple[Any, ...] = ()
    scheduled: bool = False  # whether the search also tries moving it during a run
    adapts: str = ""  # if it is the target of an adaptive schedule, the setting that follows it

    @property
    def scale(self) -> Scale:
        """A range that spans a factor of ten is searched by ratios. So is 1 − γ, if that does."""
        if self.choices:
            return "linear"
        if 0 < 10 * self.low <= self.high:
            return "log"
        if self.low >= 0.5 and 0 < 10 * (1 - self.high) <= 1 - self.low + 1e-9:
            return "near_one"
        return "linear"

    def position(self, value: Any) -> float | None:
        """Return where a value lies, from 0 at the low end to 1, or None if it has no place."""
        if self.choices:
            for index, choice in enumerate(self.choices):
                if value == choice or str(value) == str(choice):  # a CSV file holds a list as text
                    return index / max(len(self.choices) - 1, 1)
            return None
        if type(value) not in (int, float):
            return None
        numbers = [self.low, self.high, value]
        if self.scale == "near_one":
            numbers = [1 - number for number in numbers]
        if self.scale != "linear":
            if min(numbers) <= 0:
                return None
            numbers = [math.log(number) for number in numbers]
        low, high, here = numbers
        return (here - low) / (high - low)

    def describe(self) -> str:
        if self.choices:
            return ", ".join(map(as_written, self.choices))
        return f"{self.low:g} to {self.high:g}"


def as_written(value: Any) -> str:
    """Write a value as params.yaml does."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def _dotted(ranges: Any) -> Any:
    """Turn nested names into dotted ones."""
    if not isinstance(ranges, Mapping):
        return ranges
    return flatten(ranges, lambda given: "choices" in given or "range" in given)


class Search(Section):
    # What a name and its range mean depends on the trainer, so `read_ranges` checks them.
    ranges: Annotated[dict[str, Any], BeforeValidator(_dotted)] = {}
    budget: Annotated[int | None, count_or_null(4, 100_000)] = None
    schedules: bool = True

    def tunables(self, config: RunConfig) -> list[Tunable]:
        """Return the settings to tune on a task whose own settings are `config`."""
        return read_ranges(self, config)[0]


def read_ranges(search: Search, config: RunConfig) -> tuple[list[Tunable], list[str]]:
    """Return the settings to tune, and the problems. Each problem continues the word `ranges`."""
    searchable = config.searchable()
    names = {key: name for name, key in searchable.items() if key not in searchable}
    ranges = search.ranges or config.usual_search()
    tunables, problems = [], []
    if not ranges:
        problems.append(" is empty: name a setting, as in learning_rate: [1.0e-5, 1.0e-2]")
    for name, given in {names.get(name, name): given for name, given in ranges.items()}.items():
        try:
            tunable = _tunable(name, given, config)
            tunables.append(tunable if search.schedules else replace(tunable, scheduled=False))
        except InputError as error:
            shown = "" if given is None else f" = {given}"
            problems.append(f".{name}{shown}: {error}")
    scheduled = [each.name for each in tunables if each.scheduled]
    for each in tunables:
        if each.adapts and each.adapts not in scheduled:
            problems.append(f".{each.name} needs a range for {each.adapts} too, with schedules")
    return tunables, problems


def adapted_by(name: str, config: RunConfig) -> str:
    """Return the setting whose adaptive schedule has `name` as its target, if there is one."""
    adaptive = [each for each, setting in config.schedulable().items() if setting.adapts_to_kl]
    return next((each for each in adaptive if name == f"{each}_target_kl"), "")


def _tunable(name: str, given: Any, config: RunConfig) -> Tunable:
    searchable = config.searchable()
    if name not in searchable:
        raise InputError(f"a search cannot tune that; {did_you_mean(name, searchable)}")
    tunable = Tunable(name, searchable[name], adapts=adapted_by(name, config))
    if given is None:
        given = _usual_range(tunable, config)
    if not isinstance(given, Mapping):
        given = {"range": given}
    if set(given) == {"choices"}:
        return _with_choices(tunable, given["choices"], config)
    may_schedule = given.get("schedule", True)
    if not set(given) <= {"range", "schedule"} or not isinstance(may_schedule, bool):
        raise InputError(f"must be {FORMS}")
    tunable = _with_range(tunable, given.get("range"), config)
    setting = config.schedulable().get(name)
    if setting and tunable.low == 0 and not setting.learns_at_zero:
        raise InputError("nothing is learned at 0, so start the range above it")
    return replace(tunable, scheduled=may_schedule and bool(setting) and not tunable.whole)


def _with_choices(tunable: Tunable, choices: Any, config: RunConfig) -> Tunable:
    if not isinstance(choices, list | tuple) or not choices:
        raise InputError("choices must be a list of values")
    distinct: list[Any] = []
    for choice in choices:
        if (value := _validated(tunable, choice, config)) not in distinct:
            distinct.append(value)
    return replace(tunable, choices=tuple(distinct))


def _with_range(tunable: Tunable, ends: Any, config: RunConfig) -> Tunable:
    """A range holds whole numbers if its ends are whole and the user's value is no float."""
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise InputError(f"must be {FORMS}")
    low, high = (_validated(tunable, _number(end), config) for end in ends)
    own = config.value_of(tunable.key)
    if {type(low), type(high)} - {int, float} or isinstance(own, bool | list):
        raise InputError("that setting is no number, so give {choices: [...]}")
    if low >= high:
        raise InputError("must be [low, high], with low below high")
    whole = type(low) is int and type(high) is int and not isinstance(own, float)
    return replace(tunable, low=low, high=high, whole=whole)


def _number(end: Any) -> float:
    """Read one end of a range, as an int wherever it can be one."""
    try:
        number = math.nan if isinstance(end, bool) else float(end)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{end!r} is no number: a range is [low, high], or {{choices: [...]}}")
    return int(number) if number.is_integer() else number


def _validated(tunable: Tunable, value: Any, config: RunConfig) -> Any:
    if tunable.name in config.schedulable():
        config = config.without_schedules([tunable.name])
    try:
        return config.with_settings({tunable.key: value}).value_of(tunable.key)
    except ValidationError as error:
        shown = as_written(value)
        raise InputError(f"{tunable.key} cannot be {shown}: {reason_for(error)}") from None


def _usual_range(tunable: Tunable, config: RunConfig) -> Any:
    """Choose a range for a setting that is named without one, or ask for it."""
    if tunable.adapts:
        return TARGET_KL_RANGE
    setting = config.schedulable().get(tunable.name)
    if setting and setting.usual_range:
        return setting.usual_range
    usual = config.usual_search().get(tunable.name)
    if usual and usual != {"choices": [0]}:  # which only turns it off
        return usual
    own = config.value_of(tunable.key)
    if isinstance(own, bool):
        return {"choices": [False, True]}
    if setting and type(own) in (int, float) and (named := range_by_name(tunable.name, own)):
        return named
    if isinstance(own, int) and own > 0:
        return [math.ceil(own * times) for times in WHOLE_RELATIVE_RANGE]
    if isinstance(own, float) and own > 0:
        low, high = (own * times for times in RELATIVE_RANGE)
        # Nothing says whether an unknown setting is a share, which must not pass 1.
        if not (setting and setting.lowest == -math.inf and own <= 1 < high):
            return [low, high]
    if own == "auto":  # the settings are read again once the trainer has chosen
        return {"choices": [own]}
    raise InputError(
        f"it has no usual range, so give one: {tunable.name}=low:high, or some choices"
    )
