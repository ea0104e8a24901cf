"""`mcp-acceptance inspect`."""

import click

lazy from mcp_acceptance.onboarding import inspection


@click.command()
@click.argument("source", metavar="URL|PROFILE")
@click.option("--tool", "tool_name", metavar="NAME", help="Show this tool's whole definition.")
@click.option(
    "--call", nargs=2, metavar="TOOL JSON", help="Really call a tool; show the exchange and the response's kind."
)
@click.option("--as", "role", default="owner", metavar="IDENTITY", help="One of the profile's. Default: owner.")
@click.option("--revision", metavar="DATE", help="Default: the newest that is served.")
@click.option("--json", "as_json", is_flag=True, help="Print the listings as JSON.")
@click.option("--unmasked", is_flag=True, help="Show the tenant's data in a result and in resource names.")
def inspect(
    source: str,
    tool_name: str | None,
    call: tuple[str, str] | None,
    role: str,
    revision: str | None,
    as_json: bool,
    unmasked: bool,
) -> None:
    """Show a server's tools, resources and prompts. Only --call calls a tool.

    With a URL, MCP_ACCEPTANCE_TOKEN is the token if it is set. Exit status: 0 if the server gave a result, 10 if it
    gave anything else, 4 for an invalid option.
    """
    arguments = inspection.parse_arguments(call[1]) if call else {}
    with inspection.open_client(source, role, revision) as client:
        if call:
            inspection.show_call(client, call[0], arguments, unmasked=unmasked)
        elif tool_name:
            inspection.show_tool(client, tool_name)
        elif as_json:
            inspection.show_json(client, unmasked=unmasked)
        else:
            inspection.show_listings(client, unmasked=unmasked)
