"""Gymnasium's classic control tasks, with its constants, its attribute names and its starts."""

from math import cos, pi, sin

import numpy as np
from gymnasium import spaces
from numpy import ndarray as Array
from numpy.random import Generator

from ppo_anneal.envs.compiled_env import CompiledEnv

Four = tuple[float, float, float, float]


def wrapped(angle: float) -> float:
    return (angle + pi) % (2 * pi) - pi


def within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def unbounded(features: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (features,))


class CartPole(CompiledEnv):
    observation_space, action_space = unbounded(4), spaces.Discrete(2)

    def __init__(self) -> None:
        self.gravity, self.length, self.force_mag = 9.8, 0.5, 10.0
        self.x_threshold, self.theta_threshold_radians = 2.4, 12 * 2 * pi / 360
        self.state = np.zeros(4)

    def begin(self, rng: Generator) -> None:
        for i in range(4):
            self.state[i] = rng.uniform(-0.05, 0.05)

    def advance(self, action: Array, rng: Generator) -> tuple[float, bool]:
        # As in Gymnasium, these stay as they are when `length` changes.
        pole_mass, total_mass, pole_mass_length, dt = 0.1, 1.1, 0.05, 0.02
        state = self.state
        speed, spin, sine, cosine = state[1], state[3], sin(state[2]), cos(state[2])
        force = self.force_mag if action[0] else -self.force_mag
        push = (force + pole_mass_length * (spin * spin) * sine) / total_mass
        inertia = self.length * (4 / 3 - pole_mass * (cosine * cosine) / total_mass)
        angular_acceleration = (self.gravity * sine - cosine * push) / inertia
        acceleration = push - pole_mass_length * angular_acceleration * cosine / total_mass
        state[0], state[1] = state[0] + dt * speed, speed + dt * acceleration
        state[2], state[3] = state[2] + dt * spin, spin + dt * angular_acceleration
        return 1.0, abs(state[0]) > self.x_threshold or abs(state[2]) > self.theta_threshold_radians

    def observe(self, out: Array) -> None:
        for i in range(4):
            out[i] = self.state[i]


class HiddenVelocityCartPole(CartPole):
    observation_space = unbounded(2)

    def observe(self, out: Array) -> None:
        out[0], out[1] = self.state[0], self.state[2]


class Pendulum(CompiledEnv):
    observation_space, action_space = unbounded(3), spaces.Box(-2.0, 2.0, (1,))

    def __init__(self) -> None:
        self.g, self.m, self.l = 10.0, 1.0, 1.0
        self.state = np.zeros(2)

    def begin(self, rng: Generator) -> None:
        self.state[0], self.state[1] = rng.uniform(-pi, pi), rng.uniform(-1.0, 1.0)

    def advance(self, action: Array, rng: Generator) -> tuple[float, bool]:
        angle, spin, torque, dt = self.state[0], self.state[1], within(action[0], 2.0), 0.05
        cost = wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        acceleration = 1.5 * self.g / self.l * sin(angle) + 3 / (self.m * self.l**2) * torque
        self.state[1] = within(spin + acceleration * dt, 8.0)
        self.state[0] = angle + self.state[1] * dt
        return -cost, False

    def observe(self, out: Array) -> None:
        out[0], out[1], out[2] = cos(self.state[0]), sin(self.state[0]), self.state[1]


class MountainCar(CompiledEnv):
    observation_space, action_space = unbounded(2), spaces.Discrete(3)

    def __init__(self) -> None:
        self.force, self.gravity, self.goal_position = 0.001, 0.0025, 0.5
        self.state = np.zeros(2)

    def begin(self, rng: Generator) -> None:
        self.state[0], self.state[1] = rng.uniform(-0.6, -0.4), 0.0

    def advance(self, action: Array, rng: Generator) -> tuple[float, bool]:
        state, wall = self.state, -1.2
        acceleration = (action[0] - 1) * self.force - self.gravity * cos(3 * state[0])
        speed = within(state[1] + acceleration, 0.07)
        state[0] = min(max(state[0] + speed, wall), 0.6)
        state[1] = 0.0 if state[0] == wall and speed < 0 else speed
        return -1.0, state[0] >= self.goal_position and state[1] >= 0

    def observe(self, out: Array) -> None:
        out[0], out[1] = self.state[0], self.state[1]


class Acrobot(CompiledEnv):
    observation_space, action_space = unbounded(6), spaces.Discrete(3)

    def __init__(self) -> None:
        self.state = np.zeros(4)

    def begin(self, rng: Generator) -> None:
        for i in range(4):
            self.state[i] = np.float32(rng.uniform(-0.1, 0.1))

    def advance(self, action: Array, rng: Generator) -> tuple[float, bool]:
        """One step of fourth-order Runge-Kutta."""
        state, dt, torque = self.state, 0.2, action[0] - 1.0
        k1 = self.rates((0.0, 0.0, 0.0, 0.0), 0.0, torque)
        k2 = self.rates(k1, dt / 2, torque)
        k3 = self.rates(k2, dt / 2, torque)
        k4 = self.rates(k3, dt, torque)
        for i in range(4):
            state[i] += dt / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
        state[0], state[1] = wrapped(state[0]), wrapped(state[1])
        state[2], state[3] = within(state[2], 4 * pi), within(state[3], 9 * pi)
        raised = -cos(state[0]) - cos(state[0] + state[1]) > 1
        return raised - 1.0, raised

    def rates(self, earlier: Four, dt: float, torque: float) -> Four:
        """The derivative at `state + dt × earlier`, for links of unit mass, length and inertia."""
        state = self.state
        shoulder, elbow = state[0] + dt * earlier[0], state[1] + dt * earlier[1]
        shoulder_spin, elbow_spin = state[2] + dt * earlier[2], state[3] + dt * earlier[3]
        gravity, sine, cosine = 9.8, sin(elbow), cos(elbow)
        inertia, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
        lower_load = 0.5 * gravity * sin(shoulder + elbow)
        swing = sine * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        upper_load = 1.5 * gravity * sin(shoulder) + lower_load - swing
        drive = torque + coupling / inertia * upper_load - 0.5 * shoulder_spin**2 * sine
        elbow_acceleration = (drive - lower_load) / (1.25 - coupling**2 / inertia)
        shoulder_acceleration = -(coupling * elbow_acceleration + upper_load) / inertia
        return shoulder_spin, elbow_spin, shoulder_acceleration, elbow_acceleration

    def observe(self, out: Array) -> None:
        state = self.state
        out[0], out[1], out[2], out[3] = cos(state[0]), sin(state[0]), cos(state[1]), sin(state[1])
        out[4], out[5] = state[2], state[3]
