"""`fakecluster inject`."""

from __future__ import annotations

import click

from fakecluster.cli.live_options import name_option, tell
from fakecluster.formats.faults import FAULT_KINDS


@click.command("inject", epilog=f"The kinds are {', '.join(FAULT_KINDS)}.")
@click.argument("words", nargs=-1, metavar="KIND [KEY=VALUE]...")
@click.option("--heal", is_flag=True, help="End all injected faults, and call off those to come.")
@name_option
def command(words: tuple[str, ...], heal: bool, name: str | None) -> None:
    """Add a fault to a running cluster.

    The keys are those of a fault in a workload file. `at` delays it, and `for` heals it later.

    \b
      fakecluster inject stockout pool=gpu for=10m
      fakecluster inject preempt node=gpu-1 notice=2m
      fakecluster inject config_change gpu.max_workers=1
    """
    from fakecluster.tools.live.fault_words import parse_fault

    if heal == bool(words):
        raise click.UsageError("Give a fault, such as `stockout pool=gpu`, or else --heal.")
    if heal:
        tell(name, "heal")
    else:
        parse_fault(words)  # a mistake shows even if no cluster is running
        tell(name, "inject", words=words)
