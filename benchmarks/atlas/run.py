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

from ppo_anneal.settings.files import read_params

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"
SUMMARY = HERE / "summary.csv"
PARAMS = read_params(HERE / "params.yaml")
STUDIES = PARAMS["ablation"]["studies"]
COLUMNS = ["study", "task", "constant", "difference", "ci_low", "ci_high", "margin", "verdict"]
QUESTIONS = {"usual": "usual schedule − usual constant", "best": "best schedule − best constant"}
VERDICTS = {  # the word for each, and its colour
    "better": ("schedule", "#009E73"),
    "schedule_better": ("schedule", "#009E73"),
    "worse": ("constant", "#D55E00"),
    "constant_better": ("constant", "#D55E00"),
    "equivalent": ("same", "#0072B2"),
    "identical": ("same", "#0072B2"),
    "inconclusive": ("open", "#777777"),
}


def run(study):
    """The study's verdict on each task, with the mean score of the constant that it is against."""
    out = HERE / "runs" / study
    out.mkdir(parents=True, exist_ok=True)
    alone = PARAMS | {"ablation": PARAMS["ablation"] | {"studies": {study: STUDIES[study]}}}
    YAML().dump(alone, out / "params.yaml")
    shared = {"PPO_ANNEAL_STORE": str(HERE / ".ppo-anneal/store")} | dict(os.environ)
    subprocess.run(["ppo-anneal", "compare", "--out", "."], cwd=out, env=shared, check=True)
    summary = json.loads((out / "data/report/summary.json").read_text())
    is_search = "search" in STUDIES[study]
    rows = pd.DataFrame(summary["controls" if is_search else "comparisons"]).dropna(subset="task")
    means = (
        pd.read_csv(out / "data/report/scores.csv").groupby(["task", "arm"])["return_auc"].mean()
    )
    against = zip(rows["task"], rows["constant_arm" if is_search else "baseline"], strict=True)
    margins = rows["task"].map(STUDIES[study]["margin"])
    return rows.assign(constant=means[list(against)].to_numpy(), margin=margins)[COLUMNS]


def read_summary():
    return pd.read_csv(SUMMARY) if SUMMARY.exists() else pd.DataFrame(columns=COLUMNS)


def add_to_summary(study, rows):
    cells = pd.concat([read_summary().query(f"study != {study!r}"), rows])
    cells = cells.sort_values("study", key=lambda names: names.map([*STUDIES].index), kind="stable")
    cells.to_csv(SUMMARY, index=False, float_format="%.5g")


def table(cells):
    tasks = list(dict.fromkeys(task for study in STUDIES.values() for task in study["tasks"]))
    lines = ["| study | " + " | ".join(tasks) + " |", "|---" * (len(tasks) + 1) + "|"]
    found = {
        (cell.study, cell.task): f"{cell.difference:+.1f} {VERDICTS[cell.verdict][0]}"
        for cell in cells.itertuples()
    }
    for name, study in STUDIES.items():
        row = (found.get((name, task), "not run" * (task in study["tasks"])) for task in tasks)
        lines.append(f"| `{name}` | " + " | ".join(row).replace("-", "−") + " |")
    return "\n".join(lines) + "\n"


def draw(cells):
    """Each difference with its interval, in units of its task's margin."""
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
        add_to_summary(study, run(study))
    publish(read_summary())
