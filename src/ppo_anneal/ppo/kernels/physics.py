"""Gymnasium's classic control tasks, with its constants.

Each function moves one copy's `state` on in place, and returns (reward, terminated).
`attributes` holds the values of the task's `ClassicTask.attributes`, in their order.
"""

from math import cos, pi, sin

import numpy as np
from numpy import ndarray as Array

from ppo_anneal.ppo.kernels.decorators import inlined, kernel

TASKS = ("cartpole", "hidden_velocity", "pendulum", "mountain_car", "acrobot")
CARTPOLE, HIDDEN_VELOCITY, PENDULUM, MOUNTAIN_CAR, ACROBOT = range(len(TASKS))

Four = tuple[float, float, float, float]


@inlined
def _wrapped(angle: float) -> float:
    return (angle + pi) % (2 * pi) - pi


@inlined
def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def cartpole(state: Array, action: float, attributes: Array) -> tuple[float, bool]:
    gravity, length, force_mag = attributes[0], attributes[1], attributes[2]
    # As in Gymnasium, these stay as they are when `length` changes.
    pole_mass, total_mass, pole_mass_length, dt = 0.1, 1.1, 0.05, 0.02
    speed, spin, sine, cosine = state[1], state[3], sin(state[2]), cos(state[2])
    force = force_mag if action else -force_mag
    push = (force + pole_mass_length * (spin * spin) * sine) / total_mass
    inertia = length * (4 / 3 - pole_mass * (cosine * cosine) / total_mass)
    angular_acceleration = (gravity * sine - cosine * push) / inertia
    acceleration = push - pole_mass_length * angular_acceleration * cosine / total_mass
    state[0], state[1] = state[0] + dt * speed, speed + dt * acceleration
    state[2], state[3] = state[2] + dt * spin, spin + dt * angular_acceleration
    return 1.0, abs(state[0]) > attributes[3] or abs(state[2]) > attributes[4]


@kernel
def pendulum(state: Array, action: float, attributes: Array) -> tuple[float, bool]:
    gravity, mass, length, dt = attributes[0], attributes[1], attributes[2], 0.05
    angle, spin, torque = state[0], state[1], _within(action, 2.0)
    cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    acceleration = 1.5 * gravity / length * sin(angle) + 3 / (mass * length**2) * torque
    state[1] = _within(spin + acceleration * dt, 8.0)
    state[0] = angle + state[1] * dt
    return -cost, False


@kernel
def mountain_car(state: Array, action: float, attributes: Array) -> tuple[float, bool]:
    force, gravity, goal, wall = attributes[0], attributes[1], attributes[2], -1.2
    speed = _within(state[1] + ((action - 1) * force - gravity * cos(3 * state[0])), 0.07)
    state[0] = min(max(state[0] + speed, wall), 0.6)
    state[1] = 0.0 if state[0] == wall and speed < 0 else speed
    return -1.0, state[0] >= goal and state[1] >= 0


@kernel
def _acrobot_rates(state: Array, rates: Four, dt: float, torque: float) -> Four:
    """The derivative at `state + dt × rates`, for two links of unit mass, length and inertia."""
    shoulder, elbow = state[0] + dt * rates[0], state[1] + dt * rates[1]
    shoulder_spin, elbow_spin = state[2] + dt * rates[2], state[3] + dt * rates[3]
    gravity, sine, cosine = 9.8, sin(elbow), cos(elbow)
    inertia, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    lower_load = 0.5 * gravity * sin(shoulder + elbow)
    swing = sine * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    upper_load = 1.5 * gravity * sin(shoulder) + lower_load - swing
    drive = torque + coupling / inertia * upper_load - 0.5 * shoulder_spin**2 * sine - lower_load
    elbow_acceleration = drive / (1.25 - coupling**2 / inertia)
    shoulder_acceleration = -(coupling * elbow_acceleration + upper_load) / inertia
    return shoulder_spin, elbow_spin, shoulder_acceleration, elbow_acceleration


@kernel
def acrobot(state: Array, action: float) -> tuple[float, bool]:
    """One step of fourth-order Runge-Kutta."""
    dt, torque = 0.2, action - 1
    k1 = _acrobot_rates(state, (0.0, 0.0, 0.0, 0.0), 0.0, torque)
    k2 = _acrobot_rates(state, k1, dt / 2, torque)
    k3 = _acrobot_rates(state, k2, dt / 2, torque)
    k4 = _acrobot_rates(state, k3, dt, torque)
    for i in range(4):
        state[i] += dt / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
    state[0], state[1] = _wrapped(state[0]), _wrapped(state[1])
    state[2], state[3] = _within(state[2], 4 * pi), _within(state[3], 9 * pi)
    raised = -cos(state[0]) - cos(state[0] + state[1]) > 1
    return raised - 1.0, raised


@inlined
def advance(task: int, state: Array, action: float, attributes: Array) -> tuple[float, bool]:
    if task == PENDULUM:
        return pendulum(state, action, attributes)
    if task == MOUNTAIN_CAR:
        return mountain_car(state, action, attributes)
    return acrobot(state, action) if task == ACROBOT else cartpole(state, action, attributes)


@kernel
def observe(task: int, state: Array, out: Array) -> None:
    if task == PENDULUM:
        out[0], out[1], out[2] = cos(state[0]), sin(state[0]), state[1]
    elif task == ACROBOT:
        out[0], out[1], out[2], out[3] = cos(state[0]), sin(state[0]), cos(state[1]), sin(state[1])
        out[4], out[5] = state[2], state[3]
    else:
        for j in range(len(out)):
            out[j] = np.float32(state[2 * j if task == HIDDEN_VELOCITY else j])
