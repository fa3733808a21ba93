"""Reproduce docs/findings.md: python benchmarks/findings.py [NAME ...]

Each study runs in a project of its own under runs/findings, through `dvc repro`, and is then
read with the product's own analysis.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from ppo_anneal.pipeline.reporting import read_result
from ruamel.yaml import YAML

import ppo_anneal
from ppo_anneal.analysis import figures, wording
from ppo_anneal.analysis.studies import analyse
from ppo_anneal.settings.files import preset_path, read_params
from ppo_anneal.settings.parsing import parse

HOME = Path("runs/findings")
MIXED = "data/datasets/pendulum-mixed"  # where the preset warm_start looks
FIRST_SEED = 2000  # no setting was tuned on these


def shell(folder, line):
    return subprocess.run(
        shlex.split(line), cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def reproduce(name, preset, seeds, prepare=()):
    folder = HOME / name
    if not folder.exists():
        shell(".", f"ppo-anneal init {folder}" + (f" --preset {preset}" if preset else ""))
        params = read_params(folder / "params.yaml") | {"seeds": list(seeds)}
        YAML().dump(params, folder / "params.yaml")
        for line in prepare:
            print(shell(folder, line).splitlines()[-1])
    shell(folder, "dvc repro")
    project = parse(read_params(folder / "params.yaml"))[0]
    return {
        study: [read_result(folder, arm) for arm in arms] for study, arms in project.studies.items()
    }


def fresh(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def show(studies, *metrics):
    for metric in metrics:
        for study in analyse(studies, metric, 0.05).studies:
            print(f"\n{study.name}")
            for row in wording.verdict_table(study):
                print("| " + " | ".join(row) + " |")


def defaults():
    """The default run on its own seeds, then the shipped studies on fresh ones."""
    run = ppo_anneal.train("CartPole-v1")
    passed = run.telemetry[run.telemetry["train/episode_length"] > 150].groupby("seed")
    episodes = (
        passed["train/episodes"].first()
        + run.pretraining.groupby("seed")["pretrain/episodes"].max()
    )
    print("evaluation return", run.episodes["return"].mean())
    print("episodes until 150 steps, by seed", episodes.tolist())
    print(
        "last value loss, by seed",
        run.telemetry.groupby("seed")["train/value_loss"].last().round(2).tolist(),
    )

    studies = reproduce("defaults", None, fresh(24))
    show(
        studies,
        "return_auc",
        "final_return",
        "max_drawdown",
        "value_loss_spread",
        "approx_kl_spread",
        "ratio_spread",
    )
    shared = analyse(studies, "return_auc", 0.05).studies[1]
    (HOME / "shared-trunk.png").write_bytes(figures.render(figures.learning_curves, shared, "png"))


def slots():
    show(reproduce("slots", "slots", fresh(10)), "return_auc", "evaluation_return")
    print(
        shell(HOME / "slots", f"ppo-anneal record --episodes 500 --out {tempfile.mkdtemp()}/random")
    )


def curriculum():
    show(
        reproduce("curriculum", "curriculum", fresh(24)),
        "max_drawdown",
        "final_return",
        "return_auc",
    )


def mixed_dataset(teacher):
    """The commands that train a Pendulum teacher from that seed, and record it."""
    return (
        f"ppo-anneal train --preset pendulum --seeds [{teacher}] --out runs/teacher",
        f"ppo-anneal record runs/teacher/models/ppo/seed_{teacher}.pt --preset pendulum"
        f" --episodes 5 --random-episodes 45 --seed {teacher} --out {MIXED}",
    )


def warm_start():
    studies = reproduce("warm_start", "warm_start", fresh(10), mixed_dataset(0))
    show(studies, "return_auc", "evaluation_return")
    arms = {arm.name: arm for arm in studies["warm_start"]}
    print("\nreturn by update; 0 is before any PPO step")
    print(
        pd.DataFrame({name: arm.returns.mean(0) for name, arm in arms.items()})
        .round()
        .T.to_string()
    )
    show({"iql against imitation": [arms["imitation"], arms["iql"]]}, "return_auc")
    show({"warm-up": [arms["iql"], arms["iql_warmup"]]}, "return_auc")


def warm_up():
    """A verdict holds for its dataset, so this asks again with three other teachers."""
    settings = read_params(preset_path("warm_start")) | {"seeds": list(fresh(16))}
    arms = {"iql": {}, "warm-up": {"schedule.policy_lr_warmup": 0.3}}
    for teacher in (1, 2, 3):
        folder = HOME / f"warm_up_{teacher}"
        if not folder.exists():
            folder.mkdir(parents=True)
            for line in mixed_dataset(teacher):
                shell(folder, line)
        own = settings | {"pretrain.dataset": str(folder / MIXED)}
        result = ppo_anneal.compare("Pendulum-v1", arms, own)
        print(result.answer)
        print(result.verdicts[["difference", "ci_low", "ci_high", "p_value"]].to_string())
        returns = result.telemetry.groupby(["arm", "update"])["train/episode_return"].mean()
        for arm, curve in returns.unstack().iterrows():
            print(
                f"{arm}: before PPO {curve[0]:.0f}, updates 1 to 4 {curve[1:5].mean():.0f},"
                f" second half {curve[10:].mean():.0f}",
                flush=True,
            )


def imitation():
    folder = HOME / "imitation"
    if not folder.exists():
        folder.mkdir(parents=True)
        shell(folder, "ppo-anneal train --seeds 1 --out teacher")
        print(
            shell(folder, "ppo-anneal record teacher/models/ppo/seed_0.pt --episodes 20 --out good")
        )
    # One update at a rate of 0: what is evaluated is the pretrained policy.
    frozen = {"seeds": list(fresh(10)), "ppo.total_steps": 1, "ppo.policy_lr": 0}
    run = ppo_anneal.train(
        "CartPole-v1",
        frozen | {"pretrain": {"method": "imitation", "dataset": str(folder / "good")}},
    )
    print(
        "evaluation return before PPO, by seed",
        run.episodes.groupby("seed")["return"].mean().tolist(),
    )


STUDIES = {
    own.__name__: own for own in (defaults, curriculum, imitation, warm_start, warm_up, slots)
}
for chosen in sys.argv[1:] or STUDIES:
    print(f"\n# {chosen}", flush=True)
    STUDIES[chosen]()
