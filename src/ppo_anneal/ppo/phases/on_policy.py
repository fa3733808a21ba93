"""PPO with schedules, and value pretraining as the same iteration for the critic alone."""

import math
from contextlib import closing
from statistics import fmean
from typing import Any

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.schedules import progress
from ppo_anneal.envs.random_streams import environment_keys
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.ppo.backend import Iteration
from ppo_anneal.ppo.batch import Hyperparameters
from ppo_anneal.ppo.checkpoint import acts_greedily, carried
from ppo_anneal.ppo.phases.episodes import EPISODE_COUNTS, Episodes, sampling_is_better
from ppo_anneal.ppo.phases.telemetry import RecentEpisodes, measure
from ppo_anneal.ppo.phases.training_phase import TrainingPhase, rounded
from ppo_anneal.ppo.rollout import Collector
from ppo_anneal.ppo.run_spec import RunSpec

# Always in the telemetry, in this order, and empty where they are undefined.
TRAIN_COLUMNS = (
    "episode_return", "episode_length", "episodes", "policy_loss", "value_loss", "entropy",
    "approx_kl", "clip_fraction", "ratio_max", "value_clip_fraction", "explained_variance",
    "policy_grad_norm", "value_grad_norm", "value_grad_share", "policy_steps", "kl_stopped",
)  # fmt: skip
START_EPISODES = 8  # that score a warm start, where ppo.evaluate_every is not set
# A greedy policy may never finish. While choosing how to act, an episode may take this many times
# as long as those of training, and at least so many steps.
LONGER_THAN_TRAINING, SHORTEST_CAP = 10, 100
PRETRAIN_COLUMNS = ("episode_return", "episodes", "value_loss", "explained_variance")


class OnPolicyPhase(TrainingPhase):
    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        super().__init__(spec, parent, saved)
        self.carried = {"episodes": 0, "masked": False, "whole_games": False}
        if self.start and self.continues:
            self.carried |= self.start["trainer"]
        else:
            self.before_first_update()
        self.envs = spec.make_envs(self.interface, self.config.env.num_envs, spec.phase)
        if self.start:  # what an earlier phase or slice found out
            self.envs.reports_episodes = carried(self.start, "whole_games")
        self.carried["whole_games"] = self.envs.reports_episodes
        self._closed = False
        self.collector = Collector(self.agent, self.envs, spec.seed, spec.phase)
        self.recent = RecentEpisodes(self.envs.num_envs)
        try:
            with spec.env_error_context(spec.phase, self.steps):
                self._begin_episodes(self.start["running"] if saved and self.start else None)
        except BaseException:
            self.close()
            raise

    def _begin_episodes(self, running: dict[str, Any] | None) -> None:
        envs, collector, spec = self.envs, self.collector, self.spec
        self._first_update = running["first_update"] if running else self.update
        last = progress(max(self.update - 1, 0), self.config.scheduled_updates)
        envs.set_attributes(self.config.env.attributes_at(last if spec.phase == "train" else 0))
        envs.reset(environment_keys(spec.seed, spec.phase, envs.num_envs, self._first_update))
        if running:
            self.recent.latest[:] = running["latest_episodes"]
            exact = envs.restore(running["environments"])
            collector.lstm_state[exact] = running["lstm_state"][exact]
            collector.discounted_rewards[exact] = running["discounted_rewards"][exact]
            if not exact.all():
                self.deterministic = False
                self.notes.append(
                    f"{self.config.env.id} could not be restored exactly, so fresh episodes were"
                    " started. Results will differ from those of an unbroken run."
                )

    @property
    def steps(self) -> int:
        return self.update * self.config.steps_per_update

    def step(self) -> list[Row]:
        backup, hp, phase = self.agent.backup(), self.begin_update(), self.spec.phase
        with self.spec.env_error_context(phase, self.steps):
            iteration = self.backend.iteration(self.collector, hp, self.update, phase == "pretrain")
        row = {"step": self.steps + self.config.steps_per_update}
        row |= self.row(self.measured(iteration))
        row = self.end_update(row, backup, iteration.metrics["largest_output"] or 0.0)
        self.after_update(row)
        self.finish_if_complete()
        return [row]

    def before_first_update(self) -> None:
        """Do what must happen before the run has environments of its own."""

    def begin_update(self) -> Hyperparameters:
        raise NotImplementedError

    def row(self, measured: dict[str, Any]) -> Row:
        raise NotImplementedError

    def after_update(self, row: Row) -> None:
        """React to an update, whose row may still be added to."""

    def measured(self, iteration: Iteration) -> dict[str, Any]:
        episodes = self.envs.finished
        metrics = measure(self.agent, iteration, episodes)
        metrics |= self.recent.measure(episodes, self.envs)
        measured = {name: rounded(value) for name, value in metrics.items()}
        self.carried["episodes"] += len(episodes)
        self.carried["masked"] |= self.envs.gave_masks
        if self.envs.reports_episodes and not self.carried["whole_games"]:
            self.carried["whole_games"] = self.envs.reports_episodes = True
            self.notes.append(
                f"warning: {self.config.env.id} gave its first info['episode'] only in training,"
                " so the returns before that may be those of single lives"
            )
        episodes.clear()
        return measured | {"episodes": self.carried["episodes"]}

    def running_state(self) -> dict[str, Any]:
        return {
            "first_update": self._first_update,
            "environments": self.envs.state(),
            "lstm_state": self.collector.lstm_state,
            "discounted_rewards": self.collector.discounted_rewards,
            "latest_episodes": self.recent.latest,
        }

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.envs.close()


