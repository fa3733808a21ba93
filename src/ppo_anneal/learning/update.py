"""One PPO update: some epochs of minibatch steps, for every learner at once.

Nothing here reads a value back from the device.
"""

import torch
from torch import Tensor

from ppo_anneal.learning.agents import Agents
from ppo_anneal.learning.coefficients import Coefficients
from ppo_anneal.learning.losses import approx_kl, log_ratios, ppo_gradients
from ppo_anneal.learning.measurements import Measurements
from ppo_anneal.learning.optimizer import Adam, clipped_step
from ppo_anneal.learning.population import Population
from ppo_anneal.learning.samples import Experience, minibatches

KL_MARGIN = 1.5


class Updater:
    def __init__(self, population: Population, agents: Agents, critic_only: bool = False) -> None:
        self.network, self.heads, self.critic_only = agents.network, agents.heads, critic_only
        run, tensor = population.shape, population.tensor
        self.per_head = run.ppo.ratio_clip == "per_head"
        self.minibatch_chunks = run.ppo.minibatch_size // run.chunk_steps
        self.gradients = (
            torch.compile(ppo_gradients, dynamic=False) if population.compile else ppo_gradients
        )
        self.max_norm = tensor(population.each(lambda own: own.ppo.max_grad_norm))
        self.max_kl = tensor(KL_MARGIN * population.each(lambda own: own.ppo.target_kl))
        self.may_stop = any(own.ppo.target_kl for own in population.runs)
        self.everyone = torch.ones_like(self.max_kl, dtype=torch.bool)
        self.optimizers = {}
        for name, group in self.network.groups.items():
            decay = population.each(lambda own, name=name: getattr(own.ppo.weight_decay, name))  # type: ignore[misc]
            self.optimizers[name] = Adam(group, tensor(decay))

    def update(
        self, experience: Experience, orders: Tensor, coefficients: Coefficients
    ) -> Measurements:
        """`orders` is [epochs, learners, chunks]: how each epoch shuffles the chunks."""
        measured = Measurements(self.network, self.heads, coefficients, self.per_head)
        policy_lr, value_lr = coefficients.policy_lr[:, 0], coefficients.value_lr[:, 0]
        rates = {
            adam: value_lr if name == "value" else policy_lr
            for name, adam in self.optimizers.items()
        }
        active = self.everyone  # False once a learner's KL stop has fired
        for order in orders:
            samples, states = experience.shuffled(order, self.minibatch_chunks)
            for index, (batch, state) in enumerate(
                minibatches(samples, states, self.minibatch_chunks)
            ):
                prediction = self.network.forward(batch.observations, state, batch.resets)
                now, d_outputs, d_values = self.gradients(
                    self.heads,
                    prediction.outputs,
                    prediction.values,
                    batch,
                    coefficients,
                    self.per_head,
                )
                was_active = active
                if self.may_stop:
                    kl = approx_kl(log_ratios(now.log_probs, batch)).mean(2)
                    active = active & ~(kl > self.max_kl)
                if index == 0 and not self.critic_only:
                    measured.split_gradient(prediction, d_outputs, d_values, was_active)
                self.network.backward(prediction, None if self.critic_only else d_outputs, d_values)
                measured.add_minibatch(now, was_active, active, self._step(rates, active))
            measured.close_epoch(samples, prediction)
        return measured

    def _step(self, rates: dict[Adam, Tensor], active: Tensor) -> dict[str, Tensor]:
        """Returns the gradient norm of each network that has a clip of its own."""
        if self.network.shared and not self.critic_only:
            clipped_step(rates, self.max_norm, active)
            return {}
        movers = (
            {"value": self.everyone}
            if self.critic_only
            else {"value": self.everyone, "policy": active}
        )
        return {
            name: clipped_step(
                {self.optimizers[name]: rates[self.optimizers[name]]}, self.max_norm, moving
            )
            for name, moving in movers.items()
        }
