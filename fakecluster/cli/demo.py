"""`fakecluster demo`"""

from __future__ import annotations

import click

from fakecluster.spec.pools import AUTOSCALERS


@click.command()
@click.option("--autoscaler", type=click.Choice(AUTOSCALERS), default="v2", show_default=True)
def command(autoscaler: str) -> None:
    """Watch a cluster scale up, cancel an infeasible task and scale to zero."""
    from fakecluster.tools.demo import run

    run(autoscaler, click.echo)
