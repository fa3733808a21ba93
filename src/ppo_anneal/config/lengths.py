"""A study's `lengths`: multiples of the run's length. Each is judged as a task of its own."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from ppo_anneal.config.value_types import number_in


class Length(NamedTuple):
    of: str | None  # the task that the user declared; None without `tasks`
    times: float

    @property
    def task(self) -> str:
        """The name of the task at this length, such as `x4` or `pendulum-x4`."""
        return f"{self.of}-x{self.times:g}" if self.of else f"x{self.times:g}"


def _listed(lengths: object) -> object:
    return [lengths] if type(lengths) in (int, float) else lengths


def _rising(lengths: tuple[float, ...]) -> tuple[float, ...]:
    if not lengths or len({f"{each:g}" for each in lengths}) < len(lengths):
        raise ValueError("must be different multiples of the run's length, such as [1, 4]")
    return tuple(sorted(lengths))


Lengths = Annotated[
    tuple[Annotated[float, number_in(0.001, 10_000)], ...],
    BeforeValidator(_listed),
    AfterValidator(_rising),
]
