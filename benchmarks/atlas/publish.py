"""Make the tables and the figure of docs/atlas.md from the summary's rows."""

import re
from pathlib import Path

import in_sb3
import matplotlib.pyplot as plt
import mujoco_tasks
from small_tasks import SETTINGS, SMALL_TASKS

DOCS = Path(__file__).resolve().parents[2] / "docs"
ARMS = {  # the colour and marker of each
    "usual_constant": ("#777777", "s"),
    "usual_schedule": ("#777777", ">"),
    "best_constant": ("#D55E00", "s"),
    "best_schedule": ("#009E73", ">"),
}


def takes_a_schedule(cell):
    """Whether a schedule is the settled pick, and neither constant's final policy ties with it."""
    return cell.settled and "schedule" in cell.pick and "constant" not in str(cell.tied)


def as_text(cell):
    pick = cell.pick.replace("_", " ")
    if takes_a_schedule(cell):
        pick = f"**{pick}**"
    notes = [pick, f"{cell.regret_bound:.1f}"]
    if cell.reason == "tiebreak":
        notes.append("faster")
    if not cell.settled:
        notes.append("*open*")
    return ", ".join(notes)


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
    found = cells[cells["study"] == mujoco_tasks.STUDY].set_index("task").to_dict("index")
    rows = []
    for arm, rate in mujoco_tasks.RATES.items():
        rows.append([rate])
        for cell in map(found.get, mujoco_tasks.TASKS):
            if cell:
                score, std, last = (cell[arm + end] for end in ("", "_std", "_final_return"))
                rows[-1].append(f"{score:,.0f} ± {std:,.0f} ({last:,.0f})")
            else:
                rows[-1].append("not run")
    return as_markdown(["rate", *mujoco_tasks.TASKS.values()], rows)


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


def publish(cells):
    page = DOCS / "atlas.md"
    text = page.read_text()
    for table in (small_tasks_table(cells), carry_over_table(cells), mujoco_table(cells)):
        first_heading = table.split("|")[1]
        text = re.sub(rf"^\|{first_heading}\|.*\n(\|.*\n)+", table, text, flags=re.MULTILINE)
    page.write_text(text)
    draw(cells[cells["study"].isin(SETTINGS)])
