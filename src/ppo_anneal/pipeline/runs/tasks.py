"""Look at an arm's environment once, before any worker does."""

from contextlib import closing
from dataclasses import dataclass
from numbers import Real

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ppo_anneal.envs.interface import Interface, attribute
from ppo_anneal.envs.making import find_spec, make_env
from ppo_anneal.pipeline.runs.fingerprints import environment_digest
from ppo_anneal.settings.errors import InputError, did_you_mean, install_hint
from ppo_anneal.settings.run import Env


@dataclass(frozen=True)
class Task:
    spec: EnvSpec
    interface: Interface
    code: str  # a digest of the modules that make it


class Tasks:
    def __init__(self, specs: dict[str, EnvSpec] | None = None) -> None:
        """`specs` holds environments that Gymnasium's registry does not know."""
        self._specs = specs or {}
        self._known: dict[str, Task] = {}

    def __getitem__(self, settings: Env) -> Task:
        key = settings.model_dump_json()
        if key not in self._known:
            try:
                self._known[key] = self._inspect(settings)
            except InputError as error:
                raise InputError(f"env.id = {settings.id!r}: {error}") from None
            except (Exception, SystemExit) as error:
                raise InputError(f"env.id = {settings.id!r}: {_reason(settings, error)}") from error
        return self._known[key]

    def _inspect(self, settings: Env) -> Task:
        spec = self._specs.get(settings.id) or find_spec(settings.id)
        with closing(make_env(settings, spec)) as env:
            for name in settings.curriculum:
                if not isinstance(attribute(env, name), Real | np.number):
                    numeric = [k for k, v in vars(env.unwrapped).items() if isinstance(v, Real)]
                    raise InputError(
                        f"env.curriculum.{name} is no numeric attribute of it;"
                        f" {did_you_mean(name, numeric)}"
                    )
            return Task(spec, Interface.of(env), environment_digest(settings, spec))


def _reason(settings: Env, error: BaseException) -> str:
    if isinstance(error, gymnasium.error.UnregisteredEnv):
        return f"unknown environment. {error}"
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        for extra in ("box2d", "mujoco"):
            if extra in str(error).lower():
                return install_hint(extra)
    module, _, name = settings.id.rpartition(":")
    if isinstance(error, ModuleNotFoundError) and error.name == module and "." not in module:
        return (
            f"there is no module {module!r}. Put a file of your own in src/user_envs/, and name it"
            f" user_envs.{module}:{name}"
        )
    given = [f"env.kwargs = {settings.kwargs}"] if settings.kwargs else []
    given += (
        [f"env.wrappers = {[own.name for own in settings.wrappers]}"] if settings.wrappers else []
    )
    context = f" with {' and '.join(given)}" if given else ""
    return (
        f"it cannot be made{context}: {type(error).__name__}:"
        f" {str(error).partition(' was raised from')[0]}"
    )
