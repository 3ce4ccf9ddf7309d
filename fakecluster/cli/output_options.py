"""What `check` and `review` share: the forms in which they print."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import click

from fakecluster.cli.parameters import Command, bundled


@dataclass(frozen=True)
class Output:
    """What the options said."""

    as_json: bool
    markdown: bool
    github: bool

    def __post_init__(self) -> None:
        if self.as_json and self.markdown:
            raise click.UsageError("Give --json or --markdown, not both.")

    @property
    def is_text(self) -> bool:
        return not (self.as_json or self.markdown)

    def annotate(self, annotations: Iterable[str]) -> None:
        """Print them if they were asked for. GitHub's runner reads both streams."""
        for line in annotations if self.github else ():
            click.echo(line, err=not self.is_text)


def output_options(command: Command) -> Command:
    """Add --json, --markdown and --github, which reach the command as `output`."""
    options = [
        click.option("--json", "as_json", is_flag=True, help="Print JSON, also for bad input."),
        click.option("--markdown", is_flag=True, help="Print a comment for a pull request."),
        click.option("--github", is_flag=True, help="Also print annotations for GitHub Actions."),
    ]
    return bundled(command, options, "output", Output, ("as_json", "markdown", "github"))
