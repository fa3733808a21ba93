"""Write one phase of one arm from its learners' entries."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ppo_anneal.config.ppo import Phase
from ppo_anneal.config.project import Arm
from ppo_anneal.outputs.files import Row, atomic, write_csv, write_json
from ppo_anneal.outputs.layout import MANIFEST_VERSION, ArmFolders
from ppo_anneal.outputs.summaries import EvaluationMetrics, MeanOverSeeds
from ppo_anneal.runner.store import Entry


def write_phase(
    folders: ArmFolders, arm: Arm, phase: Phase, entries: Iterable[Entry], facts: dict[str, Any]
) -> None:
    """`entries` are in the order of the arm's seeds, and only one is in memory at a time.

    `facts` are what the analysis must know of the environment.
    """
    curves, metrics, diverged = MeanOverSeeds(), EvaluationMetrics(), []

    def rows() -> Iterator[Row]:
        for seed, entry in zip(arm.seeds, entries, strict=True):
            if phase == "evaluate":
                diverged.append(json.loads(entry.blobs["state"])["diverged"])
            for name, path in folders.checkpoints(phase, seed).items():
                if name in entry.blobs:
                    with atomic(path, "wb") as file:
                        file.write(entry.blobs[name])
            for row in entry.rows():
                row = {"seed": seed} | row
                (metrics if phase == "evaluate" else curves).add(row)
                yield row

    write_csv(folders.table(phase), rows(), ("seed", "update", "step"))
    manifest = {
        "version": MANIFEST_VERSION,
        "seeds": arm.seeds,
        "settings": arm.config.read_by(phase),
    }
    if phase == "train":
        write_csv(folders.data / phase / "curves.csv", curves.pop_all())
        manifest |= facts
    if phase == "evaluate":
        write_json(folders.metrics, metrics.read() | {"diverged": sum(diverged)})
    if phase != "pretrain":  # pretraining serves many trainings, so it carries no fingerprint
        manifest["fingerprint"] = arm.fingerprint
    write_json(folders.manifest(phase), manifest)
