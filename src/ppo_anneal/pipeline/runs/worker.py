"""A worker trains a population for a few seconds, and hands back all that is needed to go on.

It keeps the population for the next call, but nothing relies on that. Progress, resuming,
tracking and surviving a lost cluster worker are all this one mechanism.
"""

import pickle
import threading
import time
from pathlib import Path

import torch

from ppo_anneal.learning.checkpoint import decode
from ppo_anneal.learning.course import Course
from ppo_anneal.learning.evaluation import Evaluation
from ppo_anneal.learning.offline.pretraining import OfflinePretraining
from ppo_anneal.learning.population import Population
from ppo_anneal.learning.training import Training, ValuePretraining
from ppo_anneal.networks.kernels import reproducible
from ppo_anneal.pipeline.runs import user_code
from ppo_anneal.pipeline.runs.fingerprints import package_digest
from ppo_anneal.pipeline.runs.messages import Declined, Progress, Work
from ppo_anneal.pipeline.runs.outputs import Row
from ppo_anneal.pipeline.runs.pace import largest_population
from ppo_anneal.settings.errors import InputError
from ppo_anneal.settings.run import Run

KEPT_POPULATIONS = 4
_kept: dict[str, Course | Evaluation] = {}
_one_at_a_time = threading.Lock()  # thread settings are the process's, and Dask may use threads


def advance(
    token: str, updates_done: int, work: Work | None, seconds: float
) -> Progress | Declined:
    with _one_at_a_time, reproducible():
        deadline = time.monotonic() + seconds
        course = _kept.pop(token, None)
        if course is not None and course.update == updates_done:
            earlier = set(course.results)
        elif work is None:
            return Declined()
        else:
            population = _population(work)
            if not population.dataset and (largest := largest_population(population)) < len(
                population
            ):
                return Declined(largest)
            course, earlier = _start(work, population), set()
        size = len(course.population)
        rows: dict[int, list[Row]] = {own: [] for own in range(size) if own not in earlier}
        while len(course.results) < size:
            for learner, new in course.advance().items():
                rows[learner] += new
            if time.monotonic() >= deadline:
                break
        results, notes, course.notes = course.results, course.notes, []
        states = {own: results[own] if own in results else course.snapshot(own) for own in rows}
        if len(results) < size:
            _kept[token] = course
        else:
            course.close()
        for stale in list(_kept)[:-KEPT_POPULATIONS]:
            _kept.pop(stale).close()
        return Progress(course.update, states, rows, set(results) - earlier, notes)


def _population(work: Work) -> Population:
    if work.package != package_digest():
        raise InputError(
            "a worker has other code than this stage: install the same ppo-anneal, torch, numpy"
            " and gymnasium for it, and restart it"
        )
    folder = work.user_envs
    user_code.install(folder if isinstance(folder, Path) else Path(user_code.unpack(folder).name))
    spec, dataset = pickle.loads(work.task)  # made by this stage a moment ago, never read from disk
    runs = [Run.model_validate_json(settings) for settings in work.settings]
    return Population(runs, work.seeds, spec, resolve_device(work.device), work.compile, dataset)


def _start(work: Work, population: Population) -> Course | Evaluation:
    course: Course | Evaluation
    if work.step == "evaluate":
        course = Evaluation(population, work.updates_done)
    elif work.step == "train":
        course = Training(population)
    else:
        course = (
            OfflinePretraining(population) if population.dataset else ValuePretraining(population)
        )
    course.start([decode(data, source) for source, data in work.starts])
    return course


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device, found = torch.device(name), 0 if name == "cpu" else torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= found:
        raise InputError(
            f"compute.device = {name!r}: torch finds {found} GPUs here; use cpu or auto"
        )
    return device
