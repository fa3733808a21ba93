"""Everything that an arm depends on besides its settings, each looked at once per job."""

import pkgutil
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ppo_anneal.config.ppo import Env, Phase, PPOConfig
from ppo_anneal.config.project import Arm, Compute
from ppo_anneal.envs.datasets import Recording, load_dataset, recorded_steps
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment, Source, find_spec
from ppo_anneal.envs.probe import ProbeFailed, naming_failures, play_randomly, probe_environment
from ppo_anneal.envs.tasks import classic_task
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.ppo.costs import EncoderCost, learner_bytes, resolve_device
from ppo_anneal.ppo.run_spec import Blobs, RunSpec, backend_for
from ppo_anneal.runner.digests import digest, path_digest, result_code_digest
from ppo_anneal.runner.named_files import named_files
from ppo_anneal.runner.origins import Origin, origin_of
from ppo_anneal.runner.workers.pool import Workers

REWARD_TRIAL_STEPS, REWARD_TRIAL_SECONDS = 1000, 5.0
Value = TypeVar("Value")


class Catalog:
    """The user's code runs in a worker, where a crash or a hang cannot take the job with it."""

    def __init__(
        self,
        root: Path,
        compute: Compute,
        workers: Workers,
        factories: Mapping[str, Source] | None = None,
    ) -> None:
        """`factories` holds environments that Gymnasium's registry does not know, by id."""
        self.root, self.compute, self.workers = root, compute, workers
        self._factories, self._known = factories or {}, dict[str, Any]()

    def _once(self, compute: Callable[[], Value], *key: Any) -> Value:
        name = repr(key)
        if name not in self._known:
            try:
                self._known[name] = compute()
            except InputError as error:
                self._known[name] = error
        if isinstance(self._known[name], InputError):
            raise self._known[name]
        return self._known[name]

    @cached_property
    def device(self) -> str:
        """On a cluster, the job asks a worker what `auto` means there."""
        device = self.compute.device
        return device if self.compute.scheduler else resolve_device(device)

    def backend(self, config: PPOConfig) -> str:
        return backend_for(config, self.compute.backend, self.device)

    def source(self, env: Env) -> Source:
        with naming_failures(env):
            return self._factories.get(env.id) or self._once(lambda: find_spec(env.id), env.id)

    def environment(self, env: Env) -> Environment:
        def look() -> Environment:
            source = self.source(env)
            if classic_task(env, source):
                return Environment(env, source, probe_environment(env, source))
            texts = self._origin(PPOConfig(env=env)).texts  # or it names what cannot be sent
            before = self._file_times(texts, env)
            traits = self._in_worker(env, probe_environment, env, source)
            for name in dict(self._file_times(texts, env).items() - before.items()):
                traits.remarks.append(
                    f"it writes to {name}, which its arguments name, so every run counts as a new"
                    f' environment. If it reads nothing from there, add "!{name}" to env.files'
                )
            return Environment(env, source, traits)

        return self._once(look, "environment", env)

    def _file_times(self, texts: set[str], env: Env) -> dict[str, int]:
        named = named_files(texts, env.files, self.root).items()
        return {name: max(file.stat().st_mtime_ns for file in files) for name, files in named}

    def interface(self, config: PPOConfig) -> Interface:
        description = self.environment(config.env).traits.description
        return self._once(
            lambda: Interface(description).scaled_for(config),
            *("interface", config.env, config.network.log_std_init),
        )

    def encoder_cost(self, config: PPOConfig) -> EncoderCost | None:
        if not (named := config.network.encoder):
            return None
        arguments = (encoder_class(config), named, self.interface(config).description)
        return self._once(
            lambda: self._in_worker(config.env, _try_encoder, *arguments),
            "encoder",
            config.env,
            named,
        )

    def learner_bytes(self, config: PPOConfig) -> float:
        folder = config.pretrain.dataset_in_use
        steps = recorded_steps(self.root / folder) if folder else 0
        return learner_bytes(config, self.interface(config), self.encoder_cost(config), steps)

    def dataset(self, config: PPOConfig) -> list[Recording]:
        if not (folder := config.pretrain.dataset_in_use):
            return []
        interface = self.interface(config)
        return self._once(
            lambda: load_dataset(self.root / folder, interface), folder, interface.description
        )

    def starting_checkpoint(self, config: PPOConfig, seed: int) -> Path | None:
        """The file that `pretrain.checkpoint` means for this seed."""
        if not (given := config.pretrain.checkpoint_in_use):
            return None
        path = self.root / given
        path = path / f"seed_{seed}.pt" if path.is_dir() else path
        if not path.is_file():
            raise InputError(
                f"pretrain.checkpoint = {given!r}: there is no file {path}. A folder needs one for"
                " every seed, and a single file serves all (a --temp or --queue run sees it only"
                " after `dvc add`)"
            )
        return path

    def starting_blobs(self, config: PPOConfig, seed: int) -> Blobs:
        path = self.starting_checkpoint(config, seed)
        return {"checkpoint": path.read_bytes()} if path else {}

    def user_code(self, config: PPOConfig) -> str:
        """A digest of the user's code, and the files that it reads. It makes no environment."""
        return self._origin(config).digest

    def _origin(self, config: PPOConfig) -> Origin:
        env = config.env
        for name in env.files:
            if not name.startswith("!") and not (self.root / name).exists():
                raise InputError(f"env.files lists {name!r}, which does not exist")
        source, encoder = self.source(env), encoder_class(config)
        with naming_failures(env):
            return self._once(
                lambda: origin_of(config, source, encoder, self.root),
                *("code", env, config.network.encoder),
            )

    def user_data(self, config: PPOConfig) -> str | None:
        """A digest of what pretraining reads."""
        path = config.pretrain.dataset_in_use or config.pretrain.checkpoint_in_use
        return path and self._once(lambda: path_digest(self.root / path), "data", path)

    def origin(self, config: PPOConfig, phase: Phase) -> list[Any]:
        """What shapes a phase's results besides its settings, its seed and what it starts from."""
        dataset = phase == "pretrain" and config.pretrain.dataset_in_use and self.user_data(config)
        return [self.backend(config), self.device, self.user_code(config), dataset]

    def fingerprint(self, arm: Arm) -> str:
        config = arm.config
        origin = [*self.origin(config, "train"), self.user_data(config), result_code_digest()]
        return digest(config.read_by("train"), arm.seeds, origin)

    def spec(self, config: PPOConfig, phase: Phase, seed: int) -> RunSpec:
        return RunSpec(
            phase,
            PPOConfig.model_validate(config.read_by(phase)),
            seed,
            self.environment(config.env),
            self.backend(config),
            self.device,
            encoder_class(config),
            self.dataset(config) if phase == "pretrain" else (),
        )

    def facts(self, config: PPOConfig) -> dict[str, Any]:
        """What the analysis must know of the environment."""
        traits, heads = self.environment(config.env).traits, self.interface(config).heads.all
        return {
            "continuous_actions": sum(head.size for head in heads if head.continuous),
            "reward_threshold": traits.reward_threshold,
            "remarks": traits.remarks,
        }

    def rewards_differ(self, env: Env, baseline: Env) -> bool:
        """Whether the same seed and actions earn other returns under the baseline's wrappers."""
        if env.wrappers == baseline.wrappers or env.id != baseline.id:
            return False
        rewrapped = env.model_copy(update={"wrappers": baseline.wrappers, "train_wrappers": ()})
        try:
            both = (self.environment(env), self.environment(rewrapped))
        except InputError:  # those wrappers need the baseline's own kwargs
            both = (self.environment(env), self.environment(baseline))
        return self._once(
            lambda: self._in_worker(env, _rewards_differ, *both), "pay", env, rewrapped
        )

    def _in_worker(self, env: Env, function: Callable[..., Value], *arguments: Any) -> Value:
        try:
            return self.workers.call(env, function, *arguments)
        except InputError:
            raise
        except RunError as error:
            self.workers.close()
            raise ProbeFailed(f"env.id = {env.id!r}: {error}") from error


