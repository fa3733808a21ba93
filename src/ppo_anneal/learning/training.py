"""The training loop: PPO with schedules, and value pretraining as the same update."""

from typing import Any

import numpy as np

from ppo_anneal.learning.coefficients import Coefficients, Scheduled
from ppo_anneal.learning.course import Course, rounded
from ppo_anneal.learning.population import Population, Row
from ppo_anneal.learning.rollout import Rollout
from ppo_anneal.learning.samples import Samples, prepare
from ppo_anneal.learning.update import Updater
from ppo_anneal.settings.schedules import progress

# Always in the telemetry, in this order, and empty where they are undefined.
TRAIN_COLUMNS = (
    "episode_return", "episode_length", "episodes", "policy_loss", "value_loss", "entropy",
    "approx_kl", "clip_fraction", "ratio_max", "value_clip_fraction", "explained_variance",
    "policy_grad_norm", "value_grad_norm", "value_grad_share", "policy_steps", "kl_stopped",
)  # fmt: skip
PRETRAIN_COLUMNS = ("episode_return", "episodes", "value_loss", "explained_variance")


class OnPolicy(Course):
    def __init__(self, population: Population, critic_only: bool) -> None:
        super().__init__(population)
        self.rollout = Rollout(population, self.agents, self.STEP)
        self.updater = Updater(population, self.agents, critic_only)
        self.optimizers = self.updater.optimizers
        self.episodes = np.zeros(len(population), int)

    def collect_and_update(
        self, scheduled: list[Scheduled], gae_lambda: np.ndarray | float
    ) -> list[Row]:
        population, rollout = self.population, self.rollout
        rollout.by_learner(rollout.envs.live[None])[0, list(self.results)] = False
        rollout.collect(self.update)
        experience = prepare(rollout, gae_lambda)

        epochs, chunks = population.shape.ppo.epochs, len(experience.chunks)
        orders = population.draw(
            f"{self.STEP} shuffling",
            self.update,
            lambda own: [own.permutation(chunks) for _ in range(epochs)],
        )
        value_std = self.agents.value_moments.std
        coefficients = Coefficients.stack(population, scheduled, value_std)
        measured = self.updater.update(
            experience, population.tensor(orders.swapaxes(0, 1)), coefficients
        ).read()

        ended, returns, lengths = rollout.finished_episodes()
        self.episodes += ended
        measured["episode_return"] = np.ma.masked_array(returns / np.maximum(ended, 1), ended == 0)
        measured["episode_length"] = np.ma.masked_array(lengths / np.maximum(ended, 1), ended == 0)
        measured["value_loss"] = measured["value_loss"] * value_std.ravel() ** 2
        measured["explained_variance"] = _explained_variance(experience.samples)
        columns = {name: map(rounded, values.tolist()) for name, values in measured.items()}
        return [
            dict(zip(columns, values, strict=True)) | {"episodes": episodes}
            for episodes, *values in zip(self.episodes.tolist(), *columns.values(), strict=True)
        ]

    def running_state(self, learner: int) -> dict[str, Any]:
        return {"episodes": int(self.episodes[learner]), **self.rollout.snapshot(learner)}

    def resume(self, states: list[dict[str, Any]]) -> None:
        self.rollout.envs.steps = self.update * self.population.shape.steps_per_update
        self.episodes[:] = [state["episodes"] for state in states]
        exact = [self.rollout.restore(learner, state) for learner, state in enumerate(states)]
        if not all(exact):
            self.notes.append(
                f"{self.population.shape.env.id} could not be restored exactly, so fresh episodes"
                " were started. Results will differ from those of an unbroken run."
            )

    def close(self) -> None:
        self.rollout.envs.batch.close()


class Training(OnPolicy):
    STEP = "train"

    def __init__(self, population: Population) -> None:
        super().__init__(population, critic_only=False)
        self.schedules = [run.schedules() for run in population.runs]

    def learn(self) -> list[Row]:
        now = progress(self.update, self.population.shape.updates)
        scheduled = [{name: own.at(now) for name, own in each.items()} for each in self.schedules]
        curriculum = self.rollout.envs.follow_curriculum(now)
        rows = self.collect_and_update(
            scheduled, self.population.each(lambda run: run.ppo.gae_lambda)
        )

        for learner, (measured, applied) in enumerate(zip(rows, scheduled, strict=True)):
            if applied["value_clip"] is None:
                measured["value_clip_fraction"] = None
            if self.population.runs[learner].ppo.target_kl is None:
                measured["kl_stopped"] = None
            measured["policy_steps"] = int(measured["policy_steps"])
            rows[learner] = {
                "step": self.rollout.envs.steps,
                "largest_output": measured.pop("largest_output"),
                **{f"schedule/{name}": value for name, value in applied.items()},
                **{f"schedule/env.{name}": value for name, value in curriculum.items()},
                **{f"train/{name}": measured.get(name) for name in (*TRAIN_COLUMNS, *measured)},
            }
        return rows

    def complete(self, learner: int) -> bool:
        return self.update == self.population.shape.updates

    def position(self) -> dict[str, Any]:
        run = self.population.shape
        last = progress(max(self.update - 1, 0), run.updates)
        return super().position() | {
            "updates": run.updates,
            "step": self.update * run.steps_per_update,
            "progress": last,
        }


class ValuePretraining(OnPolicy):
    """Fits the critic to the initial policy's returns. On a shared trunk, only its head."""

    STEP = "pretrain"

    def __init__(self, population: Population) -> None:
        super().__init__(population, critic_only=True)

    def begin(self) -> None:
        if not self.population.shape.pretrain.episodes:
            self.finish()

    def learn(self) -> list[Row]:
        plain: list[Scheduled] = [
            {name: own.start for name, own in run.schedules().items()} | {"value_clip": None}
            for run in self.population.runs
        ]
        # Whole returns: a critic that knows nothing yet is not worth bootstrapping from.
        rows = self.collect_and_update(plain, gae_lambda=1.0)
        settings, steps = self.population.shape.pretrain, self.rollout.envs.steps
        if steps >= settings.max_steps and self.episodes.min() < settings.episodes:
            self.notes.append(
                f"pretraining reached pretrain.max_steps before its {settings.episodes} episodes"
            )
        return [
            {"step": steps} | {f"pretrain/{name}": row[name] for name in PRETRAIN_COLUMNS}
            for row in rows
        ]

    def complete(self, learner: int) -> bool:
        settings = self.population.shape.pretrain
        return (
            self.episodes[learner] >= settings.episodes
            or self.rollout.envs.steps >= settings.max_steps
        )


def _explained_variance(samples: Samples) -> np.ndarray:
    targets, values = (
        field[:, 0].cpu().double().numpy() for field in (samples.targets, samples.values)
    )
    variance = targets.var(1)
    return np.ma.masked_array(
        1 - (targets - values).var(1) / np.maximum(variance, 1e-30), variance == 0
    )
