"""Refuses a runtime_env's archive that would fill the disk, before any of it is unpacked."""

from __future__ import annotations

import itertools
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.patching.table import PatchTable

PATCHES = PatchTable()
_MAX_RATIO = 100  # code shrinks to about a fifth
_HARMLESS_BYTES = 64 * 2**20


def check_zip(path: str) -> None:
    # Python unpacks no more of a member than the archive's directory says that it has.
    with zipfile.ZipFile(path) as archive:
        _check_sizes(path, (member.file_size for member in archive.infolist()))


def _check_sizes(path: str, sizes: Iterable[int]) -> None:
    most = max(_HARMLESS_BYTES, _MAX_RATIO * os.path.getsize(path))
    if any(total > most for total in itertools.accumulate(sizes)):
        raise NotSimulated(
            f"The runtime_env's archive {os.path.basename(path)} unpacks to more than {_MAX_RATIO} "
            "times its size, and each simulated node would unpack it on this machine.\n"
            "  Leave its large files out."
        )


@PATCHES.function("ray._private.runtime_env.packaging:unzip_package")
def _unzip(package_path: str, *args: Any, original: Callable[..., None], **kwargs: Any) -> None:
    """Ray unpacks a zip of any size."""
    check_zip(package_path)
    original(package_path, *args, **kwargs)


@PATCHES.function("ray._private.runtime_env.packaging:untar_package", optional=True)
def _untar(package_path: str, *args: Any, original: Callable[..., None], **kwargs: Any) -> None:
    """Ray unpacks a tar file of any size."""
    with tarfile.open(package_path) as archive:
        _check_sizes(package_path, (member.size for member in archive))
    original(package_path, *args, **kwargs)
