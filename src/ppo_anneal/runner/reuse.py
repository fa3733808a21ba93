"""Decide whether the store's entry for a run may be used again, and say why when it may not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import Phase
from ppo_anneal.errors import RunError
from ppo_anneal.outputs.layout import Blobs
from ppo_anneal.runner.digests import digest, files_in
from ppo_anneal.runner.input_history import Change, InputHistory, changes_in_words, differences
from ppo_anneal.runner.input_names import EDITED, FILE_KINDS, current_digest, in_words, path_of
from ppo_anneal.runner.keys import Step, chain_of, fingerprint
from ppo_anneal.runner.progress import duration
from ppo_anneal.runner.project_files import possible_inputs, written
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.runner.store import Entry, Store
from ppo_anneal.runner.watcher.sitecustomize import changed_at
from ppo_anneal.runner.workers.context import Context

TRAINING: tuple[Phase, ...] = ("pretrain", "train")
KEEP_ADVICE = "If that does not affect them, `ppo-anneal keep` has them reused."


class Found(NamedTuple):
    """What the store holds of one step of a run."""

    entry: Entry
    changes: set[Change]  # since it was trained
    is_usable: bool  # nothing has changed, or the user keeps it all the same


class NewRun(NamedTuple):
    """A run that has to be trained. If the store held it before some changes, it lists those."""

    arm: Arm
    seed: int
    changes: set[Change]
    seconds: float  # that it took then


class Reuse:
    def __init__(
        self, trainer: Trainer, store: Store, history: InputHistory, say: Callable[[str], None]
    ) -> None:
        self._trainer, self._store, self._history, self._say = trainer, store, history, say
        self._announced: set[Change] = set()
        self._to_replace: set[tuple[str, int]] = set()  # the announced runs, by arm and seed
        self._kept: dict[tuple[str, int], set[Change]] = {}  # by a step's settings, and the seed
        self._edited_meanwhile: set[str] = set()

    def new_runs(self, arms: Iterable[Arm]) -> list[NewRun]:
        """Return the runs of these arms that the store cannot supply. Equal runs count once."""
        new, seen = [], set()
        for arm in arms:
            steps = chain_of(self._trainer, arm.config, TRAINING)
            subject = self._history.of(self._trainer.inputs(arm.config))
            earlier_steps = [
                replace(step, settings=settings)
                for step, settings in zip(steps, subject.settings.get(arm.label, ()), strict=False)
            ]
            for seed in arm.seeds:
                if (identity := (steps[-1].settings, steps[-1].inputs, seed)) in seen:
                    continue
                seen.add(identity)
                chain = self._stored_chain(steps, seed)
                if chain and all(found.is_usable for found in chain):
                    continue
                chain = chain or self._stored_chain(earlier_steps, seed)
                lost = [found for found in chain if not found.is_usable]
                changes = {change for found in lost for change in found.changes}
                new.append(NewRun(arm, seed, changes, sum(each.entry.seconds for each in lost)))
        return new

    def _stored_chain(self, steps: Sequence[Step], seed: int) -> list[Found]:
        """Return a finished entry for each step, usable or not. If one lacks, return none."""
        chain: list[Found] = []
        for step in steps:
            parent = (
                chain[-1].entry.blobs if chain else self._trainer.first_blobs(step.config, seed)
            )
            found = self._find(step, seed, parent)
            if not found or not found.entry.finished:
                return []
            chain.append(found)
        return chain

    def note_wanted(self, arms: Sequence[Arm], phases: Sequence[Phase]) -> None:
        """Say which runs of these arms were trained before, and why they will be again."""
        if not set(phases) & set(TRAINING):
            return
        lost = [run for run in self.new_runs(arms) if run.changes]
        for run in lost:
            self._announced |= run.changes
            self._to_replace.add((run.arm.label, run.seed))
        subjects = [self._trainer.inputs(run.arm.config) for run in lost]
        for inputs in {each.subject: each for each in subjects}.values():
            self._history.note_pending(inputs, self._announced)
        if lost:
            self._say(why_new(lost))

    def entry_for(self, step: Step, seed: int, parent: Blobs) -> Entry | None:
        """Return what the store holds of that step of a run, unless something has changed since."""
        found = self._find(step, seed, parent)
        if not found:
            return None
        entry, changes = found.entry, found.changes
        if not found.is_usable:
            if step.phase in TRAINING and not changes <= self._announced:  # as in a search
                self._announced |= changes
                self._history.note_pending(self._trainer.inputs(step.config), self._announced)
                self._say(
                    f"runs are new because {changes_in_words(changes)} changed. {KEEP_ADVICE}"
                )
            return None
        if changes:
            self._kept[step.settings, seed] = changes
            entry.reads |= {each.name: each.new for each in changes if each.name in entry.reads}
        return entry

    def _find(self, step: Step, seed: int, parent: Blobs) -> Found | None:
        """Look under today's inputs, and then under their earlier states, the latest first."""
        inputs = self._trainer.inputs(step.config)
        subject, today = self._history.of(inputs), inputs.of_phase(step.phase)
        earlier = [state.of_phase(step.phase) for state in reversed(subject.states)]
        best = None
        for key, digests in {digest(each): each for each in (today, *earlier)}.items():
            entry = self._store.get(replace(step, inputs=key).key(seed, parent))
            if not entry:
                continue
            changes = differences(dict(digests), dict(today))
            changes |= self._history.changed(entry.reads, inputs.context.files)
            if entry.finished and changes <= subject.kept:
                return Found(entry, changes, True)
            if not best and (entry.finished or not changes):
                best = Found(entry, changes - subject.kept, not changes)
        return best

    def note_used(self, arm: Arm) -> None:
        """Note that the arm has a run on each of its seeds."""
        self._to_replace -= {(arm.label, seed) for seed in arm.seeds}
        inputs = self._trainer.inputs(arm.config)
        settings = [step.settings for step in chain_of(self._trainer, arm.config, TRAINING)]
        self._history.note_settings(inputs, arm.label, settings)
        if self._announced and not self._to_replace:  # so nothing is left to keep
            self._history.note_pending(inputs, set())

    def stored_seconds(self, arm: Arm) -> list[float]:
        """Return how long each of the arm's runs took, as far as the store holds them."""
        steps = chain_of(self._trainer, arm.config, TRAINING)
        chains = [self._stored_chain(steps, seed) for seed in arm.seeds]
        return [sum(found.entry.seconds for found in chain) for chain in chains if chain]

    def changes_since_outputs(
        self, arm: Arm, made_by: str, late_reads: Mapping[str, str]
    ) -> set[Change] | None:
        """Return the changes, not yet kept, since outputs with that fingerprint and those late
        reads. Return None if their inputs are not remembered, so that nothing can be kept."""
        history, inputs = self._history, self._trainer.inputs(arm.config)
        subject, present = history.of(inputs), history.present(inputs)
        changes = history.changed(late_reads, inputs.context.files)
        for state in (present, *reversed(subject.states)):
            if fingerprint(self._trainer, history, arm, state) == made_by:
                changes |= subject.changes_since(state, present)
                if not changes <= subject.kept:
                    history.note_pending(inputs, changes)
                return changes - subject.kept
        return None

    def facts(self, arm: Arm) -> dict[str, list[str]]:
        """Return what the report must say of changes that the arm's runs lie on both sides of."""
        seeds_by_change = defaultdict(list)
        steps = chain_of(self._trainer, arm.config, arm.config.phases) if self._kept else []
        for seed in sorted(arm.seeds):
            if changes := [c for step in steps for c in self._kept.get((step.settings, seed), ())]:
                seeds_by_change[changes_in_words(changes)].append(seed)
        name = f"{arm.name} on {arm.task}" if arm.task else arm.name
        sentences = [
            f"{_seeds_in_words(seeds)} of {name} ran before a change to {words}, and `ppo-anneal"
            f" keep` kept {'them' if seeds[1:] else 'it'}."
            for words, seeds in seeds_by_change.items()
        ]
        for edited in sorted(self._edited_meanwhile):
            if possible_inputs([path_of(edited).absolute()]):
                sentence = (
                    f"{in_words(edited)} changed during training, so runs may differ in what they"
                    " read. If it shapes no result, add it to `files`, after a `!`."
                )
                self._say(f"warning: {sentence}")
                sentences.append(sentence)
        return {"kept": list(dict.fromkeys(sentences))} if sentences else {}

    def late_reads(self, reads: dict[str, str], context: Context) -> dict[str, str]:
        """Return the reads that the key does not cover, and refuse work on other code or data.

        Data that changes during a job may be a run's own doing, and so ends nothing.
        """
        late = {name: value for name, value in reads.items() if name not in context.reads}
        differing = [
            name for name, value in reads.items() if context.reads.get(name, value) != value
        ]
        differing += [
            name
            for name, value in late.items()
            if name.startswith(FILE_KINDS) and self._history.current(name) != value
        ]
        for name in list(differing):
            if name.startswith("unseen:") or self._is_data_that_changed(name):
                differing.remove(name)
                late[name] = reads[name]
                self._history.current(name, afresh=True)
                self._edited_meanwhile.add(name)
        if differing:
            raise RunError(
                f"{', '.join(map(in_words, differing))} was edited while this job ran. Run the same"
                " command again. If the edit does not affect results, run `ppo-anneal keep` first,"
                " so that the finished runs are reused. If nobody edited it, and it shapes no"
                " result, list it under `files` with a `!` in front"
            )
        self._edited_meanwhile.update(name for name, value in late.items() if value == EDITED)
        return late

    def edited_trees(self, context: Context) -> dict[str, str]:
        """Return, as late reads, those of the key's files that are read unseen and have changed."""
        trees = {name: value for name, value in context.reads.items() if name.startswith("tree:")}
        for name in trees.keys() - self._edited_meanwhile:
            if self._was_touched(path_of(name)) and current_digest(name) != trees[name]:
                self._edited_meanwhile.add(name)
        return dict.fromkeys(sorted(trees.keys() & self._edited_meanwhile), EDITED)

    def _was_touched(self, tree: Path) -> bool:
        files = files_in(tree)
        with suppress(OSError):
            places = {tree, *files, *(file.parent for file in files)}
            return max(map(changed_at, places)) >= self._history.began
        return True

    def _is_data_that_changed(self, name: str) -> bool:
        path = path_of(name).absolute()
        if path in written().files:
            return True
        with suppress(OSError):
            return path.suffix not in (".py", ".sh") and changed_at(path) >= self._history.began
        return False


def why_new(lost: Sequence[NewRun]) -> str:
    """Say how many stored runs cannot be used, for which changes, and what they had cost."""
    changes = changes_in_words(change for run in lost for change in run.changes)
    return (
        f"runs are new because {changes} changed: the store held {len(lost)} of them, which took"
        f" {duration(sum(run.seconds for run in lost))} of training. {KEEP_ADVICE}"
    )


def _seeds_in_words(seeds: Sequence[int]) -> str:
    if len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"Seeds {seeds[0]} to {seeds[-1]}"
    return f"Seed{'s' if seeds[1:] else ''} {', '.join(map(str, seeds))}"
