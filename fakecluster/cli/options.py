"""The flags of the table of settings, and reading a cluster file as they say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from fakecluster.cli.parameters import Option, Parsed, bundled, split_pair
from fakecluster.errors import Problem
from fakecluster.formats.values import printable
from fakecluster.spec import system
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.settings import TABLE, ClusterSettings, RunSettings

if TYPE_CHECKING:
    from fakecluster.formats.clusters import ClusterFile
    from fakecluster.formats.source import Source

Axis = tuple[str, str | None]  # a setting, and its key if it is a mapping


def setting_options(kind: type, *, as_axes: bool = False) -> Option:
    """Add a flag for each key of one of the table's dictionaries, given as `settings`.

    With `as_axes` a flag takes several values, and `settings` has a list of them for each Axis.
    """

    def gather(**by_name: list[tuple[str | None, Any]]) -> object:
        axes: dict[Axis, list[Any]] = {}
        for name, pairs in by_name.items():
            for key, value in pairs:
                earlier = axes.get((name, key), []) if as_axes and TABLE[name].is_axis else []
                axes[name, key] = earlier if value in earlier else [*earlier, value]
        return axes if as_axes else settings_at({axis: last for axis, [last] in axes.items()})

    options = [_option(name, as_axes) for name in kind.__annotations__]
    return lambda command: bundled(command, options, "settings", gather, kind.__annotations__)


def settings_at(point: Mapping[Axis, Any]) -> RunSettings:
    """The settings that one value on each axis makes."""
    settings: dict[str, Any] = {}
    for (name, key), value in point.items():
        is_mapping = "=" in TABLE[name].usage
        settings[name] = {**settings.get(name, {}), key: value} if is_mapping else value
    return cast(RunSettings, settings)


def _option(name: str, as_axes: bool) -> Option:
    """A flag whose value is a list of pairs: a key or None, and a value."""
    setting = TABLE[name]
    flag, _, metavar = setting.usage.partition(" ")
    takes_several = as_axes and setting.is_axis

    def pairs(_: click.Context, option: click.Parameter, given: Any) -> list[tuple[Any, Any]]:
        if not metavar or metavar.endswith("..."):
            return [] if given in (None, ()) else [(None, given)]
        parse, found = Parsed(setting.parse), list[tuple[Any, Any]]()
        for text in given:
            key = None
            if metavar.startswith("["):  # the key is optional, and its value has no =
                key, _equals, text = text.rpartition("=")
            elif "=" in metavar:
                key, text = split_pair(text, option)
            values = _listed(text) if takes_several else [text]
            found += [(key or None, parse(value, option)) for value in values]
        return found

    if not metavar:
        return click.option(
            flag, name, is_flag=True, default=None, callback=pairs, help=setting.help
        )
    text = setting.help + " Repeatable." * ("=" in metavar or "..." in metavar)
    shown = metavar + ",..." * takes_several
    return click.option(flag, name, multiple=True, metavar=shown, callback=pairs, help=text)


def _listed(text: str) -> list[str]:
    """The values between commas. A list or a mapping in brackets is one, and `\\,` is a comma."""
    parts = [text] if text.startswith(("{", "[")) else re.split(r"(?<!\\),", text)
    return [part.replace("\\,", ",").strip() for part in parts]


def load_cluster(path: str | Source, settings: ClusterSettings) -> ClusterFile:
    """Read a cluster file as the settings say, and print its notes and warnings to stderr."""
    from fakecluster.formats.clusters import read_with_settings

    file = read_with_settings(path, settings)
    announce([file])
    return file


def announce(files: Sequence[ClusterFile]) -> None:
    """Print the notes and warnings of these files to stderr, each once."""
    for note in dict.fromkeys(f"{file.name}: {note}" for file in files for note in file.notes):
        click.echo(f"note: {note}", err=True)
    print_warnings(warning for file in files for warning in file.warnings)
    _announce_shell(files[0].spec)


def _announce_shell(spec: ClusterSpec) -> None:
    """Name the shell's variables that steer the run. Ray's processes would inherit them too."""
    from fakecluster.formats.clusters.environment import autoscaler_settings

    names = [name for name in autoscaler_settings(os.environ) if name not in spec.autoscaler_env]
    config = system.obeyed(system.in_environment(os.environ))
    names += [f"RAY_{name}" for name in config if name not in spec.system_config]
    if names:
        given = printable(", ".join(f"{name}={os.environ[name]}" for name in names), 1000)
        click.echo(f"note: taken from your environment: {given}", err=True)


def print_warnings(problems: Iterable[Problem]) -> None:
    """Print to stderr what does not stop the command."""
    for problem in dict.fromkeys(problems):
        click.echo(f"warning: {problem}", err=True)
