"""The command group: finds subcommands lazily, and turns errors into exit codes."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator

import click

from fakecluster.cli.signals import Interrupt, interruptible
from fakecluster.errors import FakeClusterError, InputError, UnknownName
from fakecluster.rayside import versions

BAD_INPUT = 2

# Each is `command` in the module of its name. The summaries stand here so that --help loads none.
COMMANDS = {
    "demo": "Watch a cluster scale up, cancel an infeasible task and scale to zero.",
    "inspect": "Show a cluster file's pools and size.",
    "explain": "Say what a cluster launches for some work, or why it never will.",
    "check": "Check that every pool scales up and back down.",
    "review": "Say what a change to a cluster file does.",
    "up": "Keep a simulated cluster running, to look at.",
    "status": "Show the status of a running cluster, or of a saved run.",
    "submit": "Add demand to a running cluster.",
    "inject": "Add a fault to a running cluster.",
    "run": "Replay a workload: makespan, waiting time and cost.",
    "compare": "Replay a workload under several settings.",
    "recommend": "Find the cheapest settings that meet your expectations.",
    "fuzz": "Search random scenarios for broken invariants.",
    "diff": "Run random scenarios on the simulator and on real Ray, and compare.",
    "schedule": "Compare deadline- and price-aware workflow policies.",
    "steps": "Find the slow rank and the slow link in a training trace.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _ending_with_exit_code(ctx):  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        if sys.stdout is None:  # it was closed, as by >&-
            sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        with _ending_with_exit_code(ctx), interruptible():
            versions.check_supported(lambda text: click.echo(f"warning: {text}", err=True))
            result = super().invoke(ctx)
            sys.stdout.flush()  # a full disk or a closed pipe must show here, not at exit
            return result


@contextlib.contextmanager
def _ending_with_exit_code(ctx: click.Context) -> Iterator[None]:
    try:
        yield
        return
    except (InputError, UnknownName) as error:
        message, code = str(error), BAD_INPUT
    except FakeClusterError as error:
        message, code = f"{type(error).__name__}: {error}", 1
    except KeyboardInterrupt as error:
        number = error.number if isinstance(error, Interrupt) else signal.SIGINT
        message, code = "Interrupted.", 128 + number
    except BrokenPipeError:
        message, code = "", 128 + signal.SIGPIPE
    except OSError as error:
        message, code = f"{error.filename or 'fakecluster'}: {error.strerror or error}", 1
    with contextlib.suppress(OSError):
        click.echo(message, err=True, nl=bool(message))
    _discard_unwritable_output()
    ctx.exit(code)


def _discard_unwritable_output() -> None:
    """Keep Python from failing again when it flushes a broken stream at exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fakecluster")
def main() -> None:
    """Run Ray's own autoscaler on simulated nodes and a virtual clock.

    Exit codes: 0 all is well, 1 a check or a run failed, 2 bad input.
    """
