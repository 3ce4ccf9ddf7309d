"""`fakecluster up`."""

from __future__ import annotations

import contextlib
import shlex
from pathlib import Path

import click

from fakecluster.cli.options import load_cluster, setting_options
from fakecluster.cli.parameters import Parsed
from fakecluster.cli.replay_options import print_lines
from fakecluster.cli.signals import until_signalled
from fakecluster.spec.settings import ClusterSettings
from fakecluster.spec.units import number_or_nan

_MAX_SPEED = 100_000


def _parse_speed(text: str) -> float:
    speed = number_or_nan(text.lower().removesuffix("x"))
    if not 0 < speed <= _MAX_SPEED:
        raise ValueError(f"write a number above 0 and up to {_MAX_SPEED}, not {text!r}")
    return speed


@click.command("up")
@click.argument("file")
@click.argument("workload", required=False)
@click.argument("arguments", nargs=-1, metavar="[-- SCRIPT_ARGUMENTS...]")
@click.option(
    "--speed",
    type=Parsed(_parse_speed),
    default="1",
    show_default=True,
    metavar="N",
    help="Virtual seconds in each real second.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port of /metrics, on 127.0.0.1.  [default: a free one]",
)
@click.option("--name", metavar="NAME", help="What other commands call it.  [default: the file's]")
@setting_options(ClusterSettings)
def command(
    file: str,
    workload: str | None,
    arguments: tuple[str, ...],
    speed: float,
    port: int,
    name: str | None,
    settings: ClusterSettings,
) -> None:
    """Keep a simulated cluster running, to look at.

    It prints what happens, and serves the autoscaler's metrics, until Ctrl-C. Use status, submit
    and inject from another terminal. WORKLOAD is any that `fakecluster run` takes.
    """
    from fakecluster.tools.live import directory
    from fakecluster.tools.live.control import ControlPort

    with (
        until_signalled() as is_stopping,
        directory.new_entry(name, "cluster" if file == "-" else Path(file).stem) as entry,
        contextlib.closing(ControlPort(entry)) as control,
    ):
        entry.publish()  # first, so that a command which follows at once waits for the cluster
        from fakecluster.tools.live.server import UpSettings, keep_running
        from fakecluster.tools.replay.scenario import Scenario, read_work

        cluster = load_cluster(file, settings).unless_capped()
        work = Scenario.of(cluster, read_work(workload, arguments)).work if workload else None
        for note in getattr(work, "notes", ()):
            print_lines(f"note: {note}", err=True)

        def greet(metrics_url: str) -> None:
            which = f" --name {shlex.quote(entry.name)}" if len(directory.running()) > 1 else ""
            autoscaler = cluster.spec.autoscaler or "off"
            print_lines(
                f'Cluster "{entry.name}" is up: autoscaler {autoscaler}, speed {speed:g}.\n'
                f"Metrics: {metrics_url}\n"
                "From another terminal:\n"
                f"  fakecluster status{which} --watch\n"
                f"  fakecluster submit{which} --task CPU=1 --count 20 --for 5m\n"
                f"  fakecluster inject{which} stockout for=10m\n"
                "Ctrl-C stops it.\n"
            )

        launch = UpSettings(
            spec=cluster.spec, work=work, speed=speed, port=port, seed=settings.get("seed", 0)
        )
        keep_running(entry, control, launch, greet, print_lines, is_stopping)
