"""`ppo-anneal export`: write a policy as ONNX, with a record of where it came from."""

import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from ppo_anneal.analysis.formatting import counted
from ppo_anneal.cli.evaluate import estimate, in_words
from ppo_anneal.cli.policies import (
    Checkpoints,
    episodes_for,
    pick_checkpoint,
    policy_config,
    read_checkpoints,
    task_in_words,
    task_of,
)
from ppo_anneal.config.dotted import has_key
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import atomic, read_csv, require_ours
from ppo_anneal.outputs.summaries import EvaluationMetrics
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.policy.export import to_onnx
from ppo_anneal.policy.policy import missing_wrappers
from ppo_anneal.ppo.checkpoint import Checkpoint, acts_greedily
from ppo_anneal.ppo.probed_inputs import encoder_class


def export(
    data: dict[str, Any], path: Path, out: Path, masks: bool | None, sample: bool | None
) -> None:
    require_ours(out, _is_our_export)
    checkpoints = read_checkpoints(path)
    first = next(iter(checkpoints.values()))
    config = policy_config(data, sample, first)
    try:
        _require_an_environment(data, first, config)
        episodes = episodes_for(first, config)
    except InputError as error:
        warn(f"note: the export records no score, since no episodes can be played: {error}")
        checkpoint, score = _best_evaluated(checkpoints), None
    else:
        checkpoint = pick_checkpoint(checkpoints, episodes)
        score = estimate(np.array([row["return"] for row in episodes.score(checkpoint)]))
    greedy = acts_greedily(checkpoint, config.evaluate.deterministic)
    origin = {key: checkpoint[key] for key in ("seed", "settings")}
    origin |= {"commit": _commit(), "score": score}
    origin["scored_in"] = task_of(config.plain()) if score else None
    content, inputs = to_onnx(checkpoint, encoder_class(config), masks, greedy, origin)
    with atomic(out, "wb") as file:
        file.write(content)
    if message := missing_wrappers(checkpoint):
        warn(f"warning: {message} They are not part of the graph.")
    if masks is None and "trainer" not in checkpoint and "action_mask" not in inputs:
        warn("note: it does not record whether it was trained with masks. If it was, add --masks.")
    acts = "acts greedily" if greedy else "samples its actions"
    print(f"Wrote {out}, which takes {', '.join(inputs)}, and {acts}.")
    if score:
        count = counted(score["episodes"], "held-out episode")
        print(f"Its return is {in_words(score)} over {count} of {task_in_words(config)}.")


def _is_our_export(content: bytes) -> bool:
    """Our graphs end in their `interface`. A checkpoint holds that too, but is a zip file."""
    return b"\n\tinterface" in content and b'"scaled_actions"' in content and content[:2] != b"PK"


def _require_an_environment(
    data: dict[str, Any], checkpoint: Checkpoint, config: PPOConfig
) -> None:
    """The checkpoint's environment stands in where none is set, but it may import no code."""
    env = checkpoint["settings"]["env"]
    lacks_wrappers = env["wrappers"] and not config.env.wrappers
    if not has_key(data, "env.id") and (env["id"] != config.env.id or lacks_wrappers):
        raise InputError("the settings do not name the checkpoint's env.id and env.wrappers")


def _best_evaluated(checkpoints: Checkpoints) -> Checkpoint:
    """Choose by each seed's own evaluation, which lies beside the checkpoints' `models` folder."""
    (file, checkpoint), *others = checkpoints.items()
    if not others:
        return checkpoint
    found = re.fullmatch(r"(.*)/models((?:/.+)?)/ppo(/best)?", file.parent.resolve().as_posix())
    table = Path(f"{found[1]}/data{found[2]}/evaluate/episodes.csv") if found else None
    if not found or not table or not table.exists():
        raise InputError(
            f"there is no evaluation of {file.parent} to pick a seed by: name a seed_<n>.pt"
        )
    metrics = EvaluationMetrics(read_csv(table))
    name = "best_return_mean" if found[3] else "return_mean"
    best = max(checkpoints.values(), key=lambda each: metrics.read(each["seed"]).get(name, -np.inf))
    print(f"Taking seed {best['seed']}, the best of {len(checkpoints)}, each on its own episodes.")
    return best


def _commit() -> str | None:
    """Return the git commit that is checked out, with "-dirty" if a tracked file has changed."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:  # git is not installed
        return None
