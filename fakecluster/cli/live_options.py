"""What the commands that talk to a running cluster share."""

from __future__ import annotations

import click

from fakecluster.cli.replay_options import print_lines

name_option = click.option(
    "--name", metavar="NAME", help="Which cluster, by name or process id, if several are running."
)


def tell(name: str | None, action: str, **arguments: object) -> None:
    """Have the running cluster do something, and print what it did."""
    from fakecluster.tools.live.control import ask
    from fakecluster.tools.live.directory import find

    entry = find(name, str(click.get_current_context().command.name))
    print_lines(ask(entry, action, **arguments)["text"])
