"""Carry out a job: resume what was saved, train the rest, write the outputs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import chain, zip_longest
from pathlib import Path

from ppo_anneal.pipeline.runs import outputs
from ppo_anneal.pipeline.runs.dispatch import dispatch
from ppo_anneal.pipeline.runs.executors import Workers
from ppo_anneal.pipeline.runs.fingerprints import digest
from ppo_anneal.pipeline.runs.job import Job
from ppo_anneal.pipeline.runs.ledger import Ledger
from ppo_anneal.pipeline.runs.listener import Listener, Subject
from ppo_anneal.pipeline.runs.messages import Work
from ppo_anneal.pipeline.runs.outputs import Row
from ppo_anneal.pipeline.runs.planner import Learner, plan
from ppo_anneal.settings.run import STEPS, Run, Step


def run_job(
    job: Job, ledger: Ledger, listeners: Sequence[Listener], say: Callable[[str], None]
) -> None:
    if not ledger.is_empty():
        say("resuming from where an earlier run stopped")
    said = set()
    with job.start_workers() as workers:
        for step in job.steps:
            for note in StepRunner(job, step, ledger, listeners).run(workers):
                if note not in said:
                    said.add(note)
                    say(note)


class StepRunner:
    def __init__(self, job: Job, step: Step, ledger: Ledger, listeners: Sequence[Listener]) -> None:
        self.job, self.step, self.ledger, self.listeners = job, step, ledger, listeners
        self.learners: dict[str, Learner] = {}
        self.origins: dict[str, Path] = {}  # the checkpoint that each learner starts from
        self.owners: dict[str, list[Subject]] = defaultdict(list)
        self.keys: dict[str, list[str]] = defaultdict(list)  # each arm's learners, by seed
        for subject in job.subjects:
            self._enrol(subject)

    def _enrol(self, subject: Subject) -> None:
        settings = subject.arm.run.read_by(self.step)
        run = Run.model_validate(settings)
        for seed in self.job.seeds:
            key = digest(self.step, settings, seed)
            if self.step != "pretrain":
                origin = self.job.places(subject.arm).checkpoint(
                    STEPS[STEPS.index(self.step) - 1], seed
                )
                key = digest(key, sha256(outputs.read_output(origin)).hexdigest())
                self.origins[key] = origin
            self.learners.setdefault(key, Learner(key, run, seed, self.ledger.position(key)[0]))
            self.owners[key].append(subject)
            self.keys[subject.arm.label].append(key)

    def run(self, workers: Workers) -> Iterator[str]:
        """Yields notes for the user."""
        job, ledger = self.job, self.ledger
        for listener in self.listeners:
            listener.begin(job.subjects, self.step)
        for key in self.learners:
            self._announce(key, list(ledger.rows(key)))
        unfinished = [own for key, own in self.learners.items() if not ledger.position(key)[1]]
        populations = plan(unfinished, len(workers.lanes), job.compute.device, job.learner_bytes)
        for learners, progress in dispatch(workers, populations, self._work):
            saved = [
                (
                    learners[i].key,
                    i in progress.finished,
                    state,
                    [{"seed": learners[i].seed} | row for row in progress.rows[i]],
                )
                for i, state in progress.states.items()
            ]
            ledger.save(progress.updates_done, saved)
            for key, _, _, rows in saved:
                self._announce(key, rows)
            yield from progress.notes
        for subject in job.subjects:
            self._write(subject)
            for listener in self.listeners:
                listener.finish(subject, self.step)

    def _work(self, learners: list[Learner]) -> Work:
        starts = []
        for learner in learners:
            if learner.updates_done and self.step != "evaluate":
                starts.append(("the resume state", self.ledger.state(learner.key)))
            elif origin := self.origins.get(learner.key):
                starts.append((str(origin), outputs.read_output(origin)))
        return self.job.work(self.step, learners, starts)

    def _announce(self, key: str, rows: list[Row]) -> None:
        for subject in self.owners[key] if rows else ():
            for listener in self.listeners:
                listener.rows(subject, self.step, rows)

    def _write(self, subject: Subject) -> None:
        step, run, places = self.step, subject.arm.run, self.job.places(subject.arm)
        keys = self.keys[subject.arm.label]
        tables = [self.ledger.rows(key) for key in keys]
        outputs.write_csv(places.table(step), chain(*tables), ("seed", "update", "step"))
        tables = [self.ledger.rows(key) for key in keys]
        manifest = {
            "version": outputs.MANIFEST_VERSION,
            "seeds": subject.seeds,
            "settings": run.read_by(step),
        }
        if step == "evaluate":
            outputs.write_json(
                places.data / step / "metrics.json",
                outputs.evaluation_metrics(list(chain(*tables))),
            )
        else:
            for seed, key in zip(subject.seeds, keys, strict=True):
                with outputs.atomic(places.checkpoint(step, seed), "wb") as file:
                    file.write(self.ledger.state(key))
        if step == "train":
            means = (
                outputs.mean_over_seeds([row for row in rows if row])
                for rows in zip_longest(*tables)
            )
            outputs.write_csv(places.data / step / "curves.csv", means)
            task = self.job.tasks[run.env]
            threshold, heads = task.spec.reward_threshold, task.interface.heads.all
            manifest["continuous_actions"] = sum(head.size for head in heads if head.continuous)
            manifest["reward_threshold"] = None if threshold is None else float(threshold)
        if step != "pretrain":  # pretraining serves many trainings, so it carries no fingerprint
            manifest["fingerprint"] = subject.fingerprint
        outputs.write_json(places.manifest(step), manifest)
