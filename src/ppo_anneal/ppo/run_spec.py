"""All that decides one phase of one run, and the backend and environments made from it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.config.run_config import Phase
from ppo_anneal.envs.contract import explain
from ppo_anneal.envs.datasets import Recording
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import Environment
from ppo_anneal.envs.random_streams import stream
from ppo_anneal.envs.sync_vec_env import make_vec_env
from ppo_anneal.envs.tasks import compiled_twin
from ppo_anneal.envs.vec_env import EnvFault, VecEnv
from ppo_anneal.errors import RunError
from ppo_anneal.ppo.agent import Agent
from ppo_anneal.ppo.backend import Backend
from ppo_anneal.ppo.checkpoint import Checkpoint


def backend_for(config: PPOConfig, wanted: str, device: str) -> str:
    """Pick the backend. The choice depends on no other run."""
    if wanted != "auto":
        return wanted
    return "compiled" if device == "cpu" and config.network.encoder is None else "torch"


@dataclass(frozen=True)
class RunSpec:
    phase: Phase
    config: PPOConfig  # with defaults for all that the phase may not read
    seed: int
    environment: Environment
    backend: str = "compiled"
    device: str = "cpu"
    encoder: Any = None  # the user's class, if `network.encoder` names one
    dataset: Sequence[Recording] = ()
    reference: Any = None  # the user's rule or its name, if `evaluate.reference` gives one

    def initialise(self) -> Backend:
        """Make a backend whose agent has this seed's first weights."""
        backend = self._make_backend(self.environment.interface().scaled_for(self.config))
        backend.agent.architecture.initialise(backend.agent.named_weights, self.seed)
        return backend

    def load(self, checkpoint: Checkpoint, optimizers: bool = False) -> Backend:
        """Make a backend whose agent is the checkpoint's, and scales actions as that did."""
        description, stored = self.environment.traits.description, checkpoint["interface"]
        Interface(description).require_same(Interface(stored), checkpoint["source"])
        interface = Interface(description | {"scaled_actions": stored["scaled_actions"]})
        backend = self._make_backend(interface)
        backend.agent.load(checkpoint, optimizers)
        return backend

    def _make_backend(self, interface: Interface) -> Backend:
        if self.config.network.encoder is None:
            return self.backend_of(Agent(self.config, interface))
        from ppo_anneal.ppo.torch.backend import TorchBackend

        return TorchBackend.build(self.config, interface, self.device, self.encoder, self.seed)

    def backend_of(self, agent: Agent) -> Backend:
        """Import only the backend in use, since each takes a second or more."""
        if self.backend == "torch":
            from ppo_anneal.ppo.torch.backend import TorchBackend

            return TorchBackend(agent, self.device)
        from ppo_anneal.ppo.kernels.backend import CompiledBackend

        return CompiledBackend(agent)

    @property
    def steps_in_kernel(self) -> bool:
        config, source = self.environment.config, self.environment.source
        can = self.environment.traits.is_compiled or compiled_twin(config, source) is not None
        return self.backend == "compiled" and can

    def make_envs(self, interface: Interface, num_envs: int, purpose: str) -> VecEnv:
        config = self.environment.config
        seed = int(stream(self.seed, f"{purpose} constructors").integers(2**31))
        try:
            if self.steps_in_kernel:
                from ppo_anneal.ppo.compiled_envs.vec_env import open_copies

                return open_copies(self.environment, interface, num_envs, seed)
            return make_vec_env(
                self.environment, interface, num_envs, seed, purpose in ("pretrain", "train")
            )
        except (Exception, SystemExit) as error:
            advice = ""
            if config.max_instances is None:
                advice = " If only so many may exist at once, set env.max_instances."
            raise RunError(
                f"the environment {config.id} could not be made for {purpose} (seed {self.seed}):"
                f" {explain(error)}.{advice}"
            ) from error

    @contextmanager
    def env_error_context(self, purpose: str, first_step: int = 0) -> Iterator[None]:
        """Say where an environment's fault happened. `first_step` counts the steps before."""
        try:
            yield
        except EnvFault as fault:
            copy = "" if fault.env is None else f", copy {fault.env}"
            raise RunError(
                f"the environment {self.config.env.id} failed at step {first_step + fault.step} of"
                f" {purpose} (seed {self.seed}{copy}): {fault}"
            ) from fault
