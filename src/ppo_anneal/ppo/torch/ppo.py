"""One iteration of PPO (Schulman et al., 2017, "Proximal Policy Optimization Algorithms").

In `update`, tensors may have a leading axis of runs, so that a GPU can train many at once.
Nothing mixes runs, and nothing is read back from the device.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ppo_anneal.ppo.backend import Outcome, UpdateRequest
from ppo_anneal.ppo.batch import KL_MARGIN, MAX_LOG_RATIO, learning_rewards, make_batch, shuffle
from ppo_anneal.ppo.rollout import collect_rollout
from ppo_anneal.ppo.torch.distributions import evaluate_actions
from ppo_anneal.ppo.torch.networks import ActorCritic
from ppo_anneal.ppo.torch.stacked_learners import StackedLearners, Tensors
from ppo_anneal.ppo.torch.telemetry import Telemetry, Terms


def iteration(requests: Sequence[UpdateRequest], critic_only: bool) -> list[Outcome]:
    """Collect a rollout, estimate its advantages, and learn from it. `hp` follows the schedules."""
    rollouts, batches, orders = [], [], []
    for collector, backend, hp, number in requests:
        agent, rollout = collector.agent, collect_rollout(collector, backend.actor(), number)
        rewards = learning_rewards(collector, rollout, hp.gamma)
        values, next_values = map(agent.denormalize_values, (rollout.values, rollout.next_values))
        next_values[rollout.terminated] = 0  # a time limit bootstraps, and a termination does not
        advantages = gae(rewards, values, next_values, rollout.done, hp.gamma, hp.gae_lambda)
        returns = values + advantages
        agent.popart_update(returns)
        if critic_only:
            agent.fit_value_level(advantages)
        rollouts.append(rollout)
        batches.append(make_batch(agent, rollout, advantages, returns))
        orders.append(shuffle(collector, number))
    backends = [request.backend for request in requests]
    hyperparameters = [request.hp for request in requests]
    with StackedLearners(backends, batches, orders, hyperparameters) as runs:
        measured = update(runs, critic_only).read()
        runs.update_encoder_statistics(critic_only)
    return list(map(Outcome, rollouts, batches, measured))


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


def update(runs: StackedLearners, critic_only: bool) -> Telemetry:
    """Some epochs of minibatch steps. After a run's KL stop, only a separate critic goes on."""
    telemetry, hp = Telemetry(runs, critic_only), runs.hp
    active = runs.everyone & (not critic_only)
    for minibatch, starts_epoch in runs.minibatches():
        terms = runs.each(ppo_loss, minibatch)
        telemetry.add_losses(terms, minibatch, active, starts_epoch)
        loss = terms.critic_loss if critic_only else terms.actor_loss + terms.critic_loss
        gradient = runs.gradient(loss)
        telemetry.add_trunk_shares(gradient, active)
        was_active, active = active, active & ~(terms.approx_kl > KL_MARGIN * hp.target_kl)
        if runs.network.is_shared and not critic_only:
            runs.clipped_adam_step(gradient, ["policy", "value", "shared"], active)
        else:
            policy_norm = runs.clipped_adam_step(gradient, ["policy"], active)
            value_norm = runs.clipped_adam_step(gradient, ["value"], runs.everyone)
            telemetry.add_norms(policy_norm, value_norm, was_active)
        telemetry.add_step(active)
    return telemetry


def ppo_loss(network: ActorCritic, batch: Tensors, hp: Tensors) -> Terms:
    """One run's loss on one minibatch, whose fields are [steps, chunks, ...]."""
    outputs, values, _ = network(
        batch.observations, batch.pixels, batch.lstm_states, batch.episode_starts
    )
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

    return Terms(
        actor_loss=policy_loss - hp.entropy_coef * entropy_bonus,
        critic_loss=hp.value_coef * value_loss,
        policy_loss=policy_loss,
        approx_kl=_approx_kl(log_ratio.detach()).mean(),
        outputs=outputs,
        values=values,
        entropies=entropies,
        log_ratio=log_ratio,
        ratio=ratio,
        counted=counted,
    )


def _approx_kl(log_ratio: Tensor) -> Tensor:
    """(r − 1) − log r, an unbiased estimate of the KL divergence that is never negative."""
    return log_ratio.expm1() - log_ratio
