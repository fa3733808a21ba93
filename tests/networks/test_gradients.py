"""Every fast path against autograd's gradient of the one definition of the loss."""

import numpy as np
import pytest
import torch
from learners import SLOTS, advance, run_of, start, toy

from ppo_anneal.learning.coefficients import Coefficients
from ppo_anneal.learning.losses import Current, ppo_gradients, ppo_loss
from ppo_anneal.learning.optimizer import Adam
from ppo_anneal.learning.samples import prepare
from ppo_anneal.networks import kernels
from ppo_anneal.networks.parameters import Group, Parameter


def reference_core(run, weights, name, inputs, state, resets):
    """torch's own layers. Samples are rows here."""
    if size := run.network.lstm:
        own, features = weights[f"{name}.lstm"], inputs.shape[1]
        own = own[:, torch.arange(4 * size).view(4, size)[[0, 1, 3, 2]].ravel()]  # torch's order
        chunks, resets = (
            inputs.view(state.shape[1], -1, features),
            resets.view(state.shape[1], -1, 1),
        )
        carried, outputs = state.T.chunk(2, 1), []
        for t in range(chunks.shape[1]):
            carried = [part * (1 - resets[:, t]) for part in carried]
            carried = torch.lstm_cell(
                chunks[:, t], carried, own[:features].T, own[features:-1].T, own[-1], 0 * own[-1]
            )
            outputs.append(carried[0])
        inputs = torch.stack(outputs, 1).flatten(0, 1)
    for i in range(len(run.network.hidden)):
        inputs = getattr(torch, run.network.activation)(
            linear(weights, f"{name}.hidden{i}", inputs)
        )
    return inputs


def linear(weights, name, inputs):
    return torch.nn.functional.linear(
        inputs, weights[f"{name}.weight"], weights[f"{name}.bias"][:, 0]
    )


def reference_loss(run, heads, weights, batch, state, coefficients):
    inputs = batch.observations[0].T.contiguous()
    states = [state[0]] * 2 if run.network.shared or not run.network.lstm else state[0].chunk(2)
    actor, critic = (
        reference_core(
            run, weights, "shared" if run.network.shared else name, inputs, own, batch.resets
        )
        for name, own in zip(("policy", "value"), states, strict=True)
    )
    outputs = linear(weights, "policy.head", actor) + (
        0 if batch.noise is None else batch.noise[0].T
    )
    log_probs, entropies = [], []
    for head in heads.all:
        action, centre = batch.actions[0, head.columns].T, outputs[:, head.centre]
        if head.continuous:
            normal = torch.distributions.Normal(
                centre, weights["policy.head.bias"][head.spread, 0].exp()
            )
            distribution = torch.distributions.Independent(normal, 1)
        else:
            legal = torch.tensor(True) if batch.legal is None else batch.legal[0, head.outputs].T
            distribution = torch.distributions.Categorical(logits=centre.where(legal, -1e9))
            action = action[:, 0]
        log_probs.append(distribution.log_prob(action))
        entropies.append(distribution.entropy())
    values = linear(weights, "value.head", critic).T[None]
    now = Current(
        torch.stack(log_probs)[None],
        torch.stack(entropies)[None],
        values,
    )
    return ppo_loss(now, batch, coefficients, run.ppo.ratio_clip == "per_head").total.mean()


CASES = {
    "default": {},
    "wide": {"network.hidden": [64, 64]},
    "linear": {"network.hidden": []},
    "shared tanh": {"network.shared": True, "network.activation": "tanh", "network.hidden": [8, 8]},
    "gaussian": {"env.id": "Pendulum-v1", "ppo.action_noise": 0.3, "network.log_std_init": -0.5},
    "mixed heads": toy("Spaces", action="nested") | {"ppo.ratio_clip": "per_head"},
    "lstm": {"network.lstm": 8, "network.lstm_chunk": 5} | toy("Spaces"),
    "shared lstm": {
        "network.lstm": 8,
        "network.shared": True,
        "network.hidden": [],
        "network.lstm_chunk": 4,
    }
    | toy("Spaces"),
    "masks": SLOTS | {"ppo.normalize_entropy": True, "ppo.entropy_weights": {"slot": 3}},
    "masks per head": SLOTS | {"ppo.ratio_clip": "per_head", "network.lstm": 4},
}


