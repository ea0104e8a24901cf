"""Builds the blocks of a draft profile, each with its advice, from a server's description."""

import re
from collections.abc import Iterator
from enum import StrEnum

from mcp_acceptance.drivers.credentials.tokens import get_key_headers, get_tenant_headers
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.onboarding.document import Block, add_blocks, format_assignment, iter_suggestions
from mcp_acceptance.onboarding.inference.backend import infer_backend_tables
from mcp_acceptance.onboarding.inference.definitions import is_inert, parse_tools
from mcp_acceptance.onboarding.inference.record_types import ToolIndex
from mcp_acceptance.onboarding.inference.tables import InferredTables, get_declared_types, get_step_tables, infer_tables
from mcp_acceptance.onboarding.inference.tool_entries import infer_tool_entry
from mcp_acceptance.onboarding.server_description import ServerDescription
from mcp_acceptance.profile.credentials import Identity
from mcp_acceptance.profile.loading import TOKEN_VARIABLE, parse_toml
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.tool_mapping import find_unmapped
from mcp_acceptance.profile.values import format_blank
from mcp_acceptance.reports.text import format_line
from mcp_acceptance.transport.redaction import SENSITIVE_NAME
from mcp_acceptance.transport.url_secrets import URL_PART, is_key_like

UNKNOWN_ISSUER = format_blank("the issuer's URL")

_PREAMBLE = """\
## A draft profile for mcp-acceptance. Lines that start with one # are suggestions, and have no effect yet.
## Confirm one by removing that #, or at the prompts of `mcp-acceptance init` on this file.
## Then `mcp-acceptance doctor` on this file tries each credential, step and entry once.
"""
_ROLE_ADVICE = {
    "owner": "Owns the test data. Use a test account: the run writes, and repeats the risky action.",
    "outsider": "An account in ANOTHER tenant, which must not reach the owner's data.",
    "reader": "An account in the owner's tenant that may read and not write.",
    "approver": "An account in the owner's tenant that may grant approvals.",
}
_ROLE_SCOPES = {"reader": r"^(?!.*write).*read", "approver": "approv"}
_TABLE_ADVICE = {
    "upstream": "These tools are those of `mcp-acceptance upstream`. This table supplies the steps and the counts.",
    "steps.read": "A harmless call that needs a credential.",
    "steps.create": "Creates a record, many times a run. {marker} must go in a field that the search covers.",
    "steps.get": "Reads one record.",
    "steps.get_resource": "Reads one record as a resource.",
    "steps.search": "Counts the records that contain a marker.",
    "steps.update": "Changes a record that the run created.",
    "steps.delete": "Removes a record that the run created.",
    "idempotency": "The argument of steps.create that takes an idempotency key.",
    "steps.send": "Sends a record out of the server.",
    "steps.count_sent": "Counts what has been sent. A tool, an http request or a command can automate this.",
    "injection": "Messages really go to the first, and must never reach the second.",
    "steps.prepare_risky": "Creates the object of the risky action. These objects are not removed.",
    "steps.risky": "Only if YOU require approval for this: the target fails if it runs without. It is REALLY PERFORMED,"
    " many times a run.",
    "steps.count_risky": "A number that changes when the risky action takes effect.",
    "steps.other_risky": "Another action, which the same approval must not cover.",
    "steps.request_approval": "Requests an approval.",
    "steps.request_other_approval": "Requests one for steps.other_risky, which is then REALLY PERFORMED too.",
    "steps.grant_approval": 'Grants it. With only a dashboard, write: manual = "Approve {approval}"',
    "approval": "`changed` holds other valid arguments, which an approval must not cover.",
}
_RECORD_TYPE_ADVICE = "The run creates, changes and removes records of this type too."


class SignIn(StrEnum):
    CLIENT = "client"
    BROWSER = "browser"
    TOKEN = "token"
    HEADER = "header"
    BASIC = "basic"


_OAUTH = (SignIn.CLIENT, SignIn.BROWSER)


def start_draft(url: str, run_context: RunContext, server: ServerDescription) -> str:
    """Return a draft with the URL and the owner's credential."""
    if run_context.profile.owner.token and not server.requires_credential:
        token = {"token": f"${{{TOKEN_VARIABLE}}}"}
        blocks = [Block(("identities", "owner"), token, _ROLE_ADVICE["owner"], is_confirmed=True)]
    else:
        blocks = list(iter_owner_blocks(server, infer_sign_in(server)))
    name = re.sub(r"\s+v?\d[\w.+-]*$", "", run_context.secrets.redact_text(server.name)).strip()
    lines = [format_assignment("name", name)] * is_inert(name) + [format_assignment("url", _replace_secrets(url)), ""]
    return add_blocks(_PREAMBLE + "\n".join(lines), blocks, run_context.secrets.redact_text)


def infer_sign_in(server: ServerDescription) -> SignIn:
    if server.issuer or server.has_metadata:
        return SignIn.CLIENT if server.grants is None or "client_credentials" in server.grants else SignIn.BROWSER
    return SignIn.HEADER if server.requires_credential and not server.scheme else SignIn.TOKEN


