"""Read the settings and ranges that `ppo-anneal search` is given."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ppo_anneal.config.overrides import parse_value
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.search import adapted_by
from ppo_anneal.errors import InputError, did_you_mean


def search_ranges(words: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a search's `ranges`. Each word is `name`, `name=low:high` or `name=one,another`."""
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
    with suppress(ValueError):  # a choice may hold a colon too, as in module:Class
        low, high = map(float, values.strip("[] ").split(":"))
        return [low, high]
    choices = parse_value(f"[{values}]", f"{name}={values}")
    if len(choices) > 1:
        return {"choices": choices}
    if choices and isinstance(choices[0], list) and name in config.schedulable():
        return choices[0]  # [low,high], as in params.yaml
    raise InputError(
        f"{name}={values}: give a range as {name}=low:high, or choices as {name}=one,another"
    )
