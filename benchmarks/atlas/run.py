"""Run or resume the atlas: python benchmarks/atlas/run.py [STUDY/TASK ...]

Each study that ends adds its row to summary.csv and its runs to scores.csv, and is not run again
unless it is named. Its report is kept in runs/atlas. The tables and figure of docs/atlas.md come
from those two files alone.
"""

import sys
from pathlib import Path

import in_sb3
import mujoco_tasks
import pandas as pd
import small_tasks
from publish import publish

SUMMARY = Path(__file__).resolve().parent / "summary.csv"
SCORES = SUMMARY.with_name("scores.csv")
STUDIES = [
    *small_tasks.STUDIES,
    *((study, in_sb3.TASK) for study in in_sb3.ARMS),
    *((study, task) for study in mujoco_tasks.ARMS for task in mujoco_tasks.TASKS),
]
INTERVAL = ("difference", "ci_low", "ci_high", "verdict", "chance_better")
# Those columns set an arm against the usual constant, and most come after the arm's name.
PREFIXES = {"usual_schedule": "", "best_constant": "tuning_"}


def run(study, task):
    """Return the study's row of the summary, and the scores of its runs."""
    out, more = Path("runs/atlas", study, task), {}
    if study in mujoco_tasks.ARMS:
        result = mujoco_tasks.compare(study, task, out)
        for arm, scores in result.scores.groupby("arm", sort=False):
            more[f"{arm}_std"] = scores["evaluation_return"].std()
            more[f"{arm}_final_return"] = scores["final_return"].mean()
    elif study in in_sb3.ARMS:
        result = in_sb3.compare(study, out)
    else:
        arms = small_tasks.four_arms(study, task)
        result = small_tasks.race(study, task, arms, out)
        for side in ("constant", "schedule"):
            found = arms[f"best_{side}"].items()
            more[f"{side}_settings"] = " ".join(f"{key}={value}" for key, value in found)
    print(result.answer, flush=True)
    scores = result.scores.assign(study=study, task=task)
    scores = scores[["study", "task", "arm", "seed", "evaluation_return"]]
    return {"study": study, "task": task} | columns_of(result) | more, scores


def columns_of(result):
    (pick,) = result.recommendations.to_dict("records")
    row = {"metric": pick["metric"], "pick": pick["arm"]}
    row |= {key: pick[key] for key in ("chance_best", "expected_regret")}
    row |= {key: pick[key] for key in ("regret_bound", "margin", "settled", "reason")}
    row["tied"] = " ".join(pick["tied"])
    scores = result.scores.groupby("arm", sort=False)[pick["metric"]]
    row |= scores.mean().to_dict() | scores.size().add_suffix("_seeds").to_dict()
    for verdict in result.verdicts.to_dict("records"):
        prefix = PREFIXES.get(verdict["arm"], f"{verdict['arm']}_")
        row |= {prefix + key: verdict[key] for key in INTERVAL}
    return row


def read_rows():
    rows = pd.read_csv(SUMMARY).to_dict("records") if SUMMARY.exists() else []
    return {(row["study"], row["task"]): row for row in rows}


def add_to_summary(row):
    rows = read_rows() | {(row["study"], row["task"]): row}
    in_order = pd.DataFrame(rows[name] for name in STUDIES if name in rows)
    in_order.to_csv(SUMMARY, index=False, float_format="%.5g")


def add_to_scores(scores):
    if SCORES.exists():
        earlier = pd.read_csv(SCORES)
        is_replaced = earlier["study"].isin(scores["study"]) & earlier["task"].isin(scores["task"])
        scores = pd.concat([earlier[~is_replaced], scores])
    scores.to_csv(SCORES, index=False, float_format="%.6g")


if __name__ == "__main__":
    named = [tuple(name.split("/")) for name in sys.argv[1:]]
    for study, task in named or [name for name in STUDIES if name not in read_rows()]:
        row, scores = run(study, task)
        add_to_scores(scores)
        add_to_summary(row)
    publish(pd.read_csv(SUMMARY), pd.read_csv(SCORES))
