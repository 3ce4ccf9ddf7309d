"""`fakecluster inspect`."""

from __future__ import annotations

import json

import click

from fakecluster.analysis.sizing import CLOUDS
from fakecluster.cli.options import load_cluster, print_warnings, setting_options
from fakecluster.spec.settings import ClusterSettings, FileSettings


@click.command("inspect")
@click.argument("file")
@setting_options(FileSettings)
@click.option(
    "--cloud",
    type=click.Choice(CLOUDS),
    help="Whose concurrency groups to use.  [default: gce for GCP machines, else aws]",
)
@click.option("--keys", is_flag=True, help="List every key: used, harmless or not simulated.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(
    file: str, settings: ClusterSettings, cloud: str | None, keys: bool, as_json: bool
) -> None:
    """Show a cluster file's pools and size, and what is not simulated of it.

    FILE is a KubeRay manifest, values for the ray-cluster Helm chart, a launcher file or an
    Anyscale compute config, in YAML or JSON; - is standard input. The size is that of the
    machines: the head plus each pool at its maximum.
    """
    from fakecluster.report import cluster_file as report

    cluster = load_cluster(file, settings)
    sizing = cluster.sizing(cloud)
    print_warnings(report.sizing_warnings(cluster, sizing))
    if as_json:
        listed = {"keys": report.keys_as_json(cluster)} if keys else {}
        click.echo(json.dumps(report.as_json(cluster, sizing) | listed, indent=2))
    else:
        click.echo(report.as_text(cluster, sizing))
        click.echo(report.keys_as_text(cluster, keys))
