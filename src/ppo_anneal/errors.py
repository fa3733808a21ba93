"""The failures that reach the user as a message rather than a traceback."""

import difflib
import re
from collections.abc import Iterable

FROM_FIRST_RELEASE = "this project was made by ppo-anneal 0.1: run `ppo-anneal upgrade`"


class InputError(ValueError):
    """Settings, a file or an environment that cannot be used."""


class RunError(RuntimeError):
    """Work that had started could not go on."""


class ProbeFailed(InputError, RunError):
    """The user's code cannot be used. Later in a run, the same fault would be a `RunError`."""


def refuse(problems: list[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    unique = list(dict.fromkeys(problems))
    if unique:
        title = "1 problem" if len(unique) == 1 else f"{len(unique)} problems"
        raise InputError("\n  - ".join([f"{title} in the settings:", *unique]))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    known = list(known)
    if not known:
        return "there is none to choose from"
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def install_hint(extra: str) -> str:
    return (
        f"install the {extra} extra: pip install 'ppo-anneal[{extra}]'"
        f" (in a checkout: pip install -e '.[{extra}]')"
    )


def without_credentials(text: str) -> str:
    """Blank whatever could be a user, password or token in a URI that ends `text`.

    People type passwords unescaped, so nothing is parsed: everything up to the last @ goes, and
    so does the query. Searching a message for the password itself would give it away.
    """
    if re.search(r"\b(sqlite[\w+]*|file):(///|\.|/(?!/))", text):
        return text
    found = re.search(r"://|:/|(?<![^\s='\"])(?=[^\s='\":]*:(?!/).*@)", text, re.DOTALL)
    if not found:
        return text
    scheme, rest = text[: found.end()], text[found.end() :]
    user, at, address = rest.rpartition("@")
    if re.search("[?;#]", user):  # the @ may belong to a password in the query
        return f"{scheme}***"
    if at:
        scheme += "***@"
    return scheme + re.sub(r"([?;#]).*", r"\1***", address, flags=re.DOTALL)
