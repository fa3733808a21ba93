"""What one run costs in memory and time."""

from itertools import pairwise
from typing import NamedTuple

from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface

# These are the speeds of a recent x86 core, for a rough estimate.
FLOPS = {"compiled": 55e9, "torch": 30e9}
CALL_SECONDS = {"compiled": 6e-6, "torch": 2.5e-3}  # to start one gradient step


class EncoderCost(NamedTuple):
    features_dim: int
    parameters: int
    activations: int  # floats per sample
    seconds: float  # of one sample's forward pass


def _sizes(config: PPOConfig, interface: Interface, encoder: EncoderCost | None) -> tuple[int, int]:
    """Count the weights above any encoder, and the activations of one sample."""
    lstm, inputs = config.network.lstm or 0, encoder.features_dim if encoder else interface.features
    weights = activations = 0
    for hidden in config.network.trunks.values():
        widths = [lstm or inputs, *(width + 16 if width < 16 else width for width in hidden)]
        weights += 4 * lstm * (inputs + lstm) + sum(a * b for a, b in pairwise(widths))
        weights += widths[-1] * interface.heads.outputs
        activations += inputs + sum(widths)
        if lstm:
            activations += inputs + 14 * lstm
    return weights, activations


def run_bytes(
    config: PPOConfig, interface: Interface, encoder: EncoderCost | None, recorded_steps: int = 0
) -> float:
    """Estimate a run's memory generously, without what the environments allocate."""
    weights, activations = _sizes(config, interface, encoder)
    features, outputs = interface.features, interface.heads.outputs
    trunks = len(config.network.trunks)
    stored: float = features
    if encoder:
        weights += trunks * encoder.parameters
        activations += trunks * encoder.activations
        pixels = sum(
            p.columns.stop - p.columns.start for p in interface.observations.parts if p.is_picture
        )
        stored -= 0.75 * pixels
    minibatch = min(config.ppo.minibatch_size, config.steps_per_update)
    minibatch = max(minibatch, config.env.num_envs, 4 * config.chunk_steps, 64)
    if recorded_steps:  # the held-out losses take up to 4,096 rows at once
        minibatch = max(minibatch, config.pretrain.batch_size, min(recorded_steps // 5, 4096))
        weights *= 3 if config.pretrain.method == "iql" else 1
    state = 2 * (config.network.lstm or 0) * trunks
    sample = stored + state + 10 * outputs + 70
    floats = (
        50 * weights  # moments, gradients, a backup, and checkpoints on their way to the store
        + config.steps_per_update
        * (sample * (4 if config.env.vector else 1.1) + 4 * config.ppo.epochs)
        + minibatch * 3 * (activations + 8 * outputs)
        + config.env.num_envs * 40 * features
        + recorded_steps * (10 * features + 6 * outputs + 60)
    )
    return 4 * floats


def run_seconds(
    config: PPOConfig,
    interface: Interface,
    encoder: EncoderCost | None,
    backend: str,
    step_seconds: float,
) -> float:
    """Estimate a run's time from PPO's work. Pretraining and evaluation add a tenth."""
    forward = 2 * _sizes(config, interface, encoder)[0] / FLOPS[backend]
    forward += len(config.network.trunks) * encoder.seconds if encoder else 0
    calls = config.ppo.epochs / config.ppo.minibatch_size + 0.2 / config.env.num_envs
    per_step = step_seconds + forward * (1 + 3 * config.ppo.epochs) + calls * CALL_SECONDS[backend]
    return 1.1 * config.updates * config.steps_per_update * per_step
