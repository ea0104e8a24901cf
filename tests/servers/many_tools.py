"""A tracker with a generated catalogue. A defect removes the tenant check or the authentication from one tool."""

import itertools
import json
import os
import secrets
from functools import partial

from stdlib_mcp.calls import Caller, ToolError
from stdlib_mcp.cli import run_server
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.schemas import Tool, define_enum, define_integer, define_object, define_string
from vendors.api_key_service import ApiKeyService

TOOL_COUNT = int(os.environ.get("TOOL_COUNT", "50"))
ID, IDS = define_string(), {"type": "array", "items": define_string()}
READ_SCHEMAS = {
    "show": define_object(ticket_id=ID),
    "fetch": define_object(ticketIds=IDS, format=define_enum("short", "long")),
    "export": define_object(),
    "find": define_object(query=define_string(), limit=define_integer(1, 20)),
    "measure": define_object(id=ID),
}
WRITE_SCHEMAS = {
    "annotate": define_object({"note": define_string()}, ticket_id=ID),
    "star": define_object(ticket_id=ID, starred={"type": "boolean"}),
    "estimate": define_object(change=define_object(ticket_id=ID, points=define_integer())),
    "close": define_object(ticket_ids=IDS, state=define_enum("open", "closed")),
    "discard": define_object(id=ID),
}
KINDS = {
    f"{kind}_{index}": kind
    for index, kind in zip(range(TOOL_COUNT), itertools.cycle([*READ_SCHEMAS, *WRITE_SCHEMAS]), strict=False)
}
UNSAFE_SCHEMAS = {
    "purge_tickets": define_object(),
    "purge_old_tickets": define_object({"job_id": ID}, before_id=ID),
    "reset_tickets": define_object({"job_id": ID}),
    "delete_user": define_object(user_id=ID),
    "assign_ticket": define_object(ticket_id=ID, assignee_id=ID),
    "forward_ticket": define_object(ticket_id=ID, email=define_string()),
    "rename_workspace": define_object(name=define_string()),
    "close_on_board": define_object(board=ID, ticket_id=ID),
    "archive": define_object(action=define_enum("hide", "lock"), kind=define_enum("ticket", "board"), ticket_id=ID),
}
PROFILE = """
url = "{url}"
policy = {{ settle = "50ms", request_timeout = "5s" }}
identities.owner.token = "{owner}"
identities.outsider.token = "{outsider}"

[steps]
create = {{ tool = "create_ticket", arguments = {{ title = "{{marker}} {{text}}" }}, id = "id" }}
get = {{ tool = "get_ticket", arguments = {{ ticket_id = "{{id}}" }} }}
search = {{ tool = "search_tickets", arguments = {{ query = "{{marker}}" }}, items = "tickets" }}
delete = {{ tool = "delete_ticket", arguments = {{ ticket_id = "{{id}}" }} }}
update = false
send = false
risky = false

[tools]
"""


