"""`ppo-anneal evaluate`: score checkpoints and the user's rule on common episodes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppo_anneal.analysis.formatting import counted, number
from ppo_anneal.analysis.statistics import mean_interval
from ppo_anneal.analysis.table import Row
from ppo_anneal.cli.policies import (
    episodes_for,
    pick_checkpoint,
    policy_config,
    read_checkpoints,
    task_in_words,
)
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import write_csv, write_json
from ppo_anneal.outputs.summaries import EvaluationMetrics
from ppo_anneal.pipeline.exits import warn

ALPHA = 0.05  # every interval is one of 95%
MARK = "ppo-anneal evaluate"  # in run.json, which tells our folder from the pipeline's


def evaluate(data: dict[str, Any], path: Path, out: Path | None, sample: bool | None) -> None:
    if out:
        _require_free(out / "data/evaluate")
    checkpoints = read_checkpoints(path)
    first, seeds = next(iter(checkpoints.values())), [each["seed"] for each in checkpoints.values()]
    if len(set(seeds)) < len(seeds):
        raise InputError(f"{path} holds several checkpoints of one seed: evaluate them one by one")
    config = policy_config(data, sample, first)
    episodes = episodes_for(first, config)
    by_rule = episodes.score_rule(first) if config.evaluate.reference else []
    best = pick_checkpoint(checkpoints, episodes)["seed"]
    by_seed = {each["seed"]: episodes.score(each) for each in checkpoints.values()}

    names = ["return", *(f"info/{key}" for key in config.env.metrics)]
    scores = {seed: {name: _values(rows, name) for name in names} for seed, rows in by_seed.items()}
    rule = {name: _values(by_rule, f"reference_{name}") for name in names if by_rule}
    leads = {name: _lead(scores[best][name], values) for name, values in rule.items()}
    table = {f"seed {seed}": _estimates(each) for seed, each in scores.items()}
    if rule:
        table["your rule"] = _estimates(rule)
    count = counted(config.evaluate.episodes, "held-out episode")
    print(f"Means over the same {count} of {task_in_words(config)}, with 95% intervals:")
    _print_table(table, names)
    for name, lead in leads.items():
        print(_against_rule(f"seed {best}", name, lead))
    if rule and (others := {seed: each["return"] for seed, each in scores.items() if seed != best}):
        print(_others_against_rule(others, rule["return"]))
    rows = [row for each in by_seed.values() for row in each]
    if capped := sum(row["capped"] for row in rows):
        warn(f"warning: evaluate.max_episode_steps cut {capped} of the {len(rows)} episodes short")
    if not out:
        return

    folder = out / "data/evaluate"
    if by_rule:
        rows = [row | by_rule[row["episode"]] for row in rows]
    settings = {section: config.plain()[section] for section in ("env", "evaluate")}
    files = [file.as_posix() for file in checkpoints]
    write_json(folder / "run.json", {"made_by": MARK, "checkpoints": files, "settings": settings})
    write_csv(folder / "episodes.csv", rows)
    metrics: Row = EvaluationMetrics(rows).read() | {"best_seed": best}
    metrics["seeds"] = {seed: _estimates(each) for seed, each in scores.items()}
    if rule:
        metrics |= {"reference": _estimates(rule), "best_seed_minus_reference": leads}
    write_json(folder / "metrics.json", metrics)
    print(f"Wrote {folder}.")


def _require_free(folder: Path) -> None:
    """Only an earlier result of this command may be replaced, and never the pipeline's."""
    manifest = folder / "run.json"
    if manifest.is_file() and f'"made_by": "{MARK}"'.encode() in manifest.read_bytes():
        return
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(
            f"{folder} exists, and this command did not write it: choose another --out"
        )
    for place in (folder, *folder.parents):
        if place.is_file():
            raise InputError(f"{place} is a file: give a folder as --out")


def _values(rows: Sequence[Row], name: str) -> np.ndarray:
    """Return a column, with NaN where an episode did not report that metric."""
    return np.array([row[name] for row in rows], float)


def estimate(values: np.ndarray) -> Row:
    """Return the mean over the episodes that have a value, and its interval. None is unknown."""
    known = values[~np.isnan(values)]
    low, high = mean_interval(known, ALPHA) if len(known) > 1 else (None, None)
    mean = float(known.mean()) if len(known) else None
    return {"mean": mean, "ci_low": low, "ci_high": high, "episodes": len(known)}


def _estimates(columns: dict[str, np.ndarray]) -> dict[str, Row]:
    return {name: estimate(values) for name, values in columns.items()}


def _lead(policy: np.ndarray, rule: np.ndarray) -> Row:
    """Compare episode by episode, which takes out the luck that both had alike."""
    differences = policy - rule
    counts = {"higher": differences > 0, "equal": differences == 0, "lower": differences < 0}
    return estimate(differences) | {name: int(each.sum()) for name, each in counts.items()}


def in_words(estimated: Row, sign: str = "") -> str:
    """Write an estimate as "−62.1 ± 0.6", with digits down to the size of its interval."""
    if estimated["mean"] is None:
        return "–"
    if estimated["ci_high"] is None:
        return number(estimated["mean"], sign)
    width = estimated["ci_high"] - estimated["mean"]
    if width <= 1e-9 * abs(estimated["mean"]):  # every episode gave the same
        return f"{number(estimated['mean'], sign)} ± 0"
    decimals = max(0, 1 - math.floor(math.log10(width)))
    return f"{estimated['mean']:{sign},.{decimals}f} ± {width:,.{decimals}f}".replace("-", "−")


def _print_table(table: dict[str, dict[str, Row]], names: Sequence[str]) -> None:
    lines = [["", *names]]
    lines += [[label, *map(in_words, row.values())] for label, row in table.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  " + "   ".join(map(str.ljust, line, widths)).rstrip())


def _against_rule(policy: str, name: str, lead: Row) -> str:
    """A higher return is better. Only the user knows that of a metric, so it gets no verdict."""
    if not lead["episodes"]:
        return f"No episode reported {name} for both {policy} and your rule."
    figures = (
        f"{policy} minus your rule is {in_words(lead, '+')} (higher in {lead['higher']} episodes,"
        f" equal in {lead['equal']}, lower in {lead['lower']})."
    )
    if name != "return":
        return f"In {name}, {figures}"
    if lead["ci_low"] is not None and lead["ci_low"] > 0:
        verdict = f"{policy.capitalize()} beats your rule."
    elif lead["ci_high"] is not None and lead["ci_high"] < 0:
        verdict = f"Your rule beats {policy}."
    else:
        verdict = f"These episodes do not tell {policy} and your rule apart."
    return f"{verdict} In return, {figures}"


def _others_against_rule(returns: dict[int, np.ndarray], rule: np.ndarray) -> str:
    """Sum up the seeds that were not chosen, since the user may have shipped one of those."""
    winners = sum((_lead(each, rule)["ci_low"] or 0) > 0 for each in returns.values())
    worst = min(returns, key=lambda seed: returns[seed].mean())
    return (
        f"Your rule is clearly beaten by {winners} of the {counted(len(returns), 'other seed')}."
        f" The worst, seed {worst}, has a return of {in_words(estimate(returns[worst]))}, and your"
        f" rule {in_words(estimate(rule))}."
    )
