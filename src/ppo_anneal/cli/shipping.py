"""`play` and `export`. Code comes from the settings, never from a checkpoint: a file must not
choose what is imported."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ppo_anneal.config.dotted import has_key, merge
from ppo_anneal.config.overrides import write_overrides
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import FACTORY
from ppo_anneal.envs.random_streams import environment_keys, episode_seed
from ppo_anneal.errors import InputError, refuse
from ppo_anneal.outputs.files import atomic, read_csv
from ppo_anneal.outputs.summaries import EvaluationMetrics
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.run import opened_catalog
from ppo_anneal.policy.episodes import Playground, open_playground
from ppo_anneal.ppo.catalog import Catalog, encoder_class
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.runner.progress import short

MAX_FRAMES = 1000


@contextmanager
def _opened(data: dict[str, Any]) -> Iterator[tuple[PPOConfig, Catalog]]:
    project, problems = parse(data)
    refuse(problems)
    with opened_catalog(project, Path(), None, warn) as catalog:
        yield project.configured.config, catalog


@contextmanager
def opened_playground(
    data: dict[str, Any], **kwargs: Any
) -> Iterator[tuple[PPOConfig, Playground]]:
    with (
        _opened(data) as (config, catalog),
        open_playground(config.env, catalog.source(config.env), **kwargs) as playground,
    ):
        yield config, playground


def loaded_policy(path: Path, env: Any, config: PPOConfig) -> Any:
    """As `load_policy`, with the settings that would put a mismatch right."""
    from ppo_anneal.policy.policy import Policy, missing_wrappers

    checkpoint = read_checkpoint(path)
    trained_in = {
        f"env.{key}": checkpoint["settings"]["env"][key] for key in ("id", "kwargs", "wrappers")
    }
    arguments = shlex.join(
        write_overrides({key: value for key, value in trained_in.items() if value}, None)
    )
    hint = f" It says that it was trained with {arguments}"
    try:
        Interface.of(env).require_same(Interface(checkpoint["interface"]), str(path))
    except InputError as error:
        raise InputError(f"{error}.{hint}") from None
    if message := missing_wrappers(checkpoint, env):
        warn(f"warning: {message}{hint}")
    elif trained_in["env.id"] != FACTORY and (
        others := [
            key for key, value in trained_in.items() if value != config.plain()["env"][key[4:]]
        ]
    ):
        warn(f"warning: {path} was trained with another {' and '.join(others)}.{hint}")
    policy = Policy(checkpoint, encoder_class(config))
    policy._interface.adopt_space(env)
    return policy


def pick_checkpoint(path: Path, say: Callable[[str], None]) -> Path:
    """From a folder, the seed with the highest evaluation return."""
    if not path.is_dir():
        return path
    candidates = (path, path / "ppo", path / "models/ppo")
    folder = next((each for each in candidates if any(each.glob("seed_*.pt"))), None)
    if folder is None:
        raise InputError(f"{path} holds no checkpoints: give a run's folder, or a seed_<n>.pt")
    found = re.fullmatch(r"(.*)/models((?:/.+)?)/ppo(/best)?", folder.resolve().as_posix())
    table = Path(f"{found[1]}/data{found[2]}/evaluate/episodes.csv") if found else None
    if not found or not table or not table.exists():
        if len(files := list(folder.glob("seed_*.pt"))) == 1:
            return files[0]
        raise InputError(
            f"there is no evaluation of {folder} to pick a seed by: name a seed_<n>.pt"
        )
    metrics, name = (
        EvaluationMetrics(read_csv(table)),
        "best_return_mean" if found[3] else "return_mean",
    )
    returns = {seed: metrics.read(seed)[name] for seed in metrics.seeds}
    seed = max(returns, key=returns.__getitem__)
    say(
        f"Taking seed {seed}, the best of {len(returns)}, with an evaluation return of"
        f" {short(returns[seed])}. Having been picked for it, it may score a little less."
    )
    return folder / f"seed_{seed}.pt"


def export(
    data: dict[str, Any], path: Path, out: Path, masks: bool | None, say: Callable[[str], None]
) -> None:
    from ppo_anneal.policy.export import to_onnx
    from ppo_anneal.policy.policy import missing_wrappers

    checkpoint = read_checkpoint(pick_checkpoint(path, say))
    with _opened(data) as (config, _):
        content, inputs = to_onnx(checkpoint, encoder_class(config), masks)
    with atomic(out, "wb") as file:
        file.write(content)
    if message := missing_wrappers(checkpoint):
        warn(f"warning: {message.partition(' Pass `env`')[0]} They are not part of the graph.")
    if masks is None and "trainer" not in checkpoint and "action_mask" not in inputs:
        warn("note: it does not record whether it was trained with masks. If it was, add --masks.")
    say(f"Wrote {out}, which takes {', '.join(inputs)}.")


def play(
    data: dict[str, Any],
    path: Path,
    out: Path | None,
    episodes: int,
    sample: bool,
    seed: int,
    say: Callable[[str], None],
) -> None:
    """It writes a GIF to `out`, or else opens a window if there is a display."""
    path = pick_checkpoint(path, say)
    trained_in = read_checkpoint(path)["settings"]["env"]
    if not has_key(data, "env.id") and ":" not in trained_in["id"] and trained_in["id"] != FACTORY:
        data = merge(
            {"env": {key: trained_in[key] for key in ("id", "kwargs", "curriculum")}}, data
        )
    if out and out.suffix.lower() != ".gif":
        raise InputError(f"--out {out}: give a name that ends in .gif")
    has_display = sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
    with opened_playground(data) as (_, playground):
        metadata = playground.env.metadata
    mode = "rgb_array" if out else "human" if has_display else None
    if out and mode not in metadata.get("render_modes", ()):
        raise InputError(
            f"{playground.config.id} cannot draw itself: it has no render mode rgb_array"
        )
    kwargs = {"render_mode": mode} if mode in metadata.get("render_modes", ()) and mode else {}
    if not kwargs:
        say("There is no window to show it in, so here are only the returns.")

    frames, returns, (key,) = list[Any](), list[float](), environment_keys(seed, "evaluate", 1)
    with opened_playground(data, **kwargs) as (config, playground):
        from PIL import Image

        def draw() -> None:
            if out and len(frames) < MAX_FRAMES:
                picture: Any = playground.env.render()
                frames.append(Image.fromarray(picture).quantize(64, Image.Quantize.FASTOCTREE))

        policy, resets = loaded_policy(path, playground.env.env, config), 0
        while len(returns) < episodes:  # a game may take several of the learner's episodes
            played = playground.play(
                policy, episode_seed(key, resets), sample, config.evaluate.max_episode_steps, draw
            )
            resets += 1
            if not (played.terminated or played.truncated):
                playground.finished.append(playground.env.tally.so_far())
                playground.env.tally.clear()
            while playground.finished:
                episode = playground.finished.pop(0)
                returns.append(episode.total_reward)
                say(
                    f"episode {len(returns)}: return {short(episode.total_reward)}"
                    f" in {episode.length} steps"
                )
    say(f"Mean return {short(sum(returns) / len(returns))}.")
    if out:
        with atomic(out, "wb") as file:
            milliseconds = max(20, round(1000 / metadata.get("render_fps", 30)))
            frames[0].save(
                file, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0
            )
        say(
            f"Wrote {out}"
            + f", with the first {MAX_FRAMES:,} steps" * (len(frames) == MAX_FRAMES)
            + "."
        )