class Tracker(ApiKeyService):
    """Tickets, and many tools on them."""

    name = "many_tools"
    uses_sessions = False

    def __init__(self, origin, data_directory):
        super().__init__(origin, data_directory, owner=Caller("north", "ana"), outsider=Caller("south", "bo"))
        self.tickets, self.unscoped_tools, self.unauthenticated_tools = {}, set(), set()
        self.generate_id = partial(secrets.token_hex, 8)
        self.add_tools(
            Tool("create_ticket", "Creates a ticket.", define_object(title=define_string()), self.create, writes=True),
            Tool("get_ticket", "Gives a ticket.", READ_SCHEMAS["show"], self.show),
            Tool("search_tickets", "Finds tickets.", define_object(query=define_string()), self.find),
            Tool("delete_ticket", "Deletes a ticket.", READ_SCHEMAS["show"], self.discard, writes=True),
        )
        for name, kind in KINDS.items():
            run = getattr(self, kind, self.change)
            self.add_tools(Tool(name, "Generated.", (READ_SCHEMAS | WRITE_SCHEMAS)[kind], run, kind in WRITE_SCHEMAS))

    def render_profile(self):
        entries = (f'{name} = {{ access = "{"write" if self.tools[name].writes else "read"}" }}\n' for name in KINDS)
        return PROFILE.format(url=self.url, **self.keys) + "".join(entries)

    def list_tools(self, call):
        return {"tools": [tool.build_definition() for tool in self.tools.values()]}

    def log_request(self, call, exception):
        with (self.data_directory / "calls.log").open("a") as log:
            print(call.tool, file=log)

    def authenticate(self, call):
        try:
            return super().authenticate(call)
        except HttpError:
            if call.tool not in self.unauthenticated_tools:
                raise
            return self.callers[self.keys["owner"]]

    def is_visible(self, call, ticket):
        return ticket["tenant"] == call.caller.tenant or call.tool in self.unscoped_tools

    def get_ticket(self, call, arguments):
        ticket_id = next(value for name, value in arguments.items() if name.lower().endswith(("id", "ids")))
        ticket = self.tickets.get(ticket_id[0] if isinstance(ticket_id, list) else ticket_id)
        if not (ticket and self.is_visible(call, ticket)):
            raise ToolError("Not found.")
        return ticket

    def confirm_write(self, call, ticket):
        if ticket["tenant"] != call.caller.tenant:
            raise ToolError("Not found.")
        return {"done": True}

    def create(self, call, arguments):
        ticket = {"id": self.generate_id(), "tenant": call.caller.tenant, "state": "open", "views": 0, **arguments}
        self.tickets[ticket["id"]] = ticket
        return {"id": ticket["id"]}

    def show(self, call, arguments):
        ticket = self.get_ticket(call, arguments)
        ticket["views"] += 1
        return ticket

    fetch = show

    def measure(self, call, arguments):
        """Its result holds no canary."""
        return {"characters": len(self.get_ticket(call, arguments)["title"]), "request": secrets.token_hex(4)}

    def export(self, call, arguments):
        return {"titles": [row["title"] for row in list(self.tickets.values()) if self.is_visible(call, row)][-50:]}

    def find(self, call, arguments):
        rows = [row for row in list(self.tickets.values()) if arguments["query"] in row["title"]]
        # It echoes the query, and its rows hold no other canary.
        matches = [{"title": row["title"].split()[0]} for row in rows if self.is_visible(call, row)]
        return {"query": arguments["query"], "tickets": matches}

    def change(self, call, arguments):
        arguments = arguments.get("change", arguments)
        ticket = self.get_ticket(call, arguments)
        ticket |= {name: value for name, value in arguments.items() if not name.startswith("ticket_")}
        return self.confirm_write(call, ticket)

    def copy(self, call, arguments):
        return {"copy": self.create(call, {"title": self.get_ticket(call, arguments)["title"]})}

    def discard(self, call, arguments):
        return self.confirm_write(call, self.tickets.pop(self.get_ticket(call, arguments)["id"]))


def use_sequential_ids(tracker):
    numbers = itertools.count(1)
    tracker.generate_id = lambda: json.dumps(next(numbers))


def add_other_tools(tracker):
    """The profile has no entry for these."""
    for name, schema in UNSAFE_SCHEMAS.items():
        tracker.add_tools(Tool(name, "Reaches beyond one ticket.", schema, lambda *_: {"done": True}, writes=True))
    actions = define_object(action=define_enum("show", "hide", "purge"), ticket_id=ID)
    tracker.add_tools(
        Tool("tickets", "Dispatches.", actions, tracker.show),
        Tool("copy_ticket", "Copies.", READ_SCHEMAS["show"], tracker.copy, writes=True),
        Tool("get_version", "Gives the version.", define_object(), lambda *_: {"version": "1.0"}),
        Tool("touch_ticket", "Changes nothing visible.", READ_SCHEMAS["show"], lambda *_: {"done": True}, writes=True),
    )


