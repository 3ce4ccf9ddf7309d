"""The `ray` command that a test's subprocesses find: Ray's own, less `start` and `stop`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

import click

from fakecluster.backends.real import bytecode
from fakecluster.backends.real.keeper import python_path

_REFUSED = {
    "stop": "it would end every Ray on this machine. The cluster ends with its test.",
    "start": "it would bind fixed ports and outlive the test. Use ray.cluster_utils.Cluster.",
}


def install(folder: Path) -> None:
    """Write the command into `folder`, which the caller puts first on PATH."""
    folder.mkdir()
    script = folder / "ray"
    env = {"PYTHONPATH": python_path(), **bytecode.environment()}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    script.write_text(
        f'#!/bin/sh\n{exports}exec {shlex.quote(sys.executable)} -m {__name__} "$@"\n'
    )
    script.chmod(0o700)


def _refusal(name: str) -> click.Command:
    def refuse() -> None:
        raise click.ClickException(f"fakecluster does not run `ray {name}`: {_REFUSED[name]}")

    anything = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, context_settings=anything, callback=refuse)


if __name__ == "__main__":
    from ray.scripts.scripts import cli

    for refused in _REFUSED:
        cli.add_command(_refusal(refused))
    cli(prog_name="ray")