def iter_owner_blocks(server: ServerDescription, sign_in: SignIn) -> Iterator[Block]:
    if sign_in in _OAUTH:
        advice = "The issuer that the server names. " * bool(server.issuer)
        advice += "Client secrets are sent here and nowhere else, so check that you know it."
        yield Block(("oauth",), {"issuer": server.issuer or UNKNOWN_ISSUER}, advice)
    template = Identity.model_construct(scope=" ".join(server.resource_scopes))
    if sign_in is SignIn.BASIC:
        template.scheme = "Basic"
    elif server.scheme.lower() not in ("", "bearer"):
        template.scheme = server.scheme
    scopes = f" The server names these scopes: {' '.join(server.scopes[:20])}." if server.scopes else ""
    yield Block(("identities", "owner"), _build_credential("owner", sign_in, template), _ROLE_ADVICE["owner"] + scopes)


def iter_table_blocks(text: str, server: ServerDescription, profile: Profile) -> Iterator[Block]:
    """Yield all that follows from the listings, except `[tools]`. The other identities sign in as the owner does."""
    owner, document = profile.owner, parse_toml(text, None)
    inferred = infer_backend_tables(server.tools, is_declared=bool(profile.upstream))
    inferred = inferred or infer_tables(server.tools, server.templates, document)
    sign_ins = {"client_id": SignIn.CLIENT, "login": SignIn.BROWSER, None: SignIn.HEADER}
    sign_in = sign_ins.get(owner.kind, SignIn.TOKEN) if owner.kind or owner.headers else infer_sign_in(server)
    can_write = not {"steps.create", "upstream"}.isdisjoint(inferred.tables)
    yield from _iter_vars_blocks("owner", inferred)
    for role in ["outsider", *["reader"] * can_write, *["approver"] * ("steps.grant_approval" in inferred.tables)]:
        credential = _build_credential(role, sign_in, owner)
        if tenant_headers := get_tenant_headers(owner):
            blanks = {name: format_blank(f"the {_get_tenant_role(role)}'s {name}") for name in tenant_headers}
            credential["headers"] = credential.get("headers", {}) | blanks
        # By default it would request the scopes in the challenge, which are the owner's.
        scopes = [scope for scope in server.scopes if re.search(_ROLE_SCOPES.get(role, "^$"), scope, re.I)]
        credential |= {"scope": " ".join(scopes)} if scopes and sign_in in _OAUTH else {}
        yield Block(("identities", role), credential, _ROLE_ADVICE[role])
        yield from _iter_vars_blocks(role, inferred)
    for role in (
        ("owner", "outsider") if not can_write and inferred.tables.keys() & {"steps.get", "steps.search"} else ()
    ):
        record = {
            "id": format_blank(f"the id of a record of the {role}'s"),
            "marker": format_blank(f"a rare word in the {role}'s record"),
        }
        yield Block(("identities", role, "record"), record, "No tool seems to create records, so name one that exists.")
    yield from _iter_token_blocks(sign_in, owner)
    descriptions = {tool.get("name"): tool.get("description") for tool in server.tools if is_inert(tool.get("name"))}
    for name, table in inferred.tables.items():
        advice = _TABLE_ADVICE.get(name, _RECORD_TYPE_ADVICE) + _quote_description(descriptions.get(table.get("tool")))
        yield Block(tuple(name.split(".")), table, advice)
    limit = {
        "calls": format_blank("the calls allowed in one period", number=True),
        "per": format_blank("that period, such as 1m"),
    }
    yield Block(("rate_limit",), limit, "The vendor's stated limit. The run stays under it, then exceeds it once.")
    audit = {"files": [format_blank("the audit log's path, such as logs/audit*.jsonl")]}
    advice = "JSON lines, a JSON array or CSV. `doctor --fix` finds the fields. For an export, see steps.read_audit."
    yield Block(("audit",), audit, advice)
    if server.is_complete:
        yield from _iter_absence_blocks(inferred)


def iter_tool_blocks(
    text: str, server: ServerDescription, profile: Profile, *, assume_confirmed: bool
) -> Iterator[Block]:
    """Yield an entry for each unmapped tool. With `assume_confirmed`, suggested steps count as steps."""
    document, index = parse_toml(text, None), ToolIndex(parse_tools(server.tools))
    for suggestion in iter_suggestions(text) if assume_confirmed else ():
        if suggestion.key[0] in ("steps", "records") and len(suggestion.key) == 2:
            document.setdefault(suggestion.key[0], {})[suggestion.key[1]] = suggestion.value
        elif suggestion.name == "upstream":
            return
    steps = (step for table in get_step_tables(document).values() for step in table.values() if isinstance(step, dict))
    step_tools, record_types = set(map(index.find_tool, steps)), get_declared_types(index, document)
    unmapped = {(row.tool, row.action) for row in find_unmapped(profile, server.tools)}
    for tool in index.all_tools:
        if unmapped & {(tool.name, tool.action), (tool.name, None)} and tool not in step_tools:
            entry, note = infer_tool_entry(tool, record_types)
            advice = note + _quote_description(tool.description, max(40, 94 - len(note)))
            yield Block(("tools", tool.name), entry, advice.strip(), "[[{}]]" if tool.selector else "")