class PPOTraining(OnPolicyPhase):
    def __init__(self, spec: RunSpec, parent: Blobs, saved: Blobs) -> None:
        super().__init__(spec, parent, saved)
        self.schedules = self.config.schedules()
        if getattr(self.backend, "has_dropout", False):
            self.notes.append(
                "the encoder's dropout is off in PPO, whose ratio needs the network that acted"
            )

    def before_first_update(self) -> None:
        """Score a policy that was trained before, since PPO may only make it worse."""
        if self.config.pretrain.method == "value":
            return
        settings = self.config.evaluate
        episodes, max_steps = settings.episodes, settings.max_episode_steps
        if not self.config.ppo.evaluate_every:  # then `evaluate` is not this phase's to read
            episodes = START_EPISODES
            max_steps = max(self.config.ppo.total_steps // START_EPISODES, SHORTEST_CAP)
        self._choose_how_to_act(max_steps, math.inf)
        self.carried["start_return"] = self._validate(episodes, max_steps)

    def begin_update(self) -> Hyperparameters:
        """Evaluate the schedules once, for both the loss and the telemetry."""
        now = progress(self.update, self.config.scheduled_updates)
        self.scheduled = {
            name: self.carried.get(name, schedule.at(now))  # an adaptive one carries its value
            for name, schedule in self.schedules.items()
        }
        self.curriculum = self.config.env.attributes_at(now)
        with self.spec.env_error_context("train", self.steps):
            self.envs.set_attributes(self.curriculum)
        return Hyperparameters.of(self.config.ppo, **self.scheduled)

    def row(self, measured: dict[str, Any]) -> Row:
        if self.scheduled["value_clip"] is None:
            measured["value_clip_fraction"] = None
        if self.config.ppo.target_kl is None:
            measured["kl_stopped"] = None
        measured["policy_steps"] = int(measured["policy_steps"])
        if self.config.env.train_wrappers:
            measured["cut_episodes"] = self.envs.take_cut_episodes()
        if measured["episode_return"] is not None:
            self.carried["last_return"] = measured["episode_return"]
            self.carried["last_length"] = measured["episode_length"]
        row = {
            **{f"schedule/{name}": value for name, value in self.scheduled.items()},
            **{f"schedule/env.{name}": value for name, value in self.curriculum.items()},
            **{f"train/{name}": measured.get(name) for name in (*TRAIN_COLUMNS, *sorted(measured))},
        }
        if self.config.ppo.evaluate_every:
            row["evaluate/return"] = None
        if "start_return" in self.carried:
            row["evaluate/start_return"] = None if self.update else self.carried["start_return"]
        return row

    def after_update(self, row: Row) -> None:
        if row["diverged"]:
            return
        for name, schedule in self.schedules.items():
            if schedule.target_kl:
                self.carried[name] = schedule.adapt(row[f"schedule/{name}"], row["train/approx_kl"])
        every, previous = self.config.ppo.evaluate_every, self.steps - self.config.steps_per_update
        evaluates = every and (self.steps // every > previous // every or self.is_complete())
        if self.is_complete():
            self.close()  # which leaves room under env.max_instances
        # Until an episode has ended in training, those of a trial may not end either.
        if (evaluates or self.is_complete()) and "last_return" in self.carried:
            max_steps = max(round(LONGER_THAN_TRAINING * self.carried["last_length"]), SHORTEST_CAP)
            self._choose_how_to_act(max_steps, self.carried["last_return"])
        if evaluates:
            settings = self.config.evaluate
            row["evaluate/return"] = self._validate(settings.episodes, settings.max_episode_steps)

    def _episodes(self, purpose: str, count: int, max_steps: int) -> closing[Episodes]:
        whole_games = self.carried["whole_games"]
        return closing(Episodes(self.spec, self.agent, purpose, count, max_steps, whole_games))

    def _choose_how_to_act(self, max_steps: int, training_return: float) -> None:
        """Choose between greedy and sampled actions, whatever `evaluate.deterministic` is.

        Changing that setting then trains nothing again. No score uses these episodes.
        """
        with self._episodes("choose", EPISODE_COUNTS[0], max_steps) as episodes:
            actor = self.backend.actor()
            self.carried["samples_actions"] = sampling_is_better(episodes, actor, training_return)

    def _validate(self, count: int, max_steps: int) -> float | None:
        """Score the policy on episodes that are always the same, and keep the best checkpoint.

        They are never those of the final evaluation, which they would bias.
        """
        greedy = acts_greedily({"trainer": self.carried}, self.config.evaluate.deterministic)
        with self._episodes("validate", count, max_steps) as episodes:
            rows = episodes.play(self.backend.actor(), greedy, range(count))
        if not self.config.ppo.evaluate_every and any(row["capped"] for row in rows):
            return None  # they were cut shorter than evaluation's, so the two cannot be compared
        score = fmean(row["return"] for row in rows)
        if self.config.ppo.evaluate_every and score >= self.carried.get("best_return", score):
            self.carried["best_return"] = score
            self.best = self.encode()
        return score

    def is_complete(self) -> bool:
        return self.update >= self.config.updates

    def position(self) -> dict[str, Any]:
        return super().position() | {
            "updates": self.config.updates,
            "step": self.steps,
            "progress": progress(max(self.update - 1, 0), self.config.scheduled_updates),
        }


class ValuePretraining(OnPolicyPhase):
    """This phase fits the critic to the first policy's returns. A shared trunk stays fixed."""

    def begin_update(self) -> Hyperparameters:
        # Whole returns: a critic that knows nothing yet is not worth bootstrapping from.
        return Hyperparameters.of(self.config.ppo, value_clip=None, entropy_coef=0, gae_lambda=1.0)

    def row(self, measured: dict[str, Any]) -> Row:
        return {f"pretrain/{name}": measured[name] for name in PRETRAIN_COLUMNS}

    def after_update(self, row: Row) -> None:
        wanted = self.config.pretrain.episodes
        if self.is_complete() and self.carried["episodes"] < wanted:
            self.notes.append(
                f"pretraining reached pretrain.max_steps before its {wanted} episodes"
            )

    def is_complete(self) -> bool:
        pretrain = self.config.pretrain
        return self.carried["episodes"] >= pretrain.episodes or self.steps >= pretrain.max_steps
