"""Reproduce docs/findings.md: python benchmarks/findings.py [SECTION ...]

The reports are kept under runs/findings. Runs that the store holds are not trained again.
"""

import shlex
import subprocess
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from measuring import run_sections

import ppo_anneal
from ppo_anneal.config.dotted import merge
from ppo_anneal.config.params_file import preset_path, read_params
from ppo_anneal.config.project import FINAL_POLICY

ROOT = Path(__file__).resolve().parents[1]
HOME = Path("runs/findings")
FIRST_SEED = 2000  # no setting was tuned on these
DEFAULTS = read_params(ROOT / "params.yaml")


def fresh(count):
    return {"seeds": list(range(FIRST_SEED, FIRST_SEED + count))}


def shell(line):
    print(subprocess.check_output(shlex.split(line), text=True).splitlines()[-1])


def run_study(params, name, seeds, **changes):
    """One study of a params.yaml, on a fixed number of fresh seeds."""
    ablation = params["ablation"]
    study = ablation["studies"][name] | changes
    settings = {key: params[key] for key in params.keys() - {"schedule", "ablation", "tracking"}}
    settings = merge(settings, study.get("base", {})) | fresh(seeds)
    settings["ablation"] = {"metric": study.get("metric") or ablation.get("metric", FINAL_POLICY)}
    options = {"controls": study["controls"], "margin": study["margin"], "max_seeds": None}
    out = HOME / f"{name}-{settings['ablation']['metric']}"
    return ppo_anneal.compare(settings["env"]["id"], study["arms"], settings, out=out, **options)


def show(result, *scores):
    interval = ["difference", "ci_low", "ci_high", "verdict"]
    names = list(dict.fromkeys([result.verdicts["metric"][0], *scores]))
    print(result.answer, result.scores.groupby("arm", sort=False).size(), sep="\n")
    for table in (
        result.scores.groupby("arm", sort=False)[names].mean(),
        result.verdicts[["arm", *interval]],
        result.controls[["arm", "constant", *interval]],
    ):
        print(table.to_string(float_format="{:.4g}".format), flush=True)


def draw_shared_trunk(result):
    curves = result.telemetry.groupby(["arm", "step"])["train/episode_return"].mean()
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for arm, label, color, style in (
        ("value_coef_decay@last", "constant 0.01", "#0072B2", "-"),
        ("value_coef_rising", "schedule 0.01 → 0.5", "#D55E00", "--"),
        ("value_coef_decay", "schedule 0.5 → 0.01", "#009E73", "--"),
        ("constant", "constant 0.5", "#555555", "-"),
    ):
        axes.plot(curves[arm], style, color=color, label=label)
    axes.set(xlabel="environment steps", ylabel="return", ylim=(0, 510))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="value_coef", frameon=False, loc="lower right")
    figure.savefig(ROOT / "docs/images/shared-trunk.png", dpi=110)


def picture():
    draw_shared_trunk(run_study(DEFAULTS, "shared_trunk", 24))


def critic_stability():
    """The shared trunk's value clip, judged by how much the value loss swings late in the run."""
    arms = DEFAULTS["ablation"]["studies"]["shared_trunk"]["arms"]
    arms = {name: arms[name] for name in ("constant", "value_clip")}
    arms["low_value_coef"] = {"ppo": {"value_coef": 0.01}}
    result = run_study(DEFAULTS, "shared_trunk", 40, arms=arms, metric="value_loss_spread")
    show(result, "ratio_spread", "return_auc", "evaluation_return")


def pendulum():
    """From the 200 seeds that real_scores.py has trained."""
    scores = pd.read_csv(ROOT / "benchmarks/real_scores.csv").query("task == 'pendulum'")
    scores, metrics = scores.drop(columns="task"), ["evaluation_return", "return_auc"]
    print(scores.groupby("arm")[metrics].mean())
    for metric in metrics:
        verdicts = ppo_anneal.judge(scores, metric, "lr_3e-4")
        print(verdicts[["arm", "difference", "ci_low", "ci_high", "verdict"]].to_string())


def curriculum():
    params = read_params(preset_path("curriculum"))
    show(run_study(params, "collapse", 20), "evaluation_return")


def slots():
    params = read_params(preset_path("slots"))
    show(run_study(params, "credit", 20), "return_auc")
    with tempfile.TemporaryDirectory() as folder:
        shell(f"ppo-anneal record --preset slots --episodes 500 --out {folder}/random-v0")


def recorded(name, preset, options):
    """A dataset from a teacher that the preset trains."""
    teacher, dataset = HOME / f"{name}-teacher", HOME / f"{name}-v0"
    if not dataset.exists():
        shell(f"ppo-anneal train --preset {preset} --seeds 1 --out {teacher}")
        shell(
            f"ppo-anneal record {teacher}/models/ppo/seed_0.pt --preset {preset} {options}"
            f" --out {dataset}"
        )
    return str(dataset)


def warm_start():
    dataset = recorded("mixed", "pendulum", "--episodes 5 --random-episodes 45")
    params = merge(read_params(preset_path("warm_start")), {"pretrain": {"dataset": dataset}})
    result = run_study(params, "warm_start", 20)
    show(result, "return_auc")
    returns = result.telemetry.groupby(["arm", "update"])["train/episode_return"].mean().unstack()
    parts = {"before PPO": [0], "updates 1 to 4": range(1, 5), "second half": range(10, 20)}
    print(pd.DataFrame({name: returns[list(at)].mean(axis=1) for name, at in parts.items()}))


def imitation():
    """One update at a rate of 0, so what is evaluated is the pretrained policy."""
    pretrain = {"method": "imitation", "dataset": recorded("good", "cartpole", "--episodes 20")}
    frozen = {"ppo.total_steps": 1, "ppo.policy_lr": 0, "pretrain": pretrain}
    episodes = ppo_anneal.train("CartPole-v1", frozen | fresh(10)).episodes
    print("evaluation return by seed", episodes.groupby("seed")["return"].mean().tolist())


def noisy_target():
    """A task on which a schedule should win."""
    settings = {
        "env.num_envs": 4,
        "network.hidden": [16],
        "pretrain.episodes": 0,
        "ppo": {"total_steps": 6400, "rollout_steps": 16, "epochs": 4},
        "ppo.entropy_coef": 0,
        "ppo.value_clip": None,
    }
    ranges, out = {"policy_lr": (0.001, 0.1)}, HOME / "search-target"
    result = ppo_anneal.search(
        "noisy_target:NoisyTarget-v0", ranges, settings | fresh(10), 256, max_seeds=80, out=out
    )
    show(result)
    print(result.candidates.query("chosen").to_string())


run_sections(
    pendulum, picture, critic_stability, noisy_target, curriculum, slots, warm_start, imitation
)
