"""The settings of one arm, as the study engine sees them, whichever trainer they are for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import ValidationError

from ppo_anneal.config.dotted import by_dotted_name, flatten, merge, nest, value_at
from ppo_anneal.config.schedules import Schedulable, Schedule, form_defaults
from ppo_anneal.config.value_types import Section
from ppo_anneal.errors import InputError

Phase = Literal["pretrain", "train", "evaluate"]
AUTO = "auto"  # a setting that the trainer chooses for each task
PHASES: tuple[Phase, ...] = ("pretrain", "train", "evaluate")


class RunConfig(Section):
    """These settings and a seed decide a run's results. Each trainer has a subclass."""

    phases: ClassVar[tuple[Phase, ...]]  # those that its runs go through
    start_section: ClassVar[str]  # holds the values at which schedules start
    no_effect: ClassVar[tuple[str, ...]]  # dotted keys that change no result

    @property
    def title(self) -> str:
        """Name what is trained, such as by an environment's id."""
        raise NotImplementedError

    @property
    def attempts(self) -> int | None:
        """How often a run that cannot pause is tried, or None if runs save as they go."""
        return None

    def schedulable(self) -> Mapping[str, Schedulable]:
        raise NotImplementedError

    def searchable(self) -> dict[str, str]:
        """Return the dotted key of each setting that a search may tune, by its name there."""
        raise NotImplementedError

    def usual_search(self) -> dict[str, Any]:
        """Return the `ranges` for a search that names no setting."""
        return {}

    def length_keys(self) -> list[str]:
        """List the dotted settings that grow with the length of the run."""
        raise NotImplementedError

    def read_by(self, phase: Phase) -> dict[str, Any]:
        """Return the settings that `phase` may read, as nested plain data."""
        raise NotImplementedError

    def progress_points(self) -> Sequence[float]:
        """List the points of the run, from 0 to 1, at which its schedules are evaluated."""
        raise NotImplementedError

    def row_steps(self) -> range | None:
        """Return the `step` of each row of training telemetry, if that is known beforehand."""
        return None

    def can_train(self, seed: int) -> bool:
        """Say whether a study may add this seed, which may need a checkpoint to start from."""
        return True

    def extends(self) -> Self | None:
        """Return the settings of the shorter run from which this one goes on, if there is one."""
        return None

    def with_length_of(self, other: Self) -> Self:
        """Return these settings, extended by as many steps as the other's are."""
        return self

    def ramps(self) -> Mapping[str, Any]:
        """Return what else follows the run's progress, such as a curriculum. Each has `at`."""
        return {}

    def unresolved(self) -> list[str]:
        """List the dotted keys that are still `auto`. `Trainer.resolve` gives them values."""
        return []

    def start_key(self, name: str) -> str:
        """Return the key that holds a schedule's starting value, such as `ppo.policy_lr`."""
        return f"{self.start_section}.{name}"

    def schedules(self) -> dict[str, Schedule]:
        """Return a schedule for every schedulable setting, which by default is constant."""
        sections = dict(self)
        starts = by_dotted_name(dict(sections[self.start_section]))
        keys = flatten(dict(sections["schedule"]))
        starts |= {name: math.nan for name, start in starts.items() if start == AUTO}
        return {
            name: Schedule(
                starts[name], **{form: keys[f"{name}_{form}"] for form in form_defaults(setting)}
            )
            for name, setting in self.schedulable().items()
        }

    def scheduled(self) -> dict[str, Schedule]:
        """Return only the schedules that are not constant."""
        return {name: schedule for name, schedule in self.schedules().items() if schedule.forms}

    def describe_schedules(self) -> str:
        """Describe the schedules, as in `value_clip 10→0.2`. Without any, the text is empty."""
        return ", ".join(f"{name} {each.describe()}" for name, each in self.scheduled().items())

    def without_schedules(self, names: Iterable[str] | None = None) -> Self:
        """Return a copy in which the named settings, or else all, stay at their start."""
        schedulable = self.schedulable()
        if names is None:
            names = schedulable
        return self.with_settings(
            {
                f"schedule.{name}_{form}": default
                for name in names
                for form, default in form_defaults(schedulable[name]).items()
            }
        )

    def plain(self) -> dict[str, Any]:
        """Return the settings as nested plain data, as in params.yaml."""
        return self.model_dump(mode="json")

    def effective(self) -> dict[str, Any]:
        """Return the settings as plain data, without those that change no result."""
        everything = self.plain()
        for key in self.no_effect:
            section, name = key.split(".")
            del everything[section][name]
        return everything

    def dotted(self) -> dict[str, Any]:
        """Return every setting under its dotted name."""
        return flatten(self.plain())

    def value_of(self, key: str) -> Any:
        """Return the value of a dotted key, as plain data."""
        return value_at(self.plain(), key)

    def stretched(self, times: float) -> Self:
        """Return a run so many times as long. Schedules follow progress, and stretch with it."""
        lengths = {key: math.ceil(self.value_of(key) * times) for key in self.length_keys()}
        try:
            return self.with_settings(lengths)
        except ValidationError:
            raise InputError(f"{times:g} times {', '.join(lengths)} is too long") from None

    def changes_from(self, other: "RunConfig") -> dict[str, Any]:
        """Return our value of each setting that differs, or None if only `other` has it."""
        ours, theirs = flatten(self.effective()), flatten(other.effective())
        changed = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        filled = {key.rpartition(".")[0] for key in changed if key in ours}  # mappings, once empty
        return {key: ours.get(key) for key in changed if key not in filled}

    def with_settings(self, dotted: Mapping[str, Any]) -> Self:
        return self.model_validate(merge(self.plain(), nest(dotted)))

    def remarks(self) -> list[str]:
        """Describe the settings that are allowed, but probably not what was meant."""
        found, schedulable = [], self.schedulable()
        for name, schedule in self.schedules().items():
            found += schedule.remarks(name, schedulable[name].shape)
        return found

    def contradictions(self) -> list[str]:
        """Describe the settings that are each valid, but cannot hold together."""
        found, schedulable = [], self.schedulable()
        for name, schedule in self.schedules().items():
            found += schedule.contradictions(self.start_section, name, schedulable[name].shape)
        return found
