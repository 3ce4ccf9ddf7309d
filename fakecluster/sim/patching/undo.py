"""One undo stack for every patch."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, MutableMapping
from importlib import metadata
from types import ModuleType
from typing import Any

from fakecluster.errors import FakeClusterError
from fakecluster.sim.patching.import_hooks import ImportHooks

_ABSENT = object()


class MissingTargets(FakeClusterError):
    """The installed packages lack what we patch. Its arguments are "module:name" targets."""

    def __str__(self) -> str:
        packages = dict.fromkeys(map(_package_and_version, self.args))
        installed = " and ".join(" ".join(each) for each in packages)
        names = ", ".join(target.replace(":", ".") for target in self.args)
        return (
            f"fakecluster must replace {names} to simulate Ray, but {installed} has no such name.\n"
            "  If it was renamed or removed, make the same change in fakecluster."
            + self.release_note
        )


def _package_and_version(target: str) -> tuple[str, str]:
    package = re.split("[.:]", target)[0]
    if package in sys.stdlib_module_names:
        return "Python", sys.version.split()[0]
    # A package that is still being imported may not have set it yet.
    version = getattr(sys.modules.get(package), "__version__", None) or metadata.version(package)
    return "Ray" if package == "ray" else package, str(version)


def release_of(target: str) -> tuple[int, ...]:
    """Major and minor number of the imported package, or the Python, that a target belongs to."""
    return tuple(map(int, re.findall(r"\d+", _package_and_version(target)[1])[:2]))


def require(owner: Any, name: str) -> Any:
    """What a patch is about to replace. Without it, the patch would quietly do nothing."""
    try:
        return getattr(owner, name)
    except AttributeError:
        raise MissingTargets(f"{_name_of(owner)}.{name}") from None


def _name_of(owner: Any) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    kind = owner if isinstance(owner, type) else type(owner)
    return f"{kind.__module__}.{kind.__qualname__}"


class Patches(contextlib.ExitStack):
    """Closing it undoes all its patches, newest first, even if one of them fails."""

    _missing: list[str] | None = None  # while they are gathered
    _imports: ImportHooks | None = None

    @property
    def imports(self) -> ImportHooks:
        """Hooks that last as long as these patches."""
        if self._imports is None:
            self._imports = ImportHooks()
            sys.meta_path.insert(0, self._imports)
            self.callback(sys.meta_path.remove, self._imports)
            self.callback(delattr, self, "_imports")
        return self._imports

    def report_missing(self, error: MissingTargets) -> None:
        if self._missing is None:
            raise error
        self._missing += error.args

    @contextlib.contextmanager
    def gathering_missing(self) -> Iterator[None]:
        """Raise one error at the end, for all the targets that are found missing meanwhile."""
        missing: list[str] = []
        self._missing = missing
        try:
            yield
        finally:
            self._missing = None
            if missing:
                raise MissingTargets(*missing)

    def attribute(self, owner: Any, name: str, value: object) -> None:
        require(owner, name)
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if previous is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, previous)

    def item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        previous = mapping.get(key, _ABSENT)
        mapping[key] = value
        if previous is _ABSENT:
            self.callback(mapping.pop, key, None)
        else:
            self.callback(mapping.__setitem__, key, previous)