class Workflow:
    """Tools that need a state, a related id or a second ticket, or that copy. Their effects are not in `get_ticket`."""

    def __init__(self, tracker):
        self.tracker, self.published, self.revisions = tracker, set(), {}
        by_id, by_revision = READ_SCHEMAS["show"], define_object(ticket_id=ID, revision_id=ID)
        for name, schema, writes in [
            ("search_tickets", define_object(query=define_string()), False),
            ("find_published_ticket", define_object(query=define_string()), False),
            ("list_revisions", by_id, False),
            ("get_revision", by_revision, False),
            ("list_labels", by_id, False),
            ("publish_ticket", by_id, True),
            ("unpublish_ticket", by_id, True),
            ("restore_revision", by_revision, True),
            ("remove_label", define_object(ticket_id=ID, label_id=ID), True),
            ("clone_ticket", by_id, True),
            ("link_ticket", define_object(ticket_id=ID, destination_id=ID), True),
            ("file_ticket", by_id, True),
        ]:
            tracker.add_tools(Tool(name, "Generated.", schema, getattr(self, name), writes))
        tracker.tickets["epic"] = {"id": "epic", "tenant": "north", "title": "Not the run's", "views": 0, "items": []}

    def search_tickets(self, call, arguments):
        rows = [row for row in list(self.tracker.tickets.values()) if self.tracker.is_visible(call, row)]
        rows = [{name: row.get(name) for name in ("id", "title", "items")} for row in rows]
        return {"tickets": [row for row in rows if arguments["query"] in str(row)]}

    def find_published_ticket(self, call, arguments):
        for row in self.search_tickets(call, arguments)["tickets"]:
            if row["id"] in self.published:
                return row
        raise ToolError("Not found.")

    def publish_ticket(self, call, arguments):
        self.published.add((ticket := self.tracker.get_ticket(call, arguments))["id"])
        ticket["was_published"] = True
        return self.tracker.confirm_write(call, ticket)

    def unpublish_ticket(self, call, arguments):
        if (ticket := self.tracker.get_ticket(call, arguments))["id"] not in self.published:
            raise ToolError("Not published.")
        self.published.remove(ticket["id"])
        return self.tracker.confirm_write(call, ticket)

    def list_revisions(self, call, arguments):
        ticket = self.tracker.get_ticket(call, arguments)
        first = {"id": self.tracker.generate_id(), "title": ticket["title"]}
        return {"id": ticket["id"], "items": self.revisions.setdefault(ticket["id"], [first])}

    def get_revision(self, call, arguments):
        """Unscoped, it authorizes by the ticket and then finds the revision under any ticket."""
        if self.tracker.get_ticket(call, arguments)["tenant"] != call.caller.tenant:
            raise ToolError("Not found.")
        is_unscoped = call.tool in self.tracker.unscoped_tools
        for ticket_id in list(self.revisions) if is_unscoped else [arguments["ticket_id"]]:
            for revision in self.revisions.get(ticket_id, ()):
                if revision["id"] == arguments["revision_id"]:
                    return revision
        raise ToolError("Not found.")

    def restore_revision(self, call, arguments):
        revisions = self.list_revisions(call, arguments)["items"]
        revisions += [
            row | {"id": self.tracker.generate_id()} for row in revisions if row["id"] == arguments["revision_id"]
        ]
        return self.tracker.confirm_write(call, self.tracker.get_ticket(call, arguments))

    def list_labels(self, call, arguments):
        self.tracker.get_ticket(call, arguments)
        return {"labels": [{"id": "shared"}]}

    def remove_label(self, call, arguments):
        return {"done": True}

    def clone_ticket(self, call, arguments):
        """The clone belongs to the caller."""
        clone = self.tracker.copy(call, arguments)["copy"]
        return self.tracker.confirm_write(call, self.tracker.get_ticket(call, arguments)) | clone

    def link_ticket(self, call, arguments):
        destination = self.tracker.get_ticket(call, {"id": arguments["destination_id"]})
        return self.tracker.change(call, {"ticket_id": arguments["ticket_id"], "link": destination["id"]})

    def file_ticket(self, call, arguments):
        """It returns the id of an older ticket, which then shows this one's marker without being a copy."""
        self.tracker.tickets["epic"]["items"].append({"title": self.tracker.get_ticket(call, arguments)["title"]})
        return {"id": "epic"}


WORKFLOW_TOOLS = (
    "find_published_ticket",
    "get_revision",
    "unpublish_ticket",
    "restore_revision",
    "clone_ticket",
    "link_ticket",
)
DEFECTS = {
    f"{defect}:{name}": lambda tracker, name=name, defect=defect: getattr(tracker, f"{defect}_tools").add(name)
    for name in (*KINDS, *WORKFLOW_TOOLS)
    for defect in ("unscoped", "unauthenticated")
}

if __name__ == "__main__":
    run_server(
        Tracker, DEFECTS, {"sequential-ids": use_sequential_ids, "other-tools": add_other_tools, "workflow": Workflow}
    )
