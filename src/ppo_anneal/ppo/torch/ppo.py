"""One iteration of PPO (Schulman et al., 2017, "Proximal Policy Optimization Algorithms")."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from ppo_anneal.ppo.backend import Iteration
from ppo_anneal.ppo.batch import (
    KL_MARGIN,
    MAX_LOG_RATIO,
    Hyperparameters,
    Metrics,
    Minibatches,
    learning_rewards,
    make_batch,
    shuffle,
)
from ppo_anneal.ppo.rollout import Collector, collect_rollout
from ppo_anneal.ppo.torch.distributions import evaluate_actions
from ppo_anneal.ppo.torch.networks import ActorCritic
from ppo_anneal.ppo.torch.optimizer import Optimizer, TensorBatch, minibatches
from ppo_anneal.ppo.torch.telemetry import Telemetry, Terms

if TYPE_CHECKING:
    from ppo_anneal.ppo.torch.backend import TorchBackend


def iteration(
    backend: "TorchBackend",
    collector: Collector,
    hp: Hyperparameters,
    number: int,
    critic_only: bool,
) -> Iteration:
    """Collect a rollout, estimate its advantages, and learn from it. `hp` follows the schedules."""
    agent = backend.agent
    rollout = collect_rollout(collector, backend.actor(), number)

    rewards = learning_rewards(collector, rollout, hp.gamma)
    values = agent.denormalize_values(rollout.values)
    next_values = agent.denormalize_values(rollout.next_values)
    next_values[rollout.terminated] = 0  # a time limit bootstraps, and a termination does not
    advantages = gae(rewards, values, next_values, rollout.done, hp.gamma, hp.gae_lambda)
    returns = values + advantages
    agent.popart_update(returns)
    if critic_only:
        agent.fit_value_level(advantages)

    batch, order = make_batch(agent, rollout, advantages, returns), shuffle(collector, number)
    hp = hp.in_critic_units(agent)
    with backend.learning(batch, order, hp) as (tensors, optimizer):
        metrics = update(backend.network, optimizer, tensors, order, hp, critic_only)
        backend.update_encoder_statistics(tensors, order, critic_only)
    return Iteration(rollout, batch, metrics)


def gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    done: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al., 2016). Arrays are [steps, num_envs].

    A(t) = δ(t) + γλ A(t + 1) within an episode, where δ(t) = r(t) + γ V(t + 1) − V(t).
    """
    advantages = rewards + gamma * next_values - values
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += gamma * gae_lambda * ~done[t] * advantages[t + 1]
    return advantages


def update(
    network: ActorCritic,
    optimizer: Optimizer,
    batch: TensorBatch,
    order: Minibatches,
    hp: Hyperparameters,
    critic_only: bool,
) -> Metrics:
    """Take a gradient step on each minibatch of each epoch.

    Once the policy has moved too far from the one that acted, only a separate critic goes on.
    """
    telemetry = Telemetry(network, optimizer, hp)
    policy_learns = not critic_only
    for epoch in range(len(order.permutations)):
        for index, minibatch in enumerate(minibatches(batch, order, epoch)):
            terms = ppo_loss(network, minibatch, hp)
            loss = terms.actor_loss + terms.critic_loss if policy_learns else terms.critic_loss
            gradient = optimizer.gradient(loss, keep_graph=index == 0 and network.is_shared)
            telemetry.add(terms, minibatch, gradient, policy_learns, starts_epoch=index == 0)

            if policy_learns and terms.approx_kl > KL_MARGIN * hp.target_kl:
                policy_learns, telemetry.kl_stopped = False, True
                if network.is_shared:
                    return telemetry.metrics()

            if not policy_learns:
                optimizer.step(gradient, "value")
            elif network.is_shared:
                optimizer.step(gradient, "policy", "value", "shared")  # under one gradient clip
            else:
                optimizer.step(gradient, "policy")
                optimizer.step(gradient, "value")
    return telemetry.metrics()


def ppo_loss(network: ActorCritic, batch: TensorBatch, hp: Hyperparameters) -> Terms:
    """Compute the loss on one minibatch, whose fields are [steps, chunks, ...]."""
    outputs, values = network.replay(batch)
    log_probs, entropies = evaluate_actions(  # [steps, chunks, heads]
        network.heads, outputs + batch.action_noise, batch.action_masks, batch.actions
    )
    advantages = batch.advantages
    if advantages.numel() > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    # The clipped surrogate: −min(r A, clip(r, 1 − ε, 1 + ε) A), where r = π(a|s) / π_old(a|s).
    head_log_ratios = (log_probs - batch.old_log_probs) * batch.head_mask
    log_ratio = head_log_ratios.sum(-1, keepdim=True).clamp(max=MAX_LOG_RATIO)
    if network.clips_per_head:
        ratio, counted = head_log_ratios.clamp(max=MAX_LOG_RATIO).exp(), batch.head_mask
    else:
        ratio, counted = log_ratio.exp(), torch.ones_like(log_ratio)
    plain = ratio * advantages[..., None]
    clipped = ratio.clamp(1 - hp.clip_range, 1 + hp.clip_range) * advantages[..., None]
    policy_loss = -(torch.where(plain <= clipped, plain, clipped) * counted).sum(-1).mean()
    entropy_bonus = (entropies * batch.entropy_weights).sum(-1).mean()

    # The clipped value loss: max((V − R)², (clip(V, V_old − c, V_old + c) − R)²).
    held = values.clamp(batch.old_values - hp.value_clip, batch.old_values + hp.value_clip)
    error, held_error = (values - batch.returns).square(), (held - batch.returns).square()
    value_loss = torch.where(error >= held_error, error, held_error).mean()

    # (r − 1) − log r is an unbiased estimate of the KL divergence that is never negative.
    log_ratio = log_ratio.detach()
    approx_kl = (log_ratio.expm1() - log_ratio).mean().item()

    return Terms(
        actor_loss=policy_loss - hp.entropy_coef * entropy_bonus,
        critic_loss=hp.value_coef * value_loss,
        policy_loss=policy_loss,
        approx_kl=approx_kl,
        outputs=outputs,
        values=values,
        entropies=entropies,
        log_ratio=log_ratio,
        ratio=ratio,
        counted=counted,
    )
