"""Turn plain data into a `Project`, and collect every mistake on the way."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ppo_anneal.settings.errors import did_you_mean, without_credentials
from ppo_anneal.settings.project import CONFIGURED, Arm, Params, Project, Study
from ppo_anneal.settings.run import Run

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[str | int, ...]

# Names become folders, and a study's name is also a DVC stage and part of a dotted key.
STUDY_NAME = (r"[^\W\d_][\w-]{0,63}", "letters, digits, _ and -, starting with a letter")
ARM_NAME = (r"[^\W_][\w.-]{0,63}(?<!\.)", "letters, digits, _, - and ., starting with no sign")

FREE_MAPPINGS = ("kwargs", "curriculum", "entropy_weights")  # an override of {} empties these

EXPECTED = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
    "string_type": "must be text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
}


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        emptied = key in FREE_MAPPINGS and not value
        merged[key] = merge(merged[key], value) if nested and not emptied else value
    return merged


def parse(data: Mapping[str, Any]) -> tuple[Project, list[str]]:
    """The project and its problems. Defaults stand in for bad values, so that checks can go on."""
    params, problems = _validate(Params, data)
    problems += _kwargs_problems(data)
    own = params.model_dump(mode="json", include=set(Run.model_fields))
    configured = Arm(None, CONFIGURED, Run.model_validate(own))
    problems += configured.run.contradictions()
    problems += _name_problems("ablation.studies", params.ablation.studies, *STUDY_NAME)
    del own["schedule"]
    studies = {
        name: _parse_study(name, study, own, problems)
        for name, study in params.ablation.studies.items()
    }
    return Project(params, configured, studies), problems


def _parse_study(
    name: str, study: Study, unscheduled: dict[str, Any], problems: list[str]
) -> tuple[Arm, ...]:
    key = f"ablation.studies.{name}"
    if not study.arms:
        problems.append(f"{key}.arms is empty: it needs at least a baseline, as in constant: {{}}")
    if CONFIGURED in study.arms:
        problems.append(f"{key}.arms: the name {CONFIGURED!r} belongs to the run that train makes")
    problems += _name_problems(f"{key}.arms", study.arms, *ARM_NAME)
    base, found = _validate(Run, merge(unscheduled, study.base), f"{key}.base.")
    problems += found
    arms = []
    for arm, overrides in study.arms.items():
        where = f"{key}.arms.{arm}"
        run, found = _validate(Run, merge(base.model_dump(mode="json"), overrides), f"{where}.")
        problems += found
        problems += [f"{where}: {text}" for text in run.contradictions() if text not in problems]
        arms.append(Arm(name, arm, run))
    return tuple(arms)


def _kwargs_problems(value: Any, key: str = "", inside: bool = False) -> list[str]:
    """Settings travel as JSON, which would silently change these."""
    if isinstance(value, float) and inside and not math.isfinite(value):
        return [f"{key[1:]} = {value}: must be finite; use a very large number instead"]
    if isinstance(value, list | tuple):
        return [found for item in value for found in _kwargs_problems(item, key, inside)]
    problems = []
    for name, item in value.items() if isinstance(value, Mapping) else ():
        if inside and not isinstance(name, str):
            problems.append(f"{key[1:]} has the key {name!r}: keys must be text, so use a list")
        problems += _kwargs_problems(item, f"{key}.{name}", inside or name == "kwargs")
    return problems


def _name_problems(key: str, names: Iterable[str], pattern: str, allowed: str) -> list[str]:
    problems = []
    seen: dict[str, str] = {}
    for name in names:
        if not re.fullmatch(pattern, name):
            problems.append(f"{key}: {name!r} is not a safe name: use up to 64 {allowed}")
        if seen.setdefault(name.casefold(), name) != name:
            problems.append(f"{key}: {name!r} and {seen[name.casefold()]!r} differ only in case")
    return problems


def _validate(
    model: type[Model], given: Mapping[str, Any], prefix: str = ""
) -> tuple[Model, list[str]]:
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


def _plain(value: Any) -> Any:
    """A copy with text keys, in which YAML aliases share nothing."""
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
    if kind == "missing":
        return f"{key} is missing"
    value = "null" if error["input"] is None else without_credentials(repr(error["input"]))[:100]
    if kind == "extra_forbidden":
        reason = f"unknown key; {_suggest(model, location)}"
    elif kind == "value_error":
        reason = str(error["ctx"]["error"])
    else:
        reason = EXPECTED.get(kind, error["msg"].replace("Input should", "must"))
    return f"{key} = {value}: {reason}"


def _suggest(model: type[BaseModel], location: Location) -> str:
    name = str(location[-1])
    if model is Run and len(location) == 1 and name in Params.model_fields:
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
