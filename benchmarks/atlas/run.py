"""Run or resume the atlas: python benchmarks/atlas/run.py [STUDY ...]

Each study that ends adds its verdicts to summary.csv, and is not run again unless it is named.
The table and the figure of docs/atlas.md are then made from that file alone.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from ruamel.yaml import YAML

from ppo_anneal.config.params_file import read_params

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"
SUMMARY = HERE / "summary.csv"
PARAMS = read_params(HERE / "params.yaml")
STUDIES = PARAMS["ablation"]["studies"]
COLUMNS = [
    "study", "task", "difference", "ci_low", "ci_high", "margin", "verdict", "constant_arm",
    "usual_constant", "best_constant", "tuning_verdict", "constant_settings", "schedule_settings",
]  # fmt: skip
ALL = "all"  # the task of the row over all tasks, whose scores are normalised
QUESTIONS = {"usual": "usual schedule − usual constant", "best": "best schedule − best constant"}
VERDICTS = {  # the word for each, and its colour
    "better": ("schedule", "#009E73"),
    "schedule_better": ("schedule", "#009E73"),
    "worse": ("constant", "#D55E00"),
    "constant_better": ("constant", "#D55E00"),
    "equivalent": ("same", "#0072B2"),
    "inconclusive": ("open", "#777777"),
}


def run(study):
    """As a project of its own, so that it can end alone. All share one store of learners."""
    out = HERE / "runs" / study
    out.mkdir(parents=True, exist_ok=True)
    alone = PARAMS | {"ablation": PARAMS["ablation"] | {"studies": {study: STUDIES[study]}}}
    YAML().dump(alone, out / "params.yaml")
    shared = {"PPO_ANNEAL_STORE": str(HERE / ".ppo-anneal/store")} | dict(os.environ)
    subprocess.run(["ppo-anneal", "compare", "--out", "."], cwd=out, env=shared, check=True)


def verdicts(study):
    """The schedule against the constant, on each task and over all, from the study's report."""
    data = HERE / "runs" / study / "data"
    summary = json.loads((data / "report/summary.json").read_text())
    comparisons = pd.DataFrame(summary["comparisons"]).fillna({"task": ALL}).set_index("task")
    scores = pd.read_csv(data / "report/scores.csv")
    means = scores.pivot_table("return_auc", index="task", columns="arm")
    rows = comparisons.assign(constant_arm="constant")
    if "search" in STUDIES[study]:
        chosen = pd.read_csv(data / "ablation" / study / "_candidates.csv").query("chosen")
        settings = chosen.set_index(["side", "task"]).filter(like=".").apply(as_text, axis=1)
        rows = pd.DataFrame(summary["controls"]).fillna({"task": ALL}).set_index("task")
        rows = rows.assign(
            best_constant=means["best_constant"],
            tuning_verdict=comparisons.query("arm == 'best_constant'")["verdict"],
            constant_settings=settings["constant"],
            schedule_settings=settings["schedule"],
        )
    rows = rows.assign(usual_constant=means["constant"], margin=pd.Series(STUDIES[study]["margin"]))
    return rows.reset_index().reindex(columns=COLUMNS)


def as_text(settings):
    return " ".join(f"{key}={value}" for key, value in settings.dropna().items())


def read_summary():
    return pd.read_csv(SUMMARY) if SUMMARY.exists() else pd.DataFrame(columns=COLUMNS)


def add_to_summary(study):
    cells = pd.concat([read_summary().query(f"study != {study!r}"), verdicts(study)])
    cells = cells.sort_values("study", key=lambda names: names.map([*STUDIES].index), kind="stable")
    cells.infer_objects().to_csv(SUMMARY, index=False, float_format="%.5g")


def as_cell(cell):
    if cell.verdict == "identical":  # the schedule changed nothing, as from 0 to 0
        return "n/a"
    difference = format(cell.difference, "+.1%" if cell.task == ALL else "+.1f")
    return f"{difference} {VERDICTS[cell.verdict][0]}"


def table(cells):
    tasks = list(dict.fromkeys(task for study in STUDIES.values() for task in study["tasks"]))
    tasks.append(ALL)
    lines = ["| study | " + " | ".join(tasks) + " |", "|---" * (len(tasks) + 1) + "|"]
    found = {(cell.study, cell.task): as_cell(cell) for cell in cells.itertuples()}
    for name, study in STUDIES.items():
        row = (found.get((name, task), "not run" * (task in study["tasks"])) for task in tasks)
        lines.append(f"| `{name}` | " + " | ".join(row).replace("-", "−") + " |")
    return "\n".join(lines) + "\n"


def draw(cells):
    """Each difference with its interval, in units of its task's margin."""
    cells = cells[(cells["task"] != ALL) & (cells["verdict"] != "identical")]
    cells = cells.join(cells["study"].str.extract(r"(?P<setting>.+)_(?P<question>.+)"))
    labels = list(dict.fromkeys(cells["setting"] + ", " + cells["task"]))
    asked = cells.groupby("question", sort=False)
    size = (3 + 3.5 * len(asked), 1.2 + 0.22 * len(labels))
    figure, panels = plt.subplots(
        1, len(asked), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (question, rows) in zip(panels[0], asked, strict=True):
        axes.axvspan(-1, 1, color="#EEEEEE")
        axes.axvline(0, color="black", linewidth=0.6)
        for cell in rows.itertuples():
            at, color = labels.index(f"{cell.setting}, {cell.task}"), VERDICTS[cell.verdict][1]
            axes.hlines(at, cell.ci_low / cell.margin, cell.ci_high / cell.margin, color=color)
            axes.plot(cell.difference / cell.margin, at, "o", color=color, markersize=4)
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=QUESTIONS[question], xlabel="difference in return_auc, in margins")
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    keys = [plt.Line2D([], [], color=c, label=word) for word, c in dict(VERDICTS.values()).items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(DOCS / "images/atlas.png", dpi=110)


def publish(cells):
    page = DOCS / "atlas.md"
    page.write_text(re.sub(r"\| study \|.*\n(\|.*\n)+", table(cells), page.read_text()))
    draw(cells)


if __name__ == "__main__":
    waiting = sys.argv[1:] or [name for name in STUDIES if name not in {*read_summary().study}]
    for study in waiting:
        run(study)
        add_to_summary(study)
    publish(read_summary())
