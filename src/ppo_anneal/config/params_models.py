"""The model of a whole params.yaml: the project's own keys, beside those of its trainer."""

from collections.abc import Mapping
from typing import Any

from ppo_anneal.config.external import ExternalConfig
from ppo_anneal.config.ppo import PPOConfig, ScheduleSection
from ppo_anneal.config.project import Params
from ppo_anneal.config.run_config import RunConfig


class PPOParams(Params, PPOConfig):
    pass


class ExternalParams(Params, ExternalConfig):
    pass


PARAMS_OF: dict[type[RunConfig], type[Params]] = {
    PPOConfig: PPOParams,
    ExternalConfig: ExternalParams,
}
ONLY_PPO = [name for name in PPOConfig.model_fields if name != "schedule"]


def split_by_trainer(data: Mapping[str, Any]) -> tuple[type[RunConfig], dict[str, Any], list[str]]:
    """Return the file's kind of settings, those that its trainer uses, and the unused sections.

    Unused sections are no error, so the shipped file serves another trainer once it has `trainer`.
    """
    trainer = data.get("trainer")
    is_external = (
        any(trainer.get(key) for key in ("function", "command"))
        if isinstance(trainer, Mapping)
        else bool(trainer)
    )
    if not is_external:
        used = {key: value for key, value in data.items() if key != "trainer"}
        if not used.get("hyperparams"):
            used.pop("hyperparams", None)
        return PPOConfig, used, []
    used = {key: value for key, value in data.items() if key not in ONLY_PPO}
    if isinstance(used.get("schedule"), Mapping):
        defaults = ScheduleSection().model_dump()
        used["schedule"] = {
            key: value
            for key, value in used["schedule"].items()
            if key not in defaults or value != defaults[key]
        }
    return ExternalConfig, used, [key for key in ONLY_PPO if data.get(key)]
