"""A policy as an ONNX graph, with normalisation, masks, action scaling and LSTM state inside."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ppo_anneal.envs.interface import MASK, Interface
from ppo_anneal.envs.spaces import leaves, ones_like
from ppo_anneal.errors import InputError, install_hint
from ppo_anneal.policy.policy import backend_of
from ppo_anneal.ppo.checkpoint import Checkpoint, carried
from ppo_anneal.ppo.normalizers import CLIP
from ppo_anneal.ppo.torch.backend import TorchBackend
from ppo_anneal.ppo.torch.distributions import sample_actions


class GraphPolicy(nn.Module):
    """This does what `Policy.act` does, on tensors. Where that uses doubles, so does this."""

    def __init__(self, backend: TorchBackend, deterministic: bool) -> None:
        super().__init__()
        agent, codec = backend.agent, backend.agent.interface.actions
        self.network, self.agent = backend.network, agent
        self.deterministic = deterministic
        # Each output's place in a flat mask. A continuous one takes an extra column, always legal.
        choices = agent.interface.mask_reader.logits
        places = np.full(agent.heads.outputs, len(choices))
        places[choices] = np.arange(len(choices))
        constants = {
            "features": np.flatnonzero(~agent.is_pixel),
            "pixels": np.flatnonzero(agent.is_pixel),
            "mean": agent.observation_rms.mean.copy(),
            "std": agent.observation_rms.std,
            "places": places,
            "scale": codec.scale,
            "offset": codec.offset + codec.starts,
            "low": codec.low,
            "high": codec.high,
            "whole": codec.is_whole,
            "is_logit": places < len(choices),
        }
        constants["mask_columns"], constants["forbids"] = _observed_mask(agent.interface)
        for name, array in constants.items():
            self.register_buffer(name, torch.from_numpy(array))

    def forward(
        self, observation: Tensor, action_mask: Tensor | None = None, state: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        held: Any = self  # the buffers
        agent, count = self.agent, observation.shape[0]
        features, pixels = observation[:, held.features], observation[:, held.pixels]
        if agent.config.env.normalize_observations:
            features = ((features.double() - held.mean) / held.std).clamp(-CLIP, CLIP).float()
        never = observation.new_zeros(1, count, dtype=torch.bool)
        given = observation[:, :0] if state is None else state
        outputs, _, next_state = self.network(features[None], pixels[None], given, never)

        legal = observation.new_ones(count, *agent.heads.mask_shape, dtype=torch.bool)
        if action_mask is not None:
            rows = action_mask.reshape(count, legal.shape[1], -1)
            legal = torch.cat([rows, legal[:, :, :1]], 2)[:, :, held.places]
        if agent.interface.observes_mask:
            forbidden = (observation[:, held.mask_columns] == 0).float() @ held.forbids
            legal = legal & (forbidden == 0).reshape(legal.shape)
        noise = torch.zeros_like(outputs[0])
        if not self.deterministic:
            uniform = torch.rand_like(noise).clamp(1e-7, 1 - 1e-7)
            gumbel = -(-uniform.log()).log()
            noise = gumbel.where(held.is_logit, torch.randn_like(noise))
        flat, _, _ = sample_actions(agent.heads, outputs[0], legal, noise)

        action = flat.double() * held.scale + held.offset
        action = action.round().where(held.whole, action).maximum(held.low).minimum(held.high)
        space = agent.interface.actions.space
        if isinstance(space, spaces.Dict | spaces.Tuple):
            action = action.float()
        else:
            action = action.reshape(count, *(space.shape or ()))
            action = action.float() if np.dtype(space.dtype).kind == "f" else action.long()
        return (action,) if state is None else (action, next_state)


def _observed_mask(interface: Interface) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of a mask in the observation, and what a 0 in each of them forbids."""
    legal = np.ones(interface.heads.mask_shape, bool)
    if interface.observes_mask:
        space = interface.observations.space[MASK]  # type: ignore[index]
        interface.read_mask({MASK: ones_like(space)}, None, legal)
        plain = all(isinstance(part, spaces.Box | spaces.MultiBinary) for _, part in leaves(space))
        if not plain or not legal.all():
            raise InputError(
                "only an observed action_mask of 0s and 1s, one per choice, can be exported"
            )
    features, operations, outputs = interface.forbidden_by_zeros().T
    columns, rows = np.unique(features, return_inverse=True)
    forbids = np.zeros((len(columns), *legal.shape), np.float32)
    forbids[rows, operations, outputs] = 1
    return columns, forbids.reshape(len(columns), legal.size)


def to_onnx(
    checkpoint: Checkpoint,
    encoder: Any,
    masks: bool | None,
    deterministic: bool,
    origin: Mapping[str, Any] = {},
) -> tuple[bytes, list[str]]:
    """Return the ONNX file and its inputs' names. Each item of `origin` joins its metadata.

    If `masks` is None, the graph takes a mask if the environment gave any in training.
    """
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise InputError(f"export needs ONNX: {install_hint('onnx')}")
    policy = GraphPolicy(backend_of(checkpoint, encoder), deterministic).eval()
    interface, state_size = policy.agent.interface, policy.agent.architecture.state_size
    operations, choices = interface.heads.mask_shape[0], len(interface.mask_reader.logits)
    if masks is None:
        masks = carried(checkpoint, "masked", bool(interface.heads.table))
    inputs = {"observation": torch.zeros(3, interface.features)}
    if masks and choices:
        shape = (3, operations, choices) if interface.heads.table else (3, choices)
        inputs["action_mask"] = torch.ones(shape, dtype=torch.bool)
    if state_size:
        inputs["state"] = torch.zeros(3, state_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        output_names = ["action", "next_state"] if state_size else ["action"]
        program: Any = torch.onnx.export(
            policy,
            kwargs=inputs,
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes={name: {0: torch.export.Dim("batch")} for name in inputs},
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    if model.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        raise InputError(
            "the encoder fixes the size of a batch when it is exported: use x.shape[0] for len(x)"
        )
    for node in model.graph.node:  # they quote the paths of our source
        del node.metadata_props[:]
    metadata = {**origin, "interface": interface.description, "deterministic": deterministic}
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return model.SerializeToString(), list(inputs)
