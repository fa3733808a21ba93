"""Make the tables and the figure of docs/atlas.md from the summary and the scores."""

import math
import re
from pathlib import Path

import in_sb3
import matplotlib.pyplot as plt
import mujoco_tasks
from small_tasks import SETTINGS, SMALL_TASKS

from ppo_anneal.analysis.statistics import mean_interval

DOCS = Path(__file__).resolve().parents[2] / "docs"
ARMS = {  # the colour and marker of each
    "usual_constant": ("#777777", "s"),
    "usual_schedule": ("#777777", ">"),
    "best_constant": ("#D55E00", "s"),
    "best_schedule": ("#009E73", ">"),
}
RATES = {
    "usual_constant": "3e-4",
    "usual_schedule": "3e-4 → 0",
    "mean_constant": "1.5e-4",
    "quarter_constant": "7.5e-5",
}


def takes_a_schedule(cell):
    """Whether a schedule is the settled pick, and neither constant's final policy ties with it."""
    return cell.settled and "schedule" in cell.pick and "constant" not in str(cell.tied)


def as_text(cell):
    pick = cell.pick.replace("_", " ")
    if takes_a_schedule(cell):
        pick = f"**{pick}**"
    if not cell.settled:
        return f"*{pick}, {cell.chance_best:.0%} best, loses {cell.expected_regret:.1f}*"
    faster = ", faster" if cell.reason == "tiebreak" else ""
    return f"{pick}, {cell.regret_bound:.1f}{faster}"


def as_markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def small_tasks_table(cells):
    header = ["setting", *(f"{task}, margin {margin}" for task, (_, margin) in SMALL_TASKS.items())]
    found = {(cell.study, cell.task): as_text(cell) for cell in cells.itertuples()}
    rows = [
        [f"`{setting}`", *(found.get((setting, task), "not run") for task in SMALL_TASKS)]
        for setting in SETTINGS
    ]
    return as_markdown(header, rows)


def carry_over_table(cells):
    found = {cell.study: cell for cell in cells[cells["task"] == in_sb3.TASK].itertuples()}
    rows = []
    for theirs in in_sb3.ARMS:
        ours = theirs.removeprefix("sb3_")
        for trainer, study in (("ours", ours), ("Stable-Baselines3", theirs)):
            if cell := found.get(study):
                scores = [f"{getattr(cell, arm):.0f}".replace("-", "−") for arm in ARMS]
                rows.append([f"`{ours}`", trainer, *scores, as_text(cell)])
    return as_markdown(["cell", "trainer", *(arm.replace("_", " ") for arm in ARMS), "pick"], rows)


def mujoco_table(cells):
    found = cells[cells["study"] == "cleanrl_lr"].set_index("task").to_dict("index")
    rows = []
    for arm, rate in RATES.items():
        rows.append([rate])
        for cell in map(found.get, mujoco_tasks.TASKS):
            if cell:
                score, std, last = (cell[arm + end] for end in ("", "_std", "_final_return"))
                rows[-1].append(f"{score:,.0f} ± {std:,.0f} ({last:,.0f})")
            else:
                rows[-1].append("not run")
    return as_markdown(["rate", *mujoco_tasks.TASKS.values()], rows)


def cool_down_table(cells, scores):
    """The runs that a question takes go by the variance of the difference between two arms."""
    cells, columns = cells.set_index(["study", "task"]), []
    for task in mujoco_tasks.TASKS:
        cell, early = cells.loc["cool_down", task], cells.loc["cleanrl_lr", task]
        runs = scores[(scores["study"] == "cool_down") & (scores["task"] == task)]
        by_seed = runs.pivot(index="seed", columns="arm", values="evaluation_return")
        gains = by_seed["cool_down"] - by_seed["usual_constant"]
        unshared = math.hypot(early.usual_constant_std, early.usual_schedule_std)
        times = float(f"{(unshared / gains.std()) ** 2:.2g}")
        columns.append(
            {
                "its mean": f"{cell.cool_down:,.0f}",
                "its gain over the constant": f"{gains.mean():+,.0f}",
                "the gain's plain 95% interval": interval(*mean_interval(gains.to_numpy(), 0.05)),
                "its strict interval": interval(cell.cool_down_ci_low, cell.cool_down_ci_high),
                "the chance that it is better": f"{cell.cool_down_chance_better:.0%}",
                "the gain's deviation over seeds": f"{gains.std():,.0f}",
                "the same for the decay from the start": f"{unshared:,.0f}",
                "runs that the decay takes for each of its own": f"{times:g}",
            }
        )
    rows = [[name, *(each[name].replace("-", "−") for each in columns)] for name in columns[0]]
    return as_markdown(["the cool-down", *mujoco_tasks.TASKS.values()], rows)


def interval(low, high):
    return f"{low:+,.0f} to {high:+,.0f}"


def draw(cells):
    figure, panels = plt.subplots(
        1, len(SMALL_TASKS), figsize=(11, 4.6), sharey=True, layout="constrained"
    )
    for axes, (task, (_, margin)) in zip(panels, SMALL_TASKS.items(), strict=True):
        for cell in cells[cells["task"] == task].itertuples():
            at, best = list(SETTINGS).index(cell.study), max(getattr(cell, arm) for arm in ARMS)
            axes.fill_betweenx([at - 0.45, at + 0.45], best - margin, best, color="#EEEEEE", lw=0)
            for index, (arm, (color, marker)) in enumerate(ARMS.items()):
                score, height = getattr(cell, arm), at + 0.22 * (index - 1.5)
                fill = color if arm == cell.pick else "white"
                axes.plot(score, height, marker, color=color, mfc=fill)
        axes.set(title=task, xlabel="final policy's return", ylim=(len(SETTINGS) - 0.5, -0.5))
        axes.set_yticks(range(len(SETTINGS)), SETTINGS)
        axes.xaxis.set_major_locator(plt.MaxNLocator(4, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    keys = [
        plt.Line2D(
            [], [], ls="", color=color, marker=marker, mfc="white", label=arm.replace("_", " ")
        )
        for arm, (color, marker) in ARMS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(DOCS / "images/atlas.png", dpi=110)


def publish(cells, scores):
    page = DOCS / "atlas.md"
    text = page.read_text()
    tables = [small_tasks_table(cells), carry_over_table(cells), mujoco_table(cells)]
    for table in (*tables, cool_down_table(cells, scores)):
        first_heading = table.split("|")[1]
        text = re.sub(rf"^\|{first_heading}\|.*\n(\|.*\n)+", table, text, flags=re.MULTILINE)
    page.write_text(text)
    draw(cells[cells["study"].isin(SETTINGS)])