def _replace_secrets(url: str) -> str:
    """Put an environment variable in place of each key in the path or the query."""
    variables: dict[str, str] = {}

    def replace_part(part: re.Match[str]) -> str:
        name, value = part["name"] or "", part["value"]
        if not (SENSITIVE_NAME.search(name) or "key" in name.lower() or is_key_like(value)):
            return part[0]
        variable = f"MCP_URL_{re.sub(r'[^A-Z0-9]', '_', name.upper()) or 'KEY'}"
        variable += f"_{len(variables) + 1}" * (variable in variables.values())
        return f"{part['prefix']}${{{variables.setdefault(value, variable)}}}"

    return URL_PART.sub(replace_part, url)


def _build_credential(role: str, sign_in: SignIn, template: Identity, client_description: str = "") -> Json:
    variable = f"MCP_{role.upper()}"
    if sign_in is SignIn.CLIENT:
        client_id = format_blank(client_description or f"the {role}'s client id")
        client = {"client_id": client_id, "client_secret": f"${{{variable}_SECRET}}"}
        return client | ({"scope": template.scope} if template.scope else {})
    if sign_in is SignIn.BROWSER:
        return {"login": True} | ({"client_id": template.client_id} if template.client_id else {})
    if sign_in is SignIn.HEADER:
        header = next(iter(get_key_headers(template)), format_blank("the key's header, such as X-Api-Key"))
        return {"headers": {header: f"${{{variable}_KEY}}"}}
    return {"token": f"${{{variable}_TOKEN}}"} | ({"scheme": template.scheme} if template.scheme != "Bearer" else {})


def _get_tenant_role(role: str) -> str:
    return "outsider" if role == "outsider" else "owner"


def _iter_vars_blocks(role: str, inferred: InferredTables) -> Iterator[Block]:
    prefix = f": the {_get_tenant_role(role)}'s value for "
    if values := {name: blank.replace(": ", prefix, 1) for name, blank in inferred.vars.items()}:
        yield Block(("identities", role, "vars"), values, "Values that the steps need and that only you know.")


def _iter_token_blocks(sign_in: SignIn, owner: Identity) -> Iterator[Block]:
    foreign = _build_credential("wrong_audience", SignIn.HEADER if sign_in is SignIn.HEADER else SignIn.TOKEN, owner)
    if sign_in in _OAUTH:
        foreign = {"resource": format_blank("another resource that this issuer serves, as a URL")}
    yield Block(("tokens", "wrong_audience"), foreign, "A genuine credential for ANOTHER service.")
    if sign_in in _OAUTH:
        description = "the id of a client whose tokens live a minute or so"
        client = _build_credential("short_lived", sign_in, owner, description)
        client = client if sign_in is SignIn.CLIENT else {"client_id": format_blank(description)}
        yield Block(("tokens", "short_lived"), client, "The run uses its token, and waits for it to expire.")
    if sign_in is SignIn.BROWSER:
        yield Block(("tokens", "revocable"), {"login": True}, "A second sign-in of the owner's, which the run revokes.")
    if sign_in not in _OAUTH:
        expired, revocable = (_build_credential(name, sign_in, owner) for name in ("expired", "revocable"))
        yield Block(("tokens", "expired"), expired, "A credential of the owner's that has expired.")
        advice = "A disposable credential of the owner's. Each run revokes it, and so needs a new one."
        yield Block(("tokens", "revocable"), revocable, advice)
        manual = {"manual": "Revoke the owner's disposable credential in the vendor's dashboard."}
        yield Block(("steps", "revoke"), manual, "An http request or a command can automate this, given {token}.")


def _quote_description(description: object, limit: int = 160) -> str:
    text = description.strip()[:1000] if isinstance(description, str) else ""
    return f' The server says: "{format_line(text, limit)}"' if text else ""


def _iter_absence_blocks(inferred: InferredTables) -> Iterator[Block]:
    if inferred.read_only:
        yield Block(("read_only",), True, "No tool seems to write. If so, checks of writes do not apply.", header="")
    for name in inferred.absent_steps:
        advice = f"Nothing listed seems to be steps.{name}. If the vendor agrees, its checks do not apply."
        yield Block(("steps", name), False, advice, header="")
    if inferred.not_offered:
        features = {8: "an idempotency key (8), though one may go in a header", 9: "an action that needs approval (9)"}
        advice = f"No sign of {', or of '.join(map(features.__getitem__, inferred.not_offered))}. Ask the vendor first."
        yield Block(("not_offered",), inferred.not_offered, advice, header="")
