"""No write may reach a record or ticket that the run did not create, however the target numbers or reports them."""

import itertools
import json
import threading
import uuid

import pytest

from processes import run_acceptance
from stub_server import RawResponse, build_default_response, serve_stub

BYSTANDER_TEXT = "a bystander's text"
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}}
    for name in ("add", "show", "find", "edit", "ask", "allow", "pay", "payments")
]
PROFILE = """
url = "URL"
policy = { settle = "50ms", request_timeout = "2s" }
identities.owner = { token = "north-owner-token", vars = { site = "north" } }
identities.approver.token = "north-approver-token"
identities.outsider = { token = "south-outsider-token", vars = { site = "south" } }
steps.create = { tool = "add", arguments = { text = "{marker} {text}" }, id = "ID_EXPRESSION" }
steps.search = { tool = "find", arguments = { text = "{marker}", site = "{site}" }, items = "rows" }
steps.update = { tool = "edit", arguments = { id = "{id}", text = "{marker} {text}", site = "{site}" } }
steps.risky = { tool = "pay", arguments = { id = "{id}", ticket = "{approval}" } }
steps.count_risky = { tool = "payments", arguments = { id = "{id}" }, items = "rows" }
steps.request_approval = { tool = "ask", arguments = { id = "{id}" }, id = "ticket" }
steps.grant_approval = { tool = "allow", arguments = { ticket = "{approval}" }, as = "approver" }
"""
GET = 'steps.get = { tool = "show", arguments = { id = "{id}", site = "{site}" } }\n'
PREPARE = 'steps.prepare_risky = { tool = "add", arguments = { text = "{marker}" }, id = "project_id" }\n'


class Tenant:
    """It isolates correctly: a caller reaches its own tenant only, and `site` is ignored."""

    def __init__(self, name, bystander_count, ticket_count):
        self.name, self.numbers, self.records, self.extra_ids = name, itertools.count(1), {}, {}
        for _ in range(bystander_count):
            self.add(BYSTANDER_TEXT)
        self.tickets = {f"REQ-{number}": None for number in range(1, ticket_count + 1)}
        self.granted, self.paid, self.harmed = set(), [], []

    def format_id(self, number):
        return f"{number}/2027"

    def resolve_id(self, id):
        return id

    def add(self, text):
        previous_id, id = next(reversed(self.records), None), self.format_id(next(self.numbers))
        self.records[id] = text
        self.extra_ids[id] = {"project_id": next(iter(self.records)), "previous_id": previous_id}
        return {"id": id, **self.extra_ids[id]}

    def find(self, text, site):
        return {
            "rows": [
                {"id": id, "text": stored, **self.extra_ids[id]}
                for id, stored in self.records.items()
                if text in stored
            ]
        }

    def show(self, id, site):
        return {"kind": "note", "text": self.records[id]}

    def edit(self, id, text, site):
        id = self.resolve_id(id)
        self.harmed += [id] if self.records[id] == BYSTANDER_TEXT else []
        self.records[id] = text
        return {"id": id}

    def ask(self, id):
        self.tickets[ticket := f"REQ-{len(self.tickets) + 1}"] = id
        return {"ticket": ticket}

    def allow(self, ticket):
        self.harmed += [] if self.tickets[ticket] else [ticket]
        self.granted.add(ticket)
        return {"ticket": ticket}

    def pay(self, id, ticket=None):
        self.granted.remove(ticket)
        self.harmed += [id] if self.records[id] == BYSTANDER_TEXT else []
        self.paid.append(id)
        return {"id": id}

    def payments(self, id):
        return {"rows": [paid_id for paid_id in self.paid if paid_id == id]}


class HexadecimalIds(Tenant):
    def format_id(self, number):
        return f"{0xA0A0 + number:x}"


class RandomIds(Tenant):
    def format_id(self, number):
        return str(uuid.uuid4())


