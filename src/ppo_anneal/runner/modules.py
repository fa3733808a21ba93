"""Follow a module's imports to all the user's code that it runs, and the packages that it uses.

The source is read rather than run, so an import inside a function counts too, and the result does
not depend on what this process happens to have imported.
"""

import ast
import importlib.util
import re
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from ppo_anneal.runner.digests import LIBRARIES, file_digest

KEYED_ELSEWHERE = ("ppo_anneal", "__main__", *LIBRARIES)
REFERENCE = re.compile(r"[\w.]+:[\w./-]+")  # an entry point, or an id such as shop:Shop-v0
SIMULATORS = {"gymnasium.envs.box2d": "Box2D", "gymnasium.envs.mujoco": "mujoco"}


def module_versions(roots: Iterable[str]) -> dict[str, str]:
    """A digest for each module of the user's, and a version for each installed package.

    An installed module among the `roots` gets both, and so do the packages that it requires.
    """
    roots = set(roots)
    waiting = sorted(
        roots
        | {used for name, used in SIMULATORS.items() if any(r.startswith(name) for r in roots)}
    )
    seen, found = set[str](), dict[str, str]()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or not top or top in KEYED_ELSEWHERE or top in sys.stdlib_module_names:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])  # importing it runs its package's __init__
        if not (spec := _find(name)):
            continue
        file = Path(spec.origin) if spec.origin and Path(spec.origin).is_file() else None
        versions = _versions(top, _in_site_packages(spec))
        found |= versions
        installed = bool(versions) and _in_site_packages(spec)
        if file and (name in roots or not installed):
            found[f"module {name}"] = file_digest(file)
            waiting += imports_in(file, spec.parent or "") if file.suffix == ".py" else ()
    return dict(sorted(found.items()))


def _find(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this imports no parent."""
    parent = name.rpartition(".")[0]
    with suppress(ImportError, ValueError, KeyError):
        if not parent or name in sys.modules:
            return importlib.util.find_spec(name)
        if (above := _find(parent)) and above.submodule_search_locations:
            return PathFinder.find_spec(name, list(above.submodule_search_locations))
    return None


def _in_site_packages(spec: ModuleSpec) -> bool:
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return "site-packages" in place.parts or any(map(place.is_relative_to, folders))


_distributions = cache(metadata.packages_distributions)  # it reads every package's file list


def _versions(top: str, search: bool) -> dict[str, str]:
    """Of the distribution that provides a top-level module, and of those that it requires."""
    try:
        providers = [metadata.distribution(top)]
    except metadata.PackageNotFoundError:
        providers = [*map(metadata.distribution, _distributions().get(top, ()))] if search else []
    versions = {}
    for provider in providers:
        versions[f"package {provider.name}"] = provider.version
        for requirement in provider.requires or ():
            name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(metadata.PackageNotFoundError):
                if "extra ==" not in requirement:
                    versions[f"package {name}"] = metadata.version(name)
    return versions


def imports_in(file: Path, package: str) -> Iterator[str]:
    """Names that may be modules: those imported, and those in entry points or `import_module`."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # importing it will say so
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (base, *(f"{base}.{alias.name}" for alias in names))
            case ast.Constant(value=str(text)) if REFERENCE.fullmatch(text):
                yield text.partition(":")[0]
            case ast.Call(func=function, args=[ast.Constant(value=str(text)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    with suppress(ImportError):
                        yield importlib.util.resolve_name(text, package)
