"""The physics of Gymnasium's classic control tasks, with its attribute names and constants."""

from math import pi
from typing import Any

import numpy as np

from ppo_anneal.envs.tasks.batched import BatchedTask

Outcome = tuple[np.ndarray, Any, Any]


def _wrap(angle: np.ndarray) -> np.ndarray:
    return (angle + pi) % (2 * pi) - pi


class CartPole(BatchedTask):
    START = ((-0.05, 0.05),) * 4
    ATTRIBUTES = ("gravity", "length", "force_mag", "x_threshold", "theta_threshold_radians")
    gravity, length, force_mag = 9.8, 0.5, 10.0
    x_threshold, theta_threshold_radians = 2.4, pi / 15
    # As in Gymnasium, these stay as they are when `length` changes.
    masspole, total_mass, polemass_length, tau = 0.1, 1.1, 0.05, 0.02

    def advance(self, state: np.ndarray, action: np.ndarray) -> Outcome:
        _, speed, angle, spin = state
        sin, cos = np.sin(angle), np.cos(angle)
        force = np.where(action, self.force_mag, -self.force_mag)
        push = (force + self.polemass_length * spin * spin * sin) / self.total_mass
        inertia = self.length * (4 / 3 - self.masspole / self.total_mass * cos * cos)
        turn = (self.gravity * sin - cos * push) / inertia
        shove = push - self.polemass_length / self.total_mass * turn * cos
        state = state + self.tau * np.array([speed, shove, spin, turn])
        fallen = (abs(state[0]) > self.x_threshold) | (abs(state[2]) > self.theta_threshold_radians)
        return state, np.ones(len(action)), fallen


class HiddenVelocityCartPole(CartPole):
    def observe(self, state: np.ndarray) -> np.ndarray:
        return state[::2]


class Pendulum(BatchedTask):
    START = ((-pi, pi), (-1.0, 1.0))
    ATTRIBUTES = ("g", "m", "l")
    g, m, l = 10.0, 1.0, 1.0  # noqa: E741
    max_torque, max_speed, dt = 2.0, 8.0, 0.05

    def advance(self, state: np.ndarray, action: np.ndarray) -> Outcome:
        angle, spin = state
        torque = action.clip(-self.max_torque, self.max_torque).astype(np.float64)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        turn = 1.5 * self.g / self.l * np.sin(angle) + 3 / (self.m * self.l**2) * torque
        spin = (spin + turn * self.dt).clip(-self.max_speed, self.max_speed)
        return np.array([angle + spin * self.dt, spin]), -cost, np.zeros(len(action), bool)

    def observe(self, state: np.ndarray) -> np.ndarray:
        return np.array([np.cos(state[0]), np.sin(state[0]), state[1]])


class MountainCar(BatchedTask):
    START = ((-0.6, -0.4), (0.0, 0.0))
    ATTRIBUTES = ("force", "gravity", "goal_position")
    force, gravity, goal_position = 0.001, 0.0025, 0.5
    min_position, max_position, max_speed = -1.2, 0.6, 0.07

    def advance(self, state: np.ndarray, action: np.ndarray) -> Outcome:
        place, speed = state
        pull = (action.astype(np.float64) - 1) * self.force - self.gravity * np.cos(3 * place)
        speed = (speed + pull).clip(-self.max_speed, self.max_speed)
        place = (place + speed).clip(self.min_position, self.max_position)
        speed[(place == self.min_position) & (speed < 0)] = 0
        arrived = (place >= self.goal_position) & (speed >= 0)
        return np.array([place, speed]), -np.ones(len(action)), arrived


class Acrobot(BatchedTask):
    """Two links of unit mass, length and inertia, each with its centre of mass halfway."""

    START = ((-0.1, 0.1),) * 4
    dt, gravity = 0.2, 9.8
    max_spins = np.array([[4 * pi], [9 * pi]])

    def advance(self, state: np.ndarray, action: np.ndarray) -> Outcome:
        torque = action - 1
        k1 = self._rates(state, torque)  # one Runge-Kutta step
        k2 = self._rates(state + self.dt / 2 * k1, torque)
        k3 = self._rates(state + self.dt / 2 * k2, torque)
        k4 = self._rates(state + self.dt * k3, torque)
        state = state + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        state[:2] = _wrap(state[:2])
        state[2:] = state[2:].clip(-self.max_spins, self.max_spins)
        raised = -np.cos(state[0]) - np.cos(state[0] + state[1]) > 1
        return state, raised - 1.0, raised

    def _rates(self, state: np.ndarray, torque: np.ndarray) -> np.ndarray:
        shoulder, elbow, shoulder_spin, elbow_spin = state
        sin, cos = np.sin(elbow), np.cos(elbow)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        lower_load = 0.5 * self.gravity * np.sin(shoulder + elbow)
        swing = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        upper_load = 1.5 * self.gravity * np.sin(shoulder) + lower_load - swing
        drive = torque + coupling / inertia * upper_load - 0.5 * shoulder_spin**2 * sin - lower_load
        elbow_turn = drive / (1.25 - coupling**2 / inertia)
        shoulder_turn = -(coupling * elbow_turn + upper_load) / inertia
        return np.array([shoulder_spin, elbow_spin, shoulder_turn, elbow_turn])

    def observe(self, state: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(state[:2]), np.sin(state[:2])
        return np.array([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])