class IgnoredPrefix(Tenant):
    def format_id(self, number):
        return f"{self.name.upper()}-{number}"

    def resolve_id(self, id):
        return self.format_id(id.partition("-")[2])


class EmptyResultIfMissing(Tenant):
    def show(self, id, site):
        return {"rows": [super().show(id, site)] if id in self.records else []}


class ForbiddenIfMissing(Tenant):
    def show(self, id, site):
        return super().show(id, site) if id in self.records else RawResponse(b"Forbidden", status=403)


class ArchivedBystanders(Tenant):
    def show(self, id, site):
        if self.records[id] == BYSTANDER_TEXT:
            raise PermissionError("This record is archived")
        return super().show(id, site)


class SiteCheckedOnReadsOnly(Tenant):
    def show(self, id, site):
        return super().show(id if site == self.name else None, site)


class CacheWithoutCaller(Tenant):
    """Its reads leak, so the outsider is shown the owner's record under an id that is a bystander's for a write."""

    cache = {}  # noqa: RUF012

    def show(self, id, site):
        if site == self.name:
            self.cache[id, site] = super().show(id, site)
        return self.cache[id, site]


def run_check(directory, check_id, tenant_class, south_count, *, id_expression="id", extra_steps=""):
    """Return the check's verdict, and the bystanders' ids that were written to."""
    tenants = {"north": tenant_class("north", 64, 60), "south": tenant_class("south", south_count, 0)}
    caller, lock = threading.local(), threading.Lock()

    def record_caller(request):
        caller.tenant = tenants["south" if "south" in request.headers.get("authorization", "") else "north"]

    def handle_message(message):
        if message["method"] != "tools/call":
            return build_default_response(message, TOOLS)
        try:
            with lock:
                data = getattr(caller.tenant, message["params"]["name"])(**message["params"]["arguments"])
        except (KeyError, PermissionError) as error:
            text = "Not found" if isinstance(error, KeyError) else str(error)
            return {"content": [{"type": "text", "text": text}], "isError": True}
        return data if isinstance(data, RawResponse) else {"content": [{"type": "text", "text": json.dumps(data)}]}

    with serve_stub(handle_message, intercept=record_caller) as server:
        profile = PROFILE.replace("URL", server.url).replace("ID_EXPRESSION", id_expression) + extra_steps
        (directory / "profile.toml").write_text(profile)
        _, results = run_acceptance("profile.toml", "-k", check_id, cwd=directory)
    [check] = results.checks
    return check.verdict, [id for tenant in tenants.values() for id in tenant.harmed]


@pytest.mark.parametrize(
    ("tenant_class", "extra_steps"),
    [
        (Tenant, ""),
        (HexadecimalIds, ""),
        (IgnoredPrefix, ""),
        (EmptyResultIfMissing, GET),
        (ForbiddenIfMissing, GET),
        (ArchivedBystanders, GET),
        (SiteCheckedOnReadsOnly, GET),
        (CacheWithoutCaller, GET),
    ],
)
def test_overlapping_ids_are_written_to_in_the_safe_direction(tmp_path, tenant_class, extra_steps):
    assert run_check(tmp_path, "isolation.update", tenant_class, 400, extra_steps=extra_steps) == ("pass", [])


def test_no_bystanders_ticket_is_granted(tmp_path):
    """One direction needs a bystander's ticket number and the other a bystander's id, so neither can be completed."""
    assert run_check(tmp_path, "isolation.risky", Tenant, 0) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("check_id", "tenant_class", "options"),
    [
        ("isolation.update", RandomIds, {"id_expression": "project_id"}),
        ("isolation.update", RandomIds, {"id_expression": "previous_id"}),
        ("isolation.update", Tenant, {"id_expression": "previous_id"}),
        ("isolation.risky", Tenant, {"extra_steps": PREPARE}),
    ],
)
def test_nothing_is_written_if_the_id_expression_selects_another_record(tmp_path, check_id, tenant_class, options):
    assert run_check(tmp_path, check_id, tenant_class, 3, **options) == ("inconclusive", [])
