"""The commands."""

import dataclasses
import importlib
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import click

from mapfold.cli import terminal
from mapfold.cli.jobs import JobFile
from mapfold.dataset import Dataset, column_names, naming
from mapfold.driver import explaining, sampling
from mapfold.driver.job import Job
from mapfold.errors import Error, UsageError
from mapfold.output import Output
from mapfold.settings import Settings, as_path, resolve
from mapfold.version import __version__

_GROUPS = ("fs", "sandbox")
_HELP = {"help_option_names": ["-h", "--help"]}


def _setting_options() -> list[click.Option]:
    options = []
    for field in dataclasses.fields(Settings):
        flag, kind = field.name.replace("_", "-"), field.metadata["type"]
        names = f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}"
        options.append(click.Option([names], type=kind, default=None, help=field.metadata["help"]))
    return options


class Call(NamedTuple):
    dataset: Dataset
    settings: Settings
    options: dict[str, Any]


def _parse(context: click.Context, words: Sequence[str], own: list[click.Option]) -> Call:
    """Read `JOB INPUT...` and the options of the command, the settings and the job itself."""
    own = [*own, *_setting_options()]
    valued = {name for option in own if not option.is_flag for name in option.opts}
    places = [
        i
        for i, word in enumerate(words)
        if not word.startswith("-") and (not i or words[i - 1] not in valued)
    ]
    job = JobFile(words[places[0]]) if places else None
    theirs = job.options() if job else []
    if clash := {option.name for option in own} & {option.name for option in theirs}:
        raise UsageError(
            f"The job's parameter {min(map(str, clash))} has the name of a mapfold option. Rename it."
        )
    arguments = [
        click.Argument(["_job"], metavar="JOB"),
        click.Argument(["_inputs"], nargs=-1, metavar="INPUT..."),
    ]
    text = (job and job.help) or context.command.help
    command = click.Command(None, _HELP, params=[*arguments, *theirs, *own], help=text)
    parsed = command.make_context(context.info_name, list(words), context.parent)
    assert job is not None
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in parsed.params.items()
        if parsed.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
    }

    def those(names: Sequence[Any]) -> dict[str, Any]:
        return {item.name: given[item.name] for item in names if item.name in given}

    settings = resolve(those(dataclasses.fields(Settings)))
    return Call(job.dataset(given.get("_inputs", []), those(theirs)), settings, those(own))


class _Commands(click.Group):
    """Loads the groups that have modules of their own only when they are wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*super().list_commands(ctx), *_GROUPS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _GROUPS:
            return getattr(importlib.import_module(f"mapfold.cli.{cmd_name}"), cmd_name)
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Commands, context_settings=_HELP)
@click.version_option(__version__)
def commands() -> None:
    """A fast MapReduce engine for ordinary Python functions."""


def _job_command(function: Any) -> click.Command:
    """A command that parses its words itself, as they depend on the job."""
    function = click.argument("words", nargs=-1, type=click.UNPROCESSED)(click.pass_context(function))
    return commands.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)(
        function
    )


@_job_command
def run(context: click.Context, words: Sequence[str]) -> None:
    """Run a job, and write its result.

    JOB is a Python file whose function `job` takes the inputs and returns a dataset. The keyword
    parameters of `job` become options.
    """
    own = [
        click.Option(["-o", "--output"], help="A file or folder. Default: standard output."),
        click.Option(["--key-names"], help="Names for the key's columns, with commas between."),
        click.Option(["--partition-by"], help="Columns that become folders, with commas between."),
        click.Option(["-q", "--quiet"], is_flag=True, help="Print only findings and errors."),
    ]
    dataset, settings, options = _parse(context, words, own)
    quiet, path = options.get("quiet", False), options.get("output", "-")
    bars = terminal.Bars(shown=not quiet)
    destination = terminal.results_stream(bars.close) if path == "-" else as_path("The output", path)
    key_names, partition_by = (
        options[name].split(",") if name in options else None for name in ("key_names", "partition_by")
    )
    output = Output(destination, naming(key_names), settings, column_names("partition_by", partition_by))
    with terminal.prints_to_stderr(), closing(bars):
        job = Job(dataset.node, settings, bars)
        try:
            job.write(output)
        except BrokenPipeError:
            context.exit(128 + signal.SIGPIPE)
    untold = [finding for finding in job.report.findings if finding not in bars.announced]
    for text in untold if quiet else [dataclasses.replace(job.report, findings=untold)]:
        terminal.say(text)


@_job_command
def check(context: click.Context, words: Sequence[str]) -> None:
    """Look for wrong merges and impure mappers on a sample. Exit with 1 on a finding."""
    dataset, settings, _ = _parse(context, words, [])
    with terminal.prints_to_stderr():
        findings = sampling.check(dataset.node, settings)
    click.echo(
        terminal.printable("\n".join(map(str, findings)) or "No finding on this sample, which is no proof.")
    )
    context.exit(1 if findings else 0)


@_job_command
def explain(context: click.Context, words: Sequence[str]) -> None:
    """Estimate a job's steps, keys, shuffle and time from a sample."""
    dataset, settings, _ = _parse(context, words, [])
    with terminal.prints_to_stderr():
        explanation = explaining.explain(dataset.node, settings)
    click.echo(terminal.printable(str(explanation)))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(commands.main(prog_name="mapfold", standalone_mode=False))
    except Error as error:
        terminal.say(f"{type(error).__name__}: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except click.ClickException as error:
        terminal.say(error.format_message())
        sys.exit(error.exit_code)
    except click.Abort as error:
        terminal.say(f"Interrupted. {error.__cause__ or ''}".strip())
        sys.exit(130)
