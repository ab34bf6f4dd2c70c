"""The `freshspan` command. Each subcommand is the function of its name, in the module of its name."""

from importlib import import_module

import click

from freshspan.cli.ending import ending_plainly

COMMANDS = ("demo", "show", "restore", "bound", "report", "proxy")


class _Commands(click.Group):
    """Imports a subcommand only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        with ending_plainly():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="freshspan")
def main() -> None:
    """Shrink agent traces, and get any prompt back exactly."""
