"""The two failures that reach the user as a message rather than a traceback."""

import difflib
import re
from collections.abc import Iterable


class InputError(ValueError):
    """Settings, a file or an environment that cannot be used."""


class RunError(RuntimeError):
    """Work that had started could not go on."""


def refuse(problems: list[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    unique = list(dict.fromkeys(problems))
    if unique:
        title = "1 problem" if len(unique) == 1 else f"{len(unique)} problems"
        raise InputError("\n  - ".join([f"{title} in the settings:", *unique]))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def install_hint(extra: str) -> str:
    return (
        f"install the {extra} extra: pip install 'ppo-anneal[{extra}]'"
        f" (in a checkout: pip install -e '.[{extra}]')"
    )


def without_credentials(text: str) -> str:
    """Blank the user, password and query of every URI in `text`."""
    text = re.sub(r"://\S*@", "://***@", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1?***", text)
