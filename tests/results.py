"""Made-up results with known properties, for the analysis."""

import zlib

import numpy as np
from training import config_of

from ppo_anneal.analysis.results import ArmResult, Run
from ppo_anneal.analysis.score_table import Sample, ScoreTable
from ppo_anneal.analysis.table import Table
from ppo_anneal.config.project import Arm, Study, StudySection
from ppo_anneal.outcome.decide import decide
from ppo_anneal.ppo.diagnostics import PPODiagnostics
from ppo_anneal.report.report import Report

SEEDS, UPDATES = 10, 10
HEALTHY = {
    "train/value_loss": 1.0,
    "train/entropy": 0.6,
    "train/approx_kl": 0.01,
    "train/ratio_max": 1.3,
    "train/explained_variance": 0.8,
    "train/value_clip_fraction": 0.1,
    "schedule/value_clip": 10.0,
    "schedule/policy_lr": 3e-4,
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
    evaluation=100.0,
    reference=None,
):
    """Seed s earns 10 × update + s + shift, and later seeds repeat the first ten.

    An update is 32 steps.
    """
    if np.ndim(shift):
        shift = np.resize(shift, (seeds, 1))
    seed, update = np.indices((seeds, UPDATES))
    grids = {
        "seed": seed,
        "update": update,
        "train/episode_return": 10.0 * update + seed % 10 + shift,
    }
    grids |= HEALTHY | {"train/policy_loss": -0.01 - seed / 1e6} | (columns or {})  # none repeats
    grids = {key: np.broadcast_to(own, seed.shape) for key, own in grids.items() if key != "seed"}
    runs = []
    for own in range(seeds):
        rows = [{key: grid[own, at].item() for key, grid in grids.items()} for at in range(UPDATES)]
        if own in diverged:
            rows = [*rows[:8], rows[8] | {"diverged": "a cause"}]
        episode = {"return": float(np.resize(evaluation, seeds)[own]), "capped": False}
        if reference is not None:
            episode["reference_return"] = float(np.resize(reference, seeds)[own])
        tables = {
            "pretrain": Table.of([{"step": pretraining_steps}]),
            "train": Table.of(rows),
            "evaluate": Table.of([episode] * 100),
        }
        runs.append(Run(own, tables))
    if settings is None and name not in ("constant", "configured"):  # or it would be a twin
        settings = {"ppo.max_grad_norm": 1 + zlib.crc32(name.encode()) % 9973}
    config = config_of({"ppo.total_steps": 32 * UPDATES}, settings or {})
    control_of = name.partition("@")[0] if "@" in name else None
    made = Arm(
        None if name == "configured" else "s", name, config, tuple(range(seeds)), task, control_of
    )
    facts = {"reward_threshold": threshold, "continuous_actions": continuous}
    return ArmResult(made, tuple(runs), facts)


def sure(*arguments, **options):
    """An arm with seeds enough to show any rare failure, so that a small lead counts."""
    return arm(*arguments, seeds=60, **options)


def declared(arms, metric="return_auc", tiebreak=None, **options):
    """An arm named `a@b` is a control of `a`. One named `configured` has the user's settings."""
    own = tuple(each.arm for each in arms if not each.arm.control_of)
    roles = {each.name: "yours" if each.name == "configured" else "other" for each in own}
    if "search" in options:
        roles |= {"constant": "yours", "best_constant": "tuned_constant"}
        roles["best_schedule"] = "tuned_schedule"
    else:
        options["arms"] = {name: {} for name in roles if name != "configured"}
    return Study("s", own, StudySection(**options), metric, 0.05, tiebreak, roles)


def study(*arms, circumstances=None, **options):
    return decide(declared(arms, **options), arms, PPODiagnostics(), circumstances)


def table_of(scores, start=None, higher=True, first_seeds=None, **rules):
    """A table of plain arrays, paired by position. An arm's name in place of scores is a twin."""
    sign, samples = 1 if higher else -1, {}
    first_seeds = first_seeds or max(len(each) for each in scores.values())
    for name, values in scores.items():
        if isinstance(values, str):
            samples[name] = samples[values]
            continue
        gains, added = sign * np.asarray(values, float), max(0, len(values) - first_seeds)
        begins = None if start is None else sign * start
        samples[name] = Sample(gains, tuple(range(len(gains))), begins, added)
    worst = min(float(each.gains.min()) for each in samples.values())
    failure = worst if start is None else min(worst, sign * start)
    rules.setdefault("ranked", [name for name in scores if not isinstance(scores[name], str)])
    return ScoreTable(samples, failure=failure, sign=sign, first_seeds=first_seeds, **rules)


def report_of(*studies):
    yours = arm().config
    return Report(studies, 0.05, yours)
