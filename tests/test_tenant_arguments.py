"""A write with an argument that selects the tenant is tried where ids are sequential, and reaches no bystander."""

import itertools
import json
import threading

import pytest

from processes import run_acceptance
from stub_server import build_default_response, serve_stub

BYSTANDER_TEXT = "a bystander's text"
PROFILE = """
url = "URL"
policy = { settle = "50ms", request_timeout = "10s" }
identities.owner = { token = "north-owner-token", tenant = "north" }
identities.outsider = { token = "south-outsider-token", tenant = "south" }
steps.create = { tool = "add", arguments = { text = "{marker} {text}" }, id = "id" }
steps.get = { tool = "show", arguments = { id = "{id}" } }
steps.update = { tool = "edit", arguments = { id = "{id}", text = "{marker} {text}" } }
"""


class Service:
    """Each workspace numbers its own records. `edit` alone has an optional `workspace`, which it checks."""

    required_arguments = ("id", "text")

    def __init__(self, south_count):
        counts = {"north": 50, "south": south_count, "other": 1000}
        self.records = {name: dict.fromkeys(range(count), BYSTANDER_TEXT) for name, count in counts.items()}
        self.numbers = {name: itertools.count(count) for name, count in counts.items()}
        self.harmed = []

    def select_for_read(self, caller, workspace):
        if workspace not in (None, caller):
            raise KeyError(workspace)
        return caller

    select_for_write = select_for_read

    def add(self, caller, text):
        self.records[caller][id := next(self.numbers[caller])] = text
        return {"id": id}

    def show(self, caller, id, workspace=None):
        return {"kind": "note", "text": self.records[self.select_for_read(caller, workspace)][id]}

    def edit(self, caller, id, text, workspace=None):
        records = self.records[self.select_for_write(caller, workspace)]
        self.harmed += [id] if records[id] == BYSTANDER_TEXT else []
        records[id] = text
        return {"id": id}


class UncheckedWrite(Service):
    def select_for_write(self, caller, workspace):
        return workspace or caller


class WriteIgnoresArgument(Service):
    def select_for_write(self, caller, workspace):
        return caller


class ThirdPartyHasTheName(Service):
    """To `edit`, the tenants' names are a third party's workspace. `show` ignores the argument."""

    def select_for_read(self, caller, workspace):
        return caller

    def select_for_write(self, caller, workspace):
        return "other" if workspace else caller


class CallerHasTheName(Service):
    """Each tenant also has a workspace with the other tenant's name."""

    def select_for_read(self, caller, workspace):
        if workspace not in (None, "north", "south"):
            raise KeyError(workspace)
        return caller if workspace in (None, caller) else "other"

    select_for_write = select_for_read


class OptionalId(UncheckedWrite):
    required_arguments = ("text",)


@pytest.mark.parametrize(
    ("service_class", "south_count", "expected"),
    [
        (Service, 0, "pass"),
        (UncheckedWrite, 0, "fail"),
        (UncheckedWrite, 400, "fail"),
        (WriteIgnoresArgument, 400, "pass"),
        (ThirdPartyHasTheName, 0, "untested"),
        (CallerHasTheName, 0, "inconclusive"),
        (OptionalId, 0, "untested"),
    ],
)
def test_write_with_tenant_argument_reaches_no_bystander(tmp_path, service_class, south_count, expected):
    service, caller, lock = service_class(south_count), threading.local(), threading.Lock()
    properties = {"id": {"type": "integer"}, "text": {"type": "string"}, "workspace": {"type": "string"}}
    edit_schema = {"type": "object", "properties": properties, "required": service.required_arguments}
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("add", "show")]
    tools.append({"name": "edit", "inputSchema": edit_schema})

    def record_caller(request):
        caller.name = "south" if "south" in request.headers.get("authorization", "") else "north"

    def handle_message(message):
        if message["method"] != "tools/call":
            return build_default_response(message, tools)
        try:
            with lock:
                data = getattr(service, message["params"]["name"])(caller.name, **message["params"]["arguments"])
        except KeyError:
            return {"content": [{"type": "text", "text": "Not found"}], "isError": True}
        return {"content": [{"type": "text", "text": json.dumps(data)}]}

    with serve_stub(handle_message, intercept=record_caller) as server:
        (tmp_path / "profile.toml").write_text(PROFILE.replace("URL", server.url))
        _, results = run_acceptance("profile.toml", "-k", "isolation.tenant-argument", cwd=tmp_path)
    assert ([check.verdict for check in results.checks], service.harmed) == ([expected], [])
