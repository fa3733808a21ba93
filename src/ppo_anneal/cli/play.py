"""`ppo-anneal play`: watch a policy."""

import os
import sys
from pathlib import Path
from typing import Any

from PIL import Image

from ppo_anneal.analysis.formatting import short
from ppo_anneal.cli.policies import (
    common_episodes,
    loaded_policy,
    pick_checkpoint,
    policy_config,
    read_checkpoints,
    require_fit,
)
from ppo_anneal.envs.random_streams import environment_keys, episode_seed
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import atomic, require_ours
from ppo_anneal.policy.episodes import open_playground

MAX_FRAMES = 1000
MARK = b"made by ppo-anneal play"  # a GIF's comment


def play(
    data: dict[str, Any],
    path: Path,
    out: Path | None,
    episodes: int,
    sample: bool | None,
    seed: int,
) -> None:
    """Write a GIF to `out`, or else open a window if there is a display."""
    if out and out.suffix.lower() != ".gif":
        raise InputError(f"--out {out}: give a name that ends in .gif")
    if out:
        require_ours(out, lambda content: MARK in content)
    has_display = sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
    checkpoints = read_checkpoints(path)
    checkpoint = next(iter(checkpoints.values()))
    config = policy_config(data, sample, checkpoint)
    with open_playground(config.env) as playground:
        require_fit(checkpoint, playground.interface, config)
        metadata = playground.env.metadata
    modes, kwargs = metadata.get("render_modes", ()), {}
    if out and "rgb_array" not in modes:
        raise InputError(f"{config.env.id} cannot draw itself: it has no render mode rgb_array")
    if out:
        kwargs["render_mode"] = "rgb_array"
    elif has_display and "human" in modes:
        kwargs["render_mode"] = "human"
    else:
        print("There is no window to show it in, so here are only the returns.")
    if len(checkpoints) > 1:
        checkpoint = pick_checkpoint(checkpoints, common_episodes(config))

    frames, returns, (key,) = list[Any](), list[float](), environment_keys(seed, "evaluate", 1)
    with open_playground(config.env, **kwargs) as playground:

        def draw() -> None:
            if out and len(frames) < MAX_FRAMES:
                picture: Any = playground.env.render()
                frames.append(Image.fromarray(picture).quantize(64, Image.Quantize.FASTOCTREE))

        policy, resets = loaded_policy(checkpoint, playground, config), 0
        while len(returns) < episodes:  # a game may take several resets, one for each life
            played = playground.play(
                policy, episode_seed(key, resets), config.evaluate.max_episode_steps, draw
            )
            resets += 1
            if not (played.terminated or played.truncated):
                playground.finished.append(playground.env.tally.so_far())
                playground.env.tally.clear()
            while playground.finished:
                episode = playground.finished.pop(0)
                returns.append(episode.total_reward)
                print(
                    f"episode {len(returns)}: return {short(episode.total_reward)}"
                    f" in {episode.length} steps"
                )
    print(f"Mean return {short(sum(returns) / len(returns))}.")
    if out:
        with atomic(out, "wb") as file:
            milliseconds = max(20, round(1000 / metadata.get("render_fps", 30)))
            frames[0].save(
                file,
                "GIF",
                save_all=True,
                append_images=frames[1:],
                duration=milliseconds,
                loop=0,
                comment=MARK,
            )
        if len(frames) == MAX_FRAMES:
            print(f"Wrote {out}, with the first {MAX_FRAMES:,} steps.")
        else:
            print(f"Wrote {out}.")
