"""What all the stages of one invocation share: its trainer, store, workers and state."""

import signal
import statistics
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import FrameType

from ppo_anneal.config.project import Arm
from ppo_anneal.config.run_config import PHASES, Phase
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.keys import chain_of, fingerprint
from ppo_anneal.runner.progress import ProgressDisplay
from ppo_anneal.runner.protocol import Trainer
from ppo_anneal.runner.queue import PendingRun
from ppo_anneal.runner.reuse import Reuse
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workers.pool import Workers

TIMED_SEEDS = 5


class Job:
    """One invocation of the product, with its trainer, store and workers."""

    def __init__(
        self,
        trainer: Trainer,
        store: Store,
        history: InputHistory,
        workers: Callable[[], Workers],
        progress: ProgressDisplay,
        say: Callable[[str], None],
    ) -> None:
        """`workers` is asked only if there is something to train. `say` drops repeats."""
        self.trainer, self.store, self.history, self.progress = trainer, store, history, progress
        self.workers, self.say = workers, say
        self.reuse = Reuse(trainer, store, history, say)
        self.trains = True  # False for a job that only reads what the store holds
        self.interrupted = False
        self.has_good_run = False  # until it has, runs that all fail alike end the job
        self.failures: dict[str, str] = {}  # the cause of each step that it gave up, by its key
        self.unrepeatable: set[str] = set()  # keys that no later job may reuse

    def run_seconds(self, arm: Arm) -> float | None:
        """Return about how long one run keeps a worker busy: by the trainer's estimate, or else as
        the store has it for the first seeds. It is None if neither is known."""
        if (estimate := self.trainer.cost(arm.config).seconds) is not None:
            return estimate
        seconds = self.reuse.stored_seconds(replace(arm, seeds=arm.seeds[:TIMED_SEEDS]))
        return statistics.median(seconds) if seconds else None

    def fingerprint(self, arm: Arm) -> str:
        return fingerprint(self.trainer, self.history, arm)

    def runs_of(self, arm: Arm, phases: Sequence[Phase] = PHASES) -> list[PendingRun]:
        """Return the arm's runs, each before the first of these phases."""
        steps = chain_of(self.trainer, arm.config, tuple(phases))
        return [
            PendingRun(arm, seed, deque(steps), partial(self.trainer.first_blobs, arm.config, seed))
            for seed in arm.seeds
        ]

    @contextmanager
    def noting_interruptions(self) -> Iterator[None]:
        """Let a signal only set `interrupted`, so that it cuts no saving short. A second Ctrl-C
        raises as usual. A second SIGTERM does not, since DVC's end repeats the first."""

        def note(number: int, frame: FrameType | None) -> None:
            if self.interrupted and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.interrupted = True
            if callable(handler := before[number]):
                with suppress(KeyboardInterrupt):
                    handler(number, frame)

        before = {}
        if threading.current_thread() is threading.main_thread():
            for number in (int(signal.SIGINT), int(signal.SIGTERM)):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    before[number] = signal.signal(number, note)
        try:
            yield
        finally:
            for number, handler in before.items():
                if signal.getsignal(number) is note:
                    signal.signal(number, handler)

    def forget_unrepeatable(self) -> None:
        """Remove the runs that no later job may reuse. A job that is cut short keeps them."""
        if self.trains and not self.interrupted:
            for key in self.unrepeatable:
                self.store.remove(key)
