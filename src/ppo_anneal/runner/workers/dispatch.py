"""Keep every worker busy until all runs have ended, or the job is interrupted."""

import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.runner.queue import Claim, RunQueue
from ppo_anneal.runner.workers.pool import Workers, result_of
from ppo_anneal.runner.workers.slices import advance
from ppo_anneal.runner.workers.watchdog import POLL_SECONDS

if TYPE_CHECKING:
    from ppo_anneal.runner.stage import Stage

SLICE_SECONDS = 3.0  # work between two saves, and so about the most that a kill can lose


def dispatch(workers: Workers, queue: RunQueue, first_claim: Claim | None, stage: "Stage") -> None:
    idle = list(reversed(range(workers.count)))
    running: dict[Future[Any], tuple[int, Claim]] = {}

    def submit(worker: int, claim: Claim, kept_as: str = "") -> None:
        start = None if kept_as else queue.start(claim)
        future = workers.submit(
            worker, queue.context(claim), advance, kept_as, start, SLICE_SECONDS
        )
        running[future] = worker, claim

    def assign() -> None:
        while idle and (claim := queue.next_claim()):
            submit(idle.pop(), claim)

    if first_claim:
        submit(idle.pop(), first_claim)
    assign()
    while (running or not queue.is_empty()) and not stage.job.interrupted:
        if not running:  # another job is training what is left
            time.sleep(POLL_SECONDS)
        done = wait(running, POLL_SECONDS, FIRST_COMPLETED).done
        workers.check()
        stage.job.progress.waiting_for(queue.running())
        for future in sorted(done, key=lambda each: each.exception() is not None):
            worker, claim = running.pop(future)
            try:
                answer = result_of(future)
            except (InputError, RunError) as error:
                if not stage.job.interrupted:  # or the same signal may have ended the run
                    queue.fail(claim, error)
                idle.append(worker)
                continue
            if answer is None:  # another worker got the call, or this one was restarted
                submit(worker, claim)
                continue
            token, piece = answer
            # The worker gets its next call first, so that it does not wait for the saving. After a
            # long step it does wait, so that the same run goes on, and its time is known.
            if piece.finished:
                idle.append(worker)
                is_short = claim.entry.seconds + piece.seconds < SLICE_SECONDS
                if is_short and stage.seconds_left == math.inf:
                    assign()
            else:
                submit(worker, claim, kept_as=token)
            queue.save(claim, piece)
        assign()