@pytest.mark.parametrize("host", [True, False], ids=["cpu kernels", "device kernels"])
@pytest.mark.parametrize("case", CASES)
def test_explicit_gradients_are_autograds(case, host, monkeypatch):
    monkeypatch.setattr(kernels, "on_host", lambda tensor: host)
    run = run_of(
        CASES[case],
        {
            "ppo.rollout_steps": 32,
            "ppo.policy_lr": 0.02,
            "ppo.value_lr": 0.02,
            "ppo.total_steps": 999,
        },
    )
    course = start(run)
    course.rollout.collect(0)
    experience = prepare(course.rollout, 0.95)
    batch, state = experience.shuffled(torch.arange(len(experience.chunks))[None], 999)
    advance(course, 1)  # the weights move on, so that both clips engage
    network, heads = course.agents.network, course.agents.heads
    prediction = network.forward(batch.observations, state, batch.resets)
    clip = (prediction.values - batch.values).abs().quantile(0.501).item()
    coefficients = Coefficients(*torch.tensor([0.7, clip, 0, 0, 0.1, 0.02]).view(6, 1, 1, 1))

    now, d_outputs, d_values = ppo_gradients(
        heads,
        prediction.outputs,
        prediction.values,
        batch,
        coefficients,
        run.ppo.ratio_clip == "per_head",
    )
    network.backward(prediction, d_outputs, d_values)

    weights = {name: own[0].clone().requires_grad_() for name, own in network.weights().items()}
    reference_loss(run, heads, weights, batch, state, coefficients).backward()
    assert ((now.log_probs - batch.log_probs).abs() > 0.03).any()
    for group in network.groups.values():
        for parameter in group.parameters:
            assert parameter.grad.any()
            torch.testing.assert_close(
                parameter.grad[0], weights[parameter.name].grad, rtol=1e-3, atol=2e-5
            )


@pytest.mark.parametrize("host", [True, False], ids=["fused", "device"])
def test_adam_is_torchs_with_a_rate_and_a_switch_per_learner(host, monkeypatch):
    monkeypatch.setattr(kernels, "on_host", lambda tensor: host)
    generator = torch.Generator().manual_seed(0)
    group = Group([Parameter("w", (3, 7))], 2, torch.device("cpu"))
    group.data.normal_(generator=generator)
    rates, decays = torch.tensor([[0.1], [0.01]]), torch.tensor([[0.0], [0.5]])
    ours, copies = Adam(group, decays), [row.clone().requires_grad_() for row in group.data]
    theirs = [
        torch.optim.AdamW([copy], rate.item(), eps=1e-5, weight_decay=decay.item())
        for copy, rate, decay in zip(copies, rates, decays, strict=True)
    ]
    for step in range(6):
        group.grad.normal_(generator=generator)
        active = torch.tensor([[True], [step % 2 == 1]])
        for learner in np.flatnonzero(active):
            copies[learner].grad = group.grad[learner].clone()
            theirs[learner].step()
        ours.step(rates, active)
        torch.testing.assert_close(group.data, torch.stack(copies).detach())
    assert ours.steps.tolist() == [[6], [3]]


def test_weights_start_orthogonal():
    weights = start(run_of({"network.hidden": [16, 16]})).agents.network.weights()
    for name, gain in (
        ("policy.hidden1.weight", 2**0.5),
        ("policy.head.weight", 0.01),
        ("value.head.weight", 1),
    ):
        rows = weights[name][0] / gain
        torch.testing.assert_close(rows @ rows.T, torch.eye(len(rows)), atol=1e-5, rtol=0)
