"""Read a Minari dataset, and refuse one that does not fit the environment."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ppo_anneal.envs.interface import MASK, Interface
from ppo_anneal.envs.spaces import describe
from ppo_anneal.errors import InputError, install_hint

MAX_STEPS = 5_000_000


class Recording(NamedTuple):
    """A recorded episode, in the flat form that the trainer uses."""

    observations: np.ndarray  # [steps + 1, features]
    actions: np.ndarray  # [steps, columns]
    rewards: np.ndarray  # [steps]
    terminated: bool  # False if it was cut off, so that more return would have followed
    action_masks: np.ndarray | None = None  # [steps, outputs]: what was legal, if that is known


def import_minari() -> Any:
    try:
        import h5py  # noqa: F401
        import minari
    except ImportError:
        raise InputError(f"datasets need Minari: {install_hint('minari')}") from None
    return minari


def data_folder(folder: Path) -> Path:
    """Return the `data` folder of a Minari dataset, given either that or the dataset's own."""
    return (folder if (folder / "metadata.json").exists() else folder / "data").resolve()


def recorded_steps(folder: Path) -> int:
    """Return the steps that its metadata states, or 0 if loading will refuse the file anyway."""
    try:
        steps = json.loads((data_folder(folder) / "metadata.json").read_bytes())["total_steps"]
        return min(int(steps), MAX_STEPS)
    except (OSError, ValueError, KeyError, TypeError):
        return 0


def load_dataset(folder: Path, interface: Interface) -> list[Recording]:
    storage = import_minari().dataset.minari_storage.MinariStorage
    try:
        metadata = storage.read_raw_metadata(data_folder(folder))
        # Without these Minari would import and run whichever environment the file names.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise InputError("does not state its observation and action spaces")
        if metadata["total_steps"] > MAX_STEPS:
            raise InputError(f"has {metadata['total_steps']:,} steps; the limit is {MAX_STEPS:,}")
        stored = storage.read(data_folder(folder))
        _require_spaces(stored, interface)
        episodes = []
        for index in range(stored.total_episodes):
            raw = _read_whole(stored, index)
            if len(raw["rewards"]):
                episodes.append(_convert(raw, interface))
        if not episodes:
            raise InputError("is empty")
    except InputError as error:
        raise InputError(f"the dataset {folder} {error}") from None
    except Exception as error:
        raise InputError(
            f"the dataset {folder} is damaged: {type(error).__name__}: {error}"
        ) from None
    return episodes


def _read_whole(stored: Any, index: int) -> dict[str, Any]:
    """Read an episode, and refuse one that Minari's Arrow or Parquet reader has silently cut."""
    raw = next(iter(stored.get_episodes([index])))
    steps = next(iter(stored.get_episode_metadata([index])))["total_steps"]
    if len(raw["rewards"]) != steps:
        raise InputError(
            f"has an episode of {steps:,} steps, of which Minari reads only {len(raw['rewards']):,}"
            " in this format: save it with data_format='hdf5'"
        )
    return raw


def _require_spaces(stored: Any, interface: Interface) -> None:
    for kind, theirs, ours in (
        ("observation", stored.observation_space, interface.observations.space),
        ("action", stored.action_space, interface.actions.space),
    ):
        recorded, wanted = (_essence(describe(space, kind == "action")) for space in (theirs, ours))
        if recorded != wanted:
            raise InputError(f"has the {kind} space {recorded}, but the environment has {wanted}")


def _essence(description: dict[str, Any]) -> dict[str, Any]:
    """Drop what does not change a space's meaning: number types and orders."""
    essence = {key: value for key, value in description.items() if key not in ("dtype", "charset")}
    if essence["kind"] == "Dict":
        essence["parts"] = {key: _essence(part) for key, part in essence["parts"]}
    elif "parts" in essence:
        essence["parts"] = [_essence(part) for part in essence["parts"]]
    return essence


def _at(stacked: Any, index: int) -> Any:
    if isinstance(stacked, dict):
        return {key: _at(part, index) for key, part in stacked.items()}
    if isinstance(stacked, tuple):
        return tuple(_at(part, index) for part in stacked)
    return stacked[index]


def _convert(raw: dict[str, Any], interface: Interface) -> Recording:
    steps, seen = len(raw["rewards"]), raw["observations"]
    if not isinstance(interface.observations.space, spaces.Box):
        seen = [interface.observations.flatten(_at(seen, step)) for step in range(steps + 1)]
    episode = Recording(
        observations=np.asarray(seen, np.float32).reshape(steps + 1, interface.features),
        actions=interface.actions.encode(raw["actions"]).reshape(steps, interface.heads.columns),
        rewards=np.asarray(raw["rewards"], np.float64).reshape(steps),
        terminated=bool(raw["terminations"][-1]),
    )
    for field in ("observations", "actions", "rewards"):
        broken = np.argwhere(~np.isfinite(getattr(episode, field)))
        if len(broken):
            step = broken[0, 0]
            raise InputError(
                f"holds NaN or infinity in the {field} of episode {raw['id']}, step {step}"
            )
    for head in interface.heads.all:
        if (
            not head.continuous
            and not np.isin(episode.actions[:, head.columns], range(head.size)).all()
        ):
            raise InputError(f"holds an action outside its space in episode {raw['id']}")
    return episode._replace(action_masks=_action_masks(raw, episode.actions, interface))


def _action_masks(
    raw: dict[str, Any], actions: np.ndarray, interface: Interface
) -> np.ndarray | None:
    """Return, for each step, the mask's row for the operation that was taken."""
    given, heads = (raw.get("infos") or {}).get(MASK), interface.heads
    if given is None and not interface.observes_mask:
        return None
    masks = np.ones((len(actions), *heads.mask_shape), bool)
    for step, out in enumerate(masks):
        mask = None if given is None else _at(given, step)
        interface.read_mask(_at(raw["observations"], step), mask, out)
    steps, used = np.arange(len(actions)), heads.head_mask(actions)
    legal = masks[steps, heads.operations(actions)]
    for index, head in enumerate(heads.all):
        if index == heads.operation:
            legal[:, head.outputs] = masks[:, :, head.outputs].diagonal(axis1=1, axis2=2)
        if not head.continuous:
            taken = head.outputs.start + actions[:, head.columns.start].astype(int)
            forbidden = ~legal[steps, taken] & used[:, index]
            if forbidden.any():
                step = int(forbidden.argmax())
                raise InputError(
                    f"holds an action that its mask forbids in episode {raw['id']}, step {step}"
                )
            legal[steps, taken] = True  # on a head that is not in use, any choice will do
    return legal
