"""`ppo-anneal export`: a policy as ONNX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ppo_anneal.cli.policies import (
    checked_config,
    deterministic_setting,
    pick_checkpoint,
)
from ppo_anneal.outputs.files import atomic, require_ours
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.ppo.checkpoint import read_checkpoint
from ppo_anneal.ppo.phases.action_choice import acts_greedily
from ppo_anneal.ppo.probed_inputs import encoder_class


def _is_our_export(content: bytes) -> bool:
    """Our graphs end in their `interface`. A checkpoint holds that too, but is a zip file."""
    return b"\n\tinterface" in content and b'"scaled_actions"' in content and content[:2] != b"PK"


def export(
    data: dict[str, Any],
    path: Path,
    out: Path,
    masks: bool | None,
    sample: bool | None,
    say: Callable[[str], None],
) -> None:
    from ppo_anneal.policy.export import to_onnx
    from ppo_anneal.policy.policy import missing_wrappers

    require_ours(out, _is_our_export)
    checkpoint = read_checkpoint(pick_checkpoint(path, data, sample, say))
    config = checked_config(data)
    greedy = acts_greedily(checkpoint, deterministic_setting(config, sample))
    content, inputs = to_onnx(checkpoint, encoder_class(config), masks, greedy)
    with atomic(out, "wb") as file:
        file.write(content)
    if message := missing_wrappers(checkpoint):
        warn(f"warning: {message.partition(' Pass `env`')[0]} They are not part of the graph.")
    if masks is None and "trainer" not in checkpoint and "action_mask" not in inputs:
        warn("note: it does not record whether it was trained with masks. If it was, add --masks.")
    acts = "acts greedily" if greedy else "samples its actions"
    say(f"Wrote {out}, which takes {', '.join(inputs)}, and {acts}.")
