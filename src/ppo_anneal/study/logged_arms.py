"""Read the runs that a study's arms are given under `logs`."""

from dataclasses import replace
from pathlib import Path

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.config.project import Arm, Study, UnknownSettings
from ppo_anneal.outputs.layout import ArmFolders
from ppo_anneal.outputs.reader import read_arm


def read_logged_arms(study: Study) -> tuple[dict[str, ArmResult], list[str]]:
    """Return those arms by name, and remarks on how their files were read.

    A folder of our own outputs gives the runs of its settings, which stay paired by their seeds.
    """
    declared = {arm.name: arm for arm in study.arms}
    runs, patterns, remarks = {}, {}, list[str]()
    for name, globs in study.logs.items():
        arm = Arm(None, name, UnknownSettings(), ())
        folders = ArmFolders.of(Path(globs[0]).expanduser(), arm)
        if len(globs) == 1 and folders.manifest("train").exists():
            runs[name] = [replace(run, name=run.id) for run in read_arm(folders, arm).runs]
        else:
            patterns[name] = globs
    if patterns:
        from ppo_anneal.trainers.logs.arms import read_arms  # pandas is slow to import

        found, remarks, _ = read_arms(patterns)
        runs |= found
    results = {}
    for name, its_runs in runs.items():
        arm = declared.get(name) or Arm(study.name, name, UnknownSettings(), ())
        # Numbers below every seed keep them apart from the runs that the study adds.
        numbered = [replace(run, seed=i - len(its_runs)) for i, run in enumerate(its_runs)]
        results[name] = ArmResult(arm, ()).with_runs(numbered)
    return results, remarks
