"""`fakecluster status`."""

from __future__ import annotations

import dataclasses
import json

import click

from fakecluster.cli.live_options import name_option
from fakecluster.cli.parameters import DURATION
from fakecluster.cli.replay_options import print_lines
from fakecluster.cli.signals import until_signalled


@click.command("status")
@click.argument("run_file", required=False)
@click.option(
    "--at",
    "at_s",
    type=DURATION,
    metavar="TIME",
    help="The moment of a saved run, such as 5m.  [default: its end]",
)
@click.option("-v", "--verbose", is_flag=True, help="Show each node, as `ray status -v` does.")
@click.option("--watch", is_flag=True, help="Show it again every second, until Ctrl-C.")
@name_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON: with --watch, a line each time.")
def command(
    run_file: str | None,
    at_s: float | None,
    verbose: bool,
    watch: bool,
    name: str | None,
    as_json: bool,
) -> None:
    """Show the status of a running cluster, or of a saved run.

    With no arguments, it finds the cluster that `fakecluster up` is running. RUN_FILE is what
    `fakecluster run --save` wrote.
    """
    if run_file is None:
        if at_s is not None:
            raise click.UsageError("--at needs a saved run: fakecluster status run.json --at 5m.")
        _show_running(name, verbose, watch, as_json)
    elif watch or name is not None:
        raise click.UsageError("--watch and --name are for a running cluster, not a saved run.")
    else:
        from fakecluster.report.saved_status import status_at

        status = status_at(run_file, at_s, verbose)
        if as_json:
            click.echo(json.dumps(dataclasses.asdict(status), indent=2))
        else:
            print_lines(status.text.rstrip().expandtabs())


def _show_running(name: str | None, verbose: bool, watch: bool, as_json: bool) -> None:
    from fakecluster.tools.live.directory import find
    from fakecluster.tools.live.watch import answers, page, screen

    updates = answers(find(name, "status"), verbose)
    if not watch:
        answer = next(updates)
        if as_json:
            click.echo(json.dumps(answer["status"], indent=2))
        else:
            print_lines(page(answer).expandtabs())
    elif as_json:
        with until_signalled():
            for answer in updates:
                click.echo(json.dumps(answer["status"]))
    else:
        with until_signalled(), screen() as show:
            for answer in updates:
                show(f"{page(answer)}\n\n{answer['events']}")
