"""Read params.yaml, presets and `-S` overrides the way DVC reads them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ppo_anneal.settings.errors import InputError, did_you_mean, without_credentials
from ppo_anneal.settings.parsing import merge

PRESETS = Path(__file__).parents[1] / "presets"
MAX_BYTES = 1_000_000


def read_params(path: Path) -> dict[str, Any]:
    """YAML 1.2, like DVC. To a YAML 1.1 reader, the `1e-05` that DVC writes is a string."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        data = YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which DVC needs: save it as UTF-8") from None
    except InputError:
        raise
    except (YAMLError, ValueError) as error:  # a date such as 2024-13-45 is a ValueError
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = without_credentials(str(getattr(error, "problem", error)))
        raise InputError(f"{path}{place} is not valid YAML: {problem}") from None
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold a mapping of keys to values")
    return data


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def preset_path(name: str) -> Path:
    if name not in preset_names():
        raise InputError(f"there is no preset {name!r}; {did_you_mean(name, preset_names())}")
    return PRESETS / f"{name}.yaml"


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """`{"ppo.gamma": 0.9}` as `{"ppo": {"gamma": 0.9}}`."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return nested


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """`key=value` and `+key=value`, in the Hydra grammar that `dvc exp run -S` uses."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    nested: dict[str, Any] = {}
    for text in overrides:
        problem = f"-S {without_credentials(text)}: expected one key=value"
        try:
            override = OverridesParser.create().parse_override(text.removeprefix("params.yaml:"))
        except HydraException:
            raise InputError(problem) from None
        if override.is_sweep_override() or override.is_delete():
            raise InputError(f"{problem}; sweeps and deletions are for `dvc exp run`")
        nested = merge(nested, nest({override.key_or_group: override.value()}))
    return nested
