"""The cluster files that differ between a commit and the working tree."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters.read import MAX_BYTES
from fakecluster.formats.source import Source, decode_source
from fakecluster.formats.values import printable, quoted
from fakecluster.tools.check.search import (
    holds_cluster,
    is_data_file,
    seems_a_cluster,
    source_if_cluster,
)

_REGULAR_FILE = "100"  # how its mode begins. Links and submodules have other modes


@dataclass(frozen=True)
class ChangedFile:
    """Both versions of a file. One that does not exist, or holds no cluster, is None."""

    old: Source | None
    new: Source | None
    problems: Sequence[Problem] = ()  # if the text of a version could not be had


@dataclass(frozen=True)
class _Entry:
    """A file that git says has changed. Paths are absolute."""

    old_path: Path | None
    old_blob: str
    new_path: Path | None


def changed_files(
    ref: str, paths: Sequence[str], variables: Mapping[str, object]
) -> Iterator[ChangedFile]:
    """Yields those under `paths`, also if they are new, deleted, renamed or not yet tracked.

    As in a pull request, the old version is that of the commit at which HEAD left `ref`.
    """
    by_root: dict[Path, list[Path]] = {}
    for path in paths:
        whole = Path(path).resolve()
        by_root.setdefault(_root(whole, path), []).append(whole)
    for root, wanted in by_root.items():
        base = _base_commit(root, ref)
        for whole in wanted:
            if not (whole.exists() or _git(root, "ls-tree", base, "--", str(whole))):
                cause = f"there is no such file or folder, here or in {quoted(ref)}."
                raise InputError(Problem(os.path.relpath(whole), cause, "Check the path."))
        entries = sorted(_entries(root, base, wanted), key=lambda e: str(e.new_path or e.old_path))
        for entry in entries:
            sides = [path for path in (entry.old_path, entry.new_path) if path]
            if not any(path in wanted or is_data_file(path.name) for path in sides):
                continue
            try:
                old = _old_source(root, ref, entry, variables)
                path = os.path.relpath(entry.new_path) if entry.new_path else ""
                new = source_if_cluster(path, variables) if path else None
            except InputError as error:
                yield ChangedFile(None, None, error.problems)
                continue
            if old or new:
                yield ChangedFile(old, new)


def _root(path: Path, given: str) -> Path:
    folder = next(each for each in (path, *path.parents) if each.is_dir())
    try:
        return Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").rstrip(b"\n")))
    except InputError as error:
        cause, remedy = error.problems[0].cause, "--base needs a path in a git working tree."
        raise InputError(Problem(given, cause, remedy)) from None


def _base_commit(root: Path, ref: str) -> str:
    try:
        named = ("--verify", "--end-of-options", f"{ref}^{{commit}}")
        commit = _git(root, "rev-parse", *named).decode().strip()
    except InputError:
        remedy = "Fetch it first. With actions/checkout, set fetch-depth: 0."
        raise InputError(Problem("--base", f"git knows no commit {quoted(ref)}.", remedy)) from None
    try:
        return _git(root, "merge-base", commit, "HEAD").decode().strip()
    except InputError:  # a shallow clone has none of the history that they share
        return commit


def _entries(root: Path, base: str, paths: Sequence[Path]) -> Iterator[_Entry]:
    under = ("--", *map(str, paths))
    options = ("--raw", "-z", "--no-abbrev", "--find-renames", "--no-relative")
    fields = iter(os.fsdecode(_git(root, "diff", *options, base, *under)).split("\0")[:-1])
    entries = {}
    for facts in fields:
        old_mode, new_mode, blob, _, status = facts.removeprefix(":").split()
        old = root / next(fields)
        new = root / next(fields) if status[0] in "RC" else old
        was_file, is_file = (mode.startswith(_REGULAR_FILE) for mode in (old_mode, new_mode))
        entries[new] = _Entry(old if was_file else None, blob, new if is_file else None)
    untracked = _git(root, "ls-files", "-z", "--others", "--exclude-standard", *under)
    for path in (root / name for name in os.fsdecode(untracked).split("\0")[:-1]):
        if path.is_file() and not path.is_symlink():
            known = entries.get(path, _Entry(None, "", None))  # as after `git rm --cached`
            entries[path] = _Entry(known.old_path, known.old_blob, path)
    yield from entries.values()


def _old_source(
    root: Path, ref: str, entry: _Entry, variables: Mapping[str, object]
) -> Source | None:
    if entry.old_path is None:
        return None
    name = f"{ref}:{os.path.relpath(entry.old_path)}"
    data = _git(root, "cat-file", "blob", entry.old_blob, about=name)
    try:
        if len(data) > MAX_BYTES:
            raise InputError(Problem(name, "the file is too large to be read."))
        source = decode_source(name, data)
    except InputError:
        if seems_a_cluster(data):
            raise
        return None
    return source if holds_cluster(source, variables) else None


def _git(folder: Path, *arguments: str, about: str = "--base") -> bytes:
    """What git prints. Raises an InputError with git's own words if it fails."""
    command = ["git", "--literal-pathspecs", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise InputError(Problem(about, "git is not installed.")) from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise InputError(Problem(about, f"git says: {printable(said, 300)}"))
    return done.stdout
