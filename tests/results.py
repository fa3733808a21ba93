"""Made-up results with known properties, for the analysis."""

import numpy as np
import pandas as pd
from learners import config_of

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.overrides import train_command
from ppo_anneal.config.project import Arm, Study, StudySection
from ppo_anneal.report.report import Report

SEEDS, UPDATES = 10, 10
HEALTHY = {
    "train/policy_loss": -0.01,
    "train/value_loss": 1.0,
    "train/entropy": 0.6,
    "train/approx_kl": 0.01,
    "train/ratio_max": 1.3,
    "train/explained_variance": 0.8,
    "train/value_clip_fraction": 0.1,
    "schedule/value_clip": 10.0,
}


def arm(
    name="constant",
    shift=0.0,
    settings=None,
    columns=None,
    seeds=SEEDS,
    pretraining_steps=0,
    diverged=(),
    threshold=None,
    continuous=0,
    task=None,
):
    """Seed s earns 10 × update + s + shift. An update is 32 steps."""
    seed, update = np.indices((seeds, UPDATES))
    grids = {"seed": seed, "update": update, "train/episode_return": 10.0 * update + seed + shift}
    grids |= HEALTHY | (columns or {})
    table = pd.DataFrame(
        {key: np.broadcast_to(own, seed.shape).ravel() for key, own in grids.items()}
    )
    table["diverged"] = np.where(
        table.seed.isin(diverged) & (table["update"] == 8), "a cause", None
    )
    table = table[~(table.seed.isin(diverged) & (table["update"] > 8))]
    pretraining = pd.DataFrame({"seed": range(seeds), "step": pretraining_steps})
    episodes = pd.DataFrame({"seed": np.arange(seeds).repeat(100), "return": 100.0})
    config = config_of({"ppo.total_steps": 32 * UPDATES}, settings or {})
    control_of = name.partition("@")[0] if "@" in name else None
    made = Arm("s", name, config, tuple(range(seeds)), task, control_of)
    return ArmResult(made, pretraining, table, episodes, threshold, continuous)


def study(*arms, metric="return_auc", **options):
    """An arm named `a@b` is a control of `a`."""
    declared = tuple(each.arm for each in arms if not each.arm.control_of)
    return StudyResult(Study("s", declared, StudySection(**options), metric, 0.05), arms)


def report_of(*studies):
    yours = arm().config
    return Report(studies, 0.05, yours, lambda each, _: train_command(each))
