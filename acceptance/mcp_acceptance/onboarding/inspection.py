"""Implements `inspect`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import click

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.manifest import redact_json
from mcp_acceptance.model.errors import NoVerdict, UsageError
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json, get_nested, get_objects, parse_json
from mcp_acceptance.model.masking import Masker
from mcp_acceptance.onboarding.exchange_format import format_exchange, format_redacted_line, mask_exchange
from mcp_acceptance.onboarding.inference.definitions import parse_schema
from mcp_acceptance.onboarding.server_description import (
    disable_tool_calls,
    fetch_listing,
    open_revisions,
    open_run_context,
)
from mcp_acceptance.profile.consistency import format_suggestion
from mcp_acceptance.profile.loading import TOKEN_VARIABLE, load_profile
from mcp_acceptance.protocol.listing import LISTINGS, Listing
from mcp_acceptance.protocol.session import REVISIONS, RequestOptions, get_server_name
from mcp_acceptance.reports.text import escape_control_characters
from mcp_acceptance.transport import recording

_CLAIMS = {"readOnlyHint": "read-only", "destructiveHint": "destructive", "idempotentHint": "idempotent"}


def parse_arguments(text: str) -> Json:
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise UsageError(f"The arguments of --call are not JSON: {error}. Write them as '{{\"name\": 1}}'.") from None
    if not isinstance(arguments, dict):
        raise UsageError("The arguments of --call must be a JSON object; for none, write '{}'.")
    return arguments


@contextmanager
def open_client(source: str, role: str, revision: str | None) -> Iterator[IdentityClient]:
    if revision and revision not in REVISIONS:
        raise UsageError(f"--revision takes one of {', '.join(REVISIONS)}.")
    profile = load_profile(None, source) if "://" in source else load_profile(Path(source))
    if role != "owner" and role not in profile.identities:
        raise UsageError(
            f"--as names {role}, which is not under [identities]{format_suggestion(role, profile.identities)}"
        )
    with open_run_context(disable_tool_calls(profile)) as run_context:
        contexts, response = open_revisions(run_context, [revision] if revision else None)
        if not contexts:
            raise NoVerdict(f"{profile.endpoint} did not open: {response}.{_format_sign_in_hint(response)}")
        yield contexts[0].get_client(role)


def show_listings(client: IdentityClient, *, unmasked: bool) -> None:
    context, listings = client.context, _fetch_listings(client, unmasked=unmasked)
    revisions = ", ".join(opened.revision for opened in context.run.contexts)
    lines = [
        click.style(
            _format_line(client, f"{get_server_name(context.description) or 'The server'} ({revisions})"), bold=True
        )
    ]
    if instructions := context.description.get("instructions"):
        lines.append(_format_line(client, f"Instructions: {instructions}", 600))
    for kind, listing in listings.items():
        lines.append(click.style(f"\n{kind.capitalize()} ({len(listing.items)})", bold=True))
        for item in listing.items:
            lines.append(f"  {_format_line(client, _format_signature(kind, item), 400)}")
            if item.get("description"):
                lines.append(click.style(f"      {_format_line(client, str(item['description']))}", dim=True))
    click.echo("\n".join(lines))
    _require_complete(listings)


def show_json(client: IdentityClient, *, unmasked: bool) -> None:
    listings = _fetch_listings(client, unmasked=unmasked)
    document = {"revision": client.context.revision, **{kind: listing.items for kind, listing in listings.items()}}
    click.echo(json.dumps(redact_json(document, client.context.run.secrets), indent=2))
    _require_complete(listings)


def show_tool(client: IdentityClient, name: str) -> None:
    listing = client.get_listing("tools")
    tools = {str(tool.get("name")): tool for tool in listing.items}
    if name not in tools:
        _require_complete({"tools": listing})
        raise UsageError(_format_line(client, f"The server lists no tool named {name}{format_suggestion(name, tools)}"))
    click.echo(
        escape_control_characters(
            json.dumps(redact_json(tools[name], client.context.run.secrets), indent=2, ensure_ascii=False)
        )
    )


def show_call(client: IdentityClient, tool: str, arguments: Json, *, unmasked: bool) -> None:
    """An elicitation is declined, and the call is never repeated."""
    options = RequestOptions(input_schema=client.get_tool_definition(tool).get("inputSchema"))
    client.session.open()
    with recording.record_into(recorder := recording.Recorder()):
        exchange = client.session.request("tools/call", {"name": tool, "arguments": arguments}, options)
    for recorded in sorted(recorder.exchanges, key=attrgetter("sent_at")):
        lines = format_exchange(client.context.run.secrets, recorded if unmasked else mask_exchange(recorded))
        click.echo("\n".join([*lines, ""]))
    throttled = ", throttled" * (exchange.outcome is Outcome.THROTTLED)
    click.secho(f"Response kind: {exchange.kind}{throttled}, in {exchange.seconds * 1000:.0f} ms", bold=True)
    if exchange.outcome is not Outcome.SERVED:
        raise NoVerdict(f"The call got {exchange}.{_format_sign_in_hint(exchange)}")


def _fetch_listings(client: IdentityClient, *, unmasked: bool) -> dict[str, Listing]:
    listings = {kind: fetch_listing(client, kind) for kind in LISTINGS}
    if (resources := listings.get("resources")) and not unmasked:
        # Unlike a definition, a resource's name and URI are the tenant's data.
        listings["resources"] = replace(resources, items=[Masker().mask_value(item) for item in resources.items])
    # Templates are optional, even where there are resources.
    return {kind: listing for kind, listing in listings.items() if listing and listing.pages[0].error_code != -32601}


def _require_complete(listings: dict[str, Listing]) -> None:
    for kind, listing in listings.items():
        if not listing.is_complete:
            last = listing.pages[-1]
            raise NoVerdict(f"The {kind} listing is incomplete: {listing.error or last}.{_format_sign_in_hint(last)}")


def _format_sign_in_hint(exchange: Exchange) -> str:
    needs_credential = exchange.status in (401, 403) and not exchange.request.has_credential
    return f" Set {TOKEN_VARIABLE}, or name a profile, which `mcp-acceptance init` drafts." * needs_credential


def _format_signature(kind: str, item: Json) -> str:
    if kind == "tools":
        arguments = [
            f"{member.name}{'?' * (not member.required)}: "
            f"{'|'.join(map(str, member.choices[:5])) or member.type}{'[]' * member.is_array}"
            for member in parse_schema(item.get("inputSchema")).members
        ]
        claims = [claim for hint, claim in _CLAIMS.items() if get_nested(item, "annotations", hint) is True]
        return f"{item.get('name')}({', '.join(arguments)})" + f"  claims: {', '.join(claims)}" * bool(claims)
    if kind == "prompts":
        arguments = [
            f"{member.get('name')}{'?' * (not member.get('required'))}" for member in get_objects(item.get("arguments"))
        ]
        return f"{item.get('name')}({', '.join(arguments)})"
    return f"{item.get('uri') or item.get('uriTemplate')} ({item.get('name')})"


def _format_line(client: IdentityClient, text: str, limit: int = 200) -> str:
    return format_redacted_line(client.context.run.secrets, text, limit)
