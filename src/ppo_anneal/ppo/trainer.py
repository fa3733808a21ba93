"""Our PPO, as the study engine sees it."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ppo_anneal.config.compute import Compute
from ppo_anneal.config.dotted import has_key, merge
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.project import Arm, Project, Study
from ppo_anneal.config.run_config import Phase
from ppo_anneal.envs.datasets import Recording, load_dataset, recorded_steps
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import FACTORY, Environment, Source
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo import auto, preflight
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.ppo.costs import run_bytes, run_seconds
from ppo_anneal.ppo.diagnostics import PPODiagnostics
from ppo_anneal.ppo.kernels.cache import is_compiled
from ppo_anneal.ppo.phases.task import PPOTask, our_versions
from ppo_anneal.ppo.probed_inputs import ProbedInputs, encoder_class, reference_rule
from ppo_anneal.ppo.run_spec import RunSpec, backend_for
from ppo_anneal.runner.digests import path_digest
from ppo_anneal.runner.inputs import Inputs, Prober
from ppo_anneal.runner.protocol import Cost, Trainer
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.runner.workers.pool import Workers

COMPILE_SECONDS = 40
COMPILED_SPEEDUP = 100  # roughly, of a CompiledEnv's step on the same step in Python


class PPOTrainer(Trainer):
    diagnostics = PPODiagnostics()

    def __init__(
        self,
        compute: Compute,
        prober: Prober,
        cluster: Callable[[], Workers],
        factories: Mapping[str, Source],
        say: Callable[[str], None],
    ) -> None:
        self.compute, self._cluster, self._say = compute, cluster, say
        self._probed = ProbedInputs(prober, factories)
        self._unresolved: list[InputError] = []

    def with_factory_num_envs(self, settings: Mapping[str, Any], config: Any) -> Mapping[str, Any]:
        """Set `env.num_envs` to the size of the vector environment that a factory makes."""
        if config.env.id != FACTORY or has_key(settings, "env.num_envs"):
            return settings
        size = self.environment(config).traits.vector_size
        return merge(settings, {"env": {"num_envs": size}}) if size else settings

    def resolve(self, config: PPOConfig, task: PPOConfig) -> PPOConfig:
        try:
            choices = self.choices(config, task)
        except InputError as error:
            self._unresolved.append(error)  # `problems` names it, beside all the others
            return config.at_unit_scale()
        return config.with_settings({key: choice.value for key, choice in choices.items()})

    def choices(self, config: PPOConfig, task: PPOConfig) -> dict[str, auto.Choice]:
        """Return what each `auto` becomes, and why."""
        env = task.env if task.env.id == config.env.id else config.env
        start = preflight.some_starting_checkpoint(config)
        inherited = None
        if start:
            inherited = self._probed.once(lambda: auto.inherited(read_checkpoint(start)), start)
        return auto.choose(config, lambda: self._probed.scales(env), inherited)

    def project_problems(self, project: Project) -> Iterable[str]:
        return preflight.project_problems(project, self)

    def problems(self, arm: Arm, study: Study | None) -> Iterable[str]:
        yield from preflight.arm_problems(arm, study, self)
        config = preflight.ppo_config(arm)
        if self._steps_compiled(config):
            self._probed.check_compiled(config.env)
        if self._unresolved:
            raise self._unresolved[0]

    def remarks(self, arm: Arm, study: Study | None) -> Iterable[str]:
        return preflight.remarks(arm, study, self)

    def load_data(self, config: PPOConfig) -> None:
        self.dataset(config)

    def inputs(self, config: PPOConfig) -> Inputs:
        inputs = self._probed.environment(config.env)[1]
        if config.network.encoder:
            inputs = inputs.together_with(self._probed.encoder(config)[1])
        if config.evaluate.reference:
            inputs = inputs.together_with(self._probed.reference(config))
        hardware = {"compute.backend": self.backend(config), "compute.device": self.device(config)}
        return inputs.with_digests(our_versions() | hardware)

    def data_digest(self, config: PPOConfig) -> str | None:
        path = config.pretrain.dataset_in_use or config.pretrain.checkpoint_in_use
        return path and self._probed.once(lambda: path_digest(Path(path)), "data", path)

    def first_blobs(self, config: PPOConfig, seed: int) -> Blobs:
        path = preflight.starting_checkpoint(config, seed)
        return {"checkpoint": path.read_bytes()} if path else {}

    def task(self, config: PPOConfig, phase: Phase, seed: int) -> PPOTask:
        if self.backend(config) == "compiled" and not is_compiled():
            self._say(
                f"compiling the kernels, once per machine and version (about {COMPILE_SECONDS} s)"
            )
        spec = RunSpec(
            phase,
            PPOConfig.model_validate(config.read_by(phase)),
            seed,
            self.environment(config),
            self.backend(config),
            self.device(config),
            encoder_class(config),
            self.dataset(config) if phase == "pretrain" else (),
            reference_rule(config) if phase == "evaluate" else None,
        )
        return PPOTask(spec, our_versions())

    def cost(self, config: PPOConfig) -> Cost:
        interface, backend = self.interface(config), self.backend(config)
        encoder = self._probed.encoder(config)[0] if config.network.encoder else None
        folder, limit = config.pretrain.dataset_in_use, config.env.max_instances
        step_seconds = self.environment(config).traits.step_seconds
        if self._steps_compiled(config):
            step_seconds /= COMPILED_SPEEDUP
        seconds = run_seconds(config, interface, encoder, backend, step_seconds)
        share = 1 - run_seconds(config, interface, encoder, backend, 0) / seconds
        return Cost(
            seconds=seconds,
            memory_bytes=run_bytes(
                config, interface, encoder, recorded_steps(Path(folder)) if folder else 0
            ),
            most_at_once=limit and limit // config.instances,
            uses_gpu=self.device(config) != "cpu",
            setup_seconds=COMPILE_SECONDS if backend == "compiled" and not is_compiled() else 0,
            remark=self._remark_on_share(config, share),
        )

    def _remark_on_share(self, config: PPOConfig, share: float) -> str:
        """Say what `share` of a run its environment takes, and so what compiling it could gain."""
        if not share or self._steps_compiled(config):
            return ""
        remark = f"Stepping {config.env.id} in Python takes about {share:.0%} of a run's time."
        if self.backend(config) == "torch":  # on which a CompiledEnv steps in Python too
            return remark
        gain = f"{1 / (1 - share):.2g}" if share < 0.9 else f"{1 / (1 - share):,.0f}"
        return f"{remark} As a CompiledEnv, it would make a run at most about {gain} times as fast."

    def facts(self, config: PPOConfig) -> dict[str, Any]:
        traits, heads = self.environment(config).traits, self.interface(config).heads.all
        return {
            "continuous_actions": sum(head.size for head in heads if head.continuous),
            "copies": config.env.num_envs,
            "reward_threshold": traits.reward_threshold,
            "remarks": traits.remarks,
        }

    def rewards_differ(self, config: PPOConfig, baseline: PPOConfig) -> bool:
        return self._probed.rewards_differ(config.env, baseline.env)

    @cached_property
    def gpu_count(self) -> int:
        """Count the GPUs here, or on a cluster those of a worker."""
        if self.compute.scheduler:
            return self._cluster().call(Context("torch"), count_gpus)
        return count_gpus()

    def device(self, config: PPOConfig) -> str:
        """Resolve `compute.device`. Without an encoder, `auto` keeps to the compiled backend."""
        if self.compute.device != "auto":
            return self.compute.device
        return "cuda" if config.network.encoder and self.gpu_count else "cpu"

    def backend(self, config: PPOConfig) -> str:
        return backend_for(config, self.compute.backend, self.device(config))

    def environment(self, config: PPOConfig) -> Environment:
        return self._probed.environment(config.env)[0]

    def interface(self, config: PPOConfig) -> Interface:
        description = self.environment(config).traits.description
        return self._probed.once(
            lambda: Interface(description).scaled_for(config), "interface", config.env
        )

    def dataset(self, config: PPOConfig) -> list[Recording]:
        if not (folder := config.pretrain.dataset_in_use):
            return []
        interface = self.interface(config)
        return self._probed.once(
            lambda: load_dataset(Path(folder), interface), folder, interface.description
        )

    def _steps_compiled(self, config: PPOConfig) -> bool:
        return self.environment(config).traits.is_compiled and self.backend(config) == "compiled"


def count_gpus() -> int:
    import torch

    # Under a driver that is too old for it, torch still counts the GPUs.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
