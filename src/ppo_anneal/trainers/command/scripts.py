"""The program and the scripts that a command names, as far as that shows before it runs."""

import ast
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ppo_anneal.errors import InputError
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.input_names import content_digest, name_of_path

SMALL_FILE_BYTES = 1 << 20


def scripts_in(arguments: Sequence[str]) -> list[Path]:
    """Return the .py and .sh files. The first must exist, but a later one may be an output."""
    if arguments[1:] and _is_script(arguments[1]) and not os.path.isfile(arguments[1]):
        raise InputError(f"trainer.command names {arguments[1]}, which is not in {Path.cwd()}")
    scripts = [word for word in arguments[1:] if _is_script(word) and os.path.isfile(word)]
    return [Path(os.path.abspath(script)) for script in scripts]


def _is_script(word: str) -> bool:
    return word.endswith((".py", ".sh")) and not word.startswith("-")


def program_digest(program: str) -> str:
    """Digest the program and its place, since all virtual environments share one Python file."""
    found = shutil.which(program)
    if not found:
        hint = ": to set a variable, start with `env`" if "=" in program else ""
        raise InputError(f"trainer.command starts with {program}, which is no program here{hint}")
    path = Path(found).absolute()
    if path.parent == Path(sysconfig.get_path("scripts")):
        return digest(sys.version_info[:2])  # beside our own Python, as on a colleague's machine
    return digest(name_of_path("file", path), content_digest(path))


def may_call_current_run(arguments: Sequence[str]) -> bool:
    """This is False only for Python code that never mentions ppo_anneal, in its arguments, in a
    file that they name, or in what it imports from the project. Otherwise a run will show it."""
    scripts = scripts_in(arguments)
    if any("ppo_anneal" in word for word in arguments):
        return True
    if any(script.suffix == ".sh" for script in scripts):
        return True
    folders = [*(script.parent for script in scripts), Path.cwd(), Path.cwd() / "src"]
    for flag, module in pairwise(arguments):
        if flag == "-m":
            scripts += _source_files(module, [*folders, *map(Path, sys.path)])
    if not scripts:
        return True
    named = [Path(word) for word in arguments[1:] if os.path.isfile(word)]
    waiting = scripts + [file for file in named if file.stat().st_size < SMALL_FILE_BYTES]
    seen = set[Path]()
    while waiting:
        file = waiting.pop()
        if file in seen:
            continue
        seen.add(file)
        source = file.read_bytes()
        if b"ppo_anneal" in source:
            return True
        for module in _imported_modules(source):
            waiting += _source_files(module, [file.parent, *folders])
    return False


def _imported_modules(source: bytes) -> set[str]:
    names = set()
    with suppress(SyntaxError, ValueError):  # it may be no Python, or for another version
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module:
                names.add(node.module)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names.update(alias.name for alias in node.names)
    return names - {"*"}


def _source_files(module: str, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the files of the whole package that the module is part of."""
    package = module.partition(".")[0]
    if package.isidentifier():
        for folder in folders:
            yield from folder.glob(f"{package}.py")
            yield from folder.glob(f"{package}/**/*.py")
