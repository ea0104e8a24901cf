"""The `mcp-acceptance` command. Each subcommand is the function of its own name in the module of that name."""

import sys
from importlib import import_module

import click

from mcp_acceptance import __version__
from mcp_acceptance.model.errors import EXIT_INCOMPLETE, EXIT_SUITE_BUG, EXIT_USAGE, NoVerdict, UsageError
lazy from mcp_acceptance.reports.text import escape_control_characters

_COMMANDS = (
    "calibrate",
    "checks",
    "cleanup",
    "diff",
    "doctor",
    "init",
    "inspect",
    "login",
    "report",
    "run",
    "serve",
    "upstream",
)
_EXIT_INTERRUPTED = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in _COMMANDS else None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def commands() -> None:
    """Decide whether an MCP server is fit to buy."""


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="mcp-acceptance", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(EXIT_USAGE)
    except (UsageError, NoVerdict) as error:
        click.echo(f"Error: {escape_control_characters(str(error))}", err=True)
        sys.exit(EXIT_USAGE if isinstance(error, UsageError) else EXIT_INCOMPLETE)
    except click.Abort:
        sys.exit(_EXIT_INTERRUPTED)
    except Exception as error:
        # Python's own exit status for this is 1, which here means that the target was rejected.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(EXIT_SUITE_BUG)
