"""Read params.yaml and presets the way DVC reads them."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, YAMLError

from ppo_anneal.errors import InputError, did_you_mean, without_credentials

PRESETS = Path(__file__).parents[1] / "presets"
MAX_BYTES = 1_000_000
MAX_DEPTH, MAX_VALUES = 40, 500_000  # with every alias written out
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


def read_params(path: Path) -> dict[str, Any]:
    """Read it as YAML 1.2, like DVC. To a YAML 1.1 reader, the `1e-05` that DVC writes is text."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        yaml, data = YAML(typ="safe", pure=True), None
        if document := yaml.compose(text):
            _require_bounded(document, path)
            data = yaml.constructor.construct_document(document)
    except RecursionError:
        raise InputError(f"{path}: {TOO_DEEP}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which DVC needs: save it as UTF-8") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:  # 2024-13-45 is a ValueError
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = str(getattr(error, "problem", error)).partition(" with value")[0]
        raise InputError(
            f"{path}{place} is not valid YAML: {without_credentials(problem)}{_false_space(text)}"
        ) from None
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold a mapping of keys to values")
    return data


def _false_space(text: str) -> str:
    """Text copied from a web page can hold no-break spaces, which YAML takes for letters."""
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.search(r"[^\S \t]", line.partition("#")[0]):
            return f". Line {number} has U+{ord(found[0]):04X}, which only looks like a space"
    return ""


def _require_bounded(document: Node, path: Path) -> None:
    """Measure the document before it is built. A few aliases can stand for billions of values."""
    waiting: list[tuple[Node, tuple[Node, ...]]] = [(document, ())]  # each with those around it
    values = 0
    while waiting:
        node, around = waiting.pop()
        if isinstance(node, ScalarNode):
            continue
        inner = [*chain(*node.value)] if isinstance(node, MappingNode) else node.value
        where, values = f"{path}, line {node.start_mark.line + 1}", values + len(inner)
        if node in around:
            raise InputError(f"{where}: the alias *{node.anchor} is inside its own anchor")
        if len(around) >= MAX_DEPTH:
            raise InputError(f"{where}: {TOO_DEEP}")
        if values > MAX_VALUES:
            raise InputError(f"{where}: aliases take it past the limit of {MAX_VALUES:,} values")
        waiting += [(each, (*around, node)) for each in inner]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def preset_path(name: str) -> Path:
    if name.lower() not in preset_names():
        raise InputError(f"there is no preset {name!r}; {did_you_mean(name, preset_names())}")
    return PRESETS / f"{name.lower()}.yaml"
