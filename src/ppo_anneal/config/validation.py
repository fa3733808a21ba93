"""Validate plain data against a model, and put every mistake into words."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ppo_anneal.config.params_file import MAX_DEPTH, MAX_VALUES
from ppo_anneal.config.project import Params
from ppo_anneal.errors import InputError, did_you_mean, without_credentials

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[str | int, ...]

EXPECTED = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
    "string_type": "must be text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
}

# Our names for those of Stable-Baselines3 and CleanRL.
IN_OTHER_TRAINERS = {
    "total_timesteps": "ppo.total_steps",
    "n_timesteps": "ppo.total_steps",
    "n_envs": "env.num_envs",
    "n_steps": "ppo.rollout_steps",
    "num_steps": "ppo.rollout_steps",
    "batch_size": "ppo.minibatch_size",
    "num_minibatches": "ppo.minibatch_size",
    "n_epochs": "ppo.epochs",
    "update_epochs": "ppo.epochs",
    "learning_rate": "ppo.policy_lr and ppo.value_lr",
    "clip_coef": "ppo.clip_range",
    "clip_range_vf": "ppo.value_clip",
    "ent_coef": "ppo.entropy_coef",
    "vf_coef": "ppo.value_coef",
    "net_arch": "network.hidden",
    "activation_fn": "network.activation",
}


def validate(
    model: type[Model], given: Mapping[str, Any], prefix: str = ""
) -> tuple[Model, list[str]]:
    """Return the model and its problems. Defaults replace bad values, so that checks can go on."""
    data = _plain(given)
    problems: list[str] = []
    first = True
    while True:
        try:
            return model.model_validate(data), problems
        except ValidationError as failure:
            for error in failure.errors():
                # After the first round, a key can be missing only because it was dropped.
                missing = error["type"] == "missing"
                if first or not missing:
                    problems.append(prefix + _explain(model, error))
                _drop(data, error["loc"][:-1] if missing else error["loc"])
        first = False


def require_bounded(settings: Any) -> None:
    """Settings from Python or from `-S` have the limits of those from a file."""
    waiting, values = [(settings, 0)], 0
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, Mapping | list | tuple):
            values += len(value)
            if depth > MAX_DEPTH or values > MAX_VALUES:
                raise InputError(
                    f"the settings are past the limit of {MAX_DEPTH} levels"
                    f" or {MAX_VALUES:,} values"
                )
            items = value.values() if isinstance(value, Mapping) else value
            waiting += [(item, depth + 1) for item in items]


def kwargs_problems(value: Any, key: str = "", inside: bool = False) -> list[str]:
    """List the values that would silently change when the settings are sent as JSON."""
    if isinstance(value, float) and inside and not math.isfinite(value):
        return [f"{key[1:]} = {value}: must be finite; use a very large number instead"]
    if isinstance(value, list | tuple):
        return [found for item in value for found in kwargs_problems(item, key, inside)]
    if not isinstance(value, Mapping):
        return []
    problems = []
    for name, item in value.items():
        if inside and not isinstance(name, str):
            problems.append(f"{key[1:]} has the key {name!r}: keys must be text, so use a list")
        problems += kwargs_problems(
            item, f"{key}.{name}", inside or name in ("kwargs", "hyperparams")
        )
    return problems


def _plain(value: Any) -> Any:
    """Return a copy with text keys, in which YAML aliases share nothing."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _drop(data: dict[Any, Any], location: Location) -> None:
    """Remove the innermost key on the way to `location`. A bad item takes its list along."""
    key = location[0]
    if len(location) > 1 and isinstance(data.get(key), dict) and location[1] in data[key]:
        _drop(data[key], location[1:])
    else:
        data.pop(key, None)


def _explain(model: type[BaseModel], error: Any) -> str:
    location, kind = error["loc"], error["type"]
    key = ".".join(map(str, location))
    key = key if key.isprintable() else repr(key)  # shows a no-break space
    if kind == "missing":
        return f"{key} is missing"
    value = "null" if error["input"] is None else without_credentials(repr(error["input"]))[:100]
    if kind == "value_error" and location == ("schedule",):  # the reason starts with its key
        return f"schedule.{error['ctx']['error']}"
    if kind == "extra_forbidden":
        reason = f"unknown key; {_suggest(model, location)}"
        value = "***" if location[-1] in ("password", "token") else value
    elif kind == "value_error":
        reason = str(error["ctx"]["error"])
    else:
        reason = EXPECTED.get(kind, error["msg"].replace("Input should", "must"))
    return f"{key} = {value}: {reason}"


def _suggest(model: type[BaseModel], location: Location) -> str:
    name = str(location[-1])
    if location == ("hyperparams",):
        return "it is for a trainer of your own, so set trainer.function too"
    if name in IN_OTHER_TRAINERS and location[0] != "pretrain":
        return f"did you mean {IN_OTHER_TRAINERS[name]}?"
    if not issubclass(model, Params) and len(location) == 1 and name in Params.model_fields:
        return "it is the same for all arms, so set it at the top of the file"
    for section, field in model.model_fields.items():
        inner = _section_in(field.annotation)
        if inner and name in inner.model_fields:
            return f"did you mean {section}.{name}?"
    for part in location[:-1]:
        if part in model.model_fields:
            model = _section_in(model.model_fields[str(part)].annotation) or model
    return did_you_mean(name, model.model_fields)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