def encoder_class(config: PPOConfig) -> Any:
    """The user's class. None for no encoder, or the built-in one."""
    named = config.network.encoder
    if named is None or named.name == "cnn":
        return None
    try:
        return pkgutil.resolve_name(named.name)
    except Exception as error:
        raise InputError(
            f"network.encoder = {named.name!r} is neither cnn nor a module:Class that can be"
            f" imported ({type(error).__name__}: {error})"
        ) from None


def _rewards_differ(*both: Environment) -> bool:
    """The steps are compared for as long as episodes end together."""
    with naming_failures(both[0].config):
        first = play_randomly(both[0], REWARD_TRIAL_STEPS, REWARD_TRIAL_SECONDS, training=False)
        second = play_randomly(both[1], len(first.done), training=False)
    if not all(each.traits.deterministic for each in both):  # then only the sizes can be compared
        sizes = [np.sqrt(np.square(trace.rewards).mean()) for trace in (first, second)]
        return bool(max(sizes) > 1.5 * min(sizes))
    steps = np.append(first.done != second.done, True).argmax() + 1
    same = np.allclose(first.rewards[:steps], second.rewards[:steps], rtol=1e-3, atol=1e-9)
    return not (same and np.array_equal(first.scored[:steps], second.scored[:steps]))


def _try_encoder(kind: Any, named: Any, description: dict[str, Any]) -> EncoderCost:
    from ppo_anneal.ppo.torch.encoders import CNN, measure_encoder

    try:
        return EncoderCost(*measure_encoder(kind or CNN, named.kwargs, Interface(description)))
    except Exception as error:
        reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"network.encoder = {named.name!r} cannot be used: {reason}") from None
