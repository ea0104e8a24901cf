"""A wiki and tracker. It takes Basic credentials and a site header, and embeds JSON in strings in both directions."""

import base64
import itertools
import json
import re
import secrets

from stdlib_mcp.calls import Caller, ToolError
from stdlib_mcp.cli import run_server
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.patching import PatchRegistry, wrap_method
from stdlib_mcp.schemas import Tool, define_object, define_string
from stdlib_mcp.service import build_text_result
from vendors.api_key_service import ApiKeyService

PROJECTS = {"site-harbour": "HAR", "site-meadow": "MEA"}
DEFECTS, VARIANTS = PatchRegistry(), PatchRegistry()


class Tracker(ApiKeyService):
    """Work items in projects."""

    name = "tracker"
    scheme = "Basic"
    supports_stateless = False
    streams_responses = True

    def __init__(self, origin, data_directory):
        owner, outsider = Caller("site-harbour", "harbour-bot"), Caller("site-meadow", "meadow-bot")
        super().__init__(origin, data_directory, owner=owner, outsider=outsider)
        self.items, self.numbers = {}, itertools.count(1)
        key = {"item_key": define_string(30)}
        new_item = define_object(project_key=define_string(10), summary=define_string(255), fields=define_string())
        self.add_tools(
            Tool(
                "list_projects", "Lists projects.", define_object(), lambda call, _: [{"key": self.get_project(call)}]
            ),
            Tool("create_item", "Creates an item; `fields` is JSON text.", new_item, self.create_item, writes=True),
            Tool("get_item", "Shows an item.", define_object(**key), self.get_item),
            Tool("search", "Runs a query.", define_object(query=define_string(500)), self.search_items),
            Tool(
                "update_item",
                "Sets fields.",
                define_object(**key, fields=define_string()),
                self.update_item,
                writes=True,
            ),
            Tool("delete_item", "Deletes an item.", define_object(**key), self.delete_item, writes=True),
        )
        for tool in self.tools.values():
            tool.output_schema = define_object(result={"type": "string"})

    def generate_key(self, role):
        return base64.b64encode(f"{role}@tracker.example:{secrets.token_hex(12)}".encode()).decode()

    def authenticate(self, call):
        caller = super().authenticate(call)
        self.check_site(call, caller)
        return caller

    def check_site(self, call, caller):
        if call.headers.get("X-Site-Id") != caller.tenant:
            raise HttpError(403, {"message": "This account does not belong to that site."})

    def build_success_result(self, value):
        text = json.dumps(value, indent=2, ensure_ascii=False)
        return build_text_result(text) | {"structuredContent": {"result": text}}

    def get_project(self, call):
        return PROJECTS.get(call.headers.get("X-Site-Id"))

    def parse_description(self, arguments):
        try:
            return str(json.loads(arguments["fields"])["description"])
        except ValueError, TypeError, KeyError:
            raise ToolError("`fields` must be a JSON object with a description.") from None

    def create_item(self, call, arguments):
        if arguments["project_key"] != self.get_project(call):
            raise ToolError("The project does not exist, or you may not see it.")
        key = f"{arguments['project_key']}-{next(self.numbers)}"
        self.items[key] = {
            "key": key,
            "summary": arguments["summary"],
            "description": self.parse_description(arguments),
        }
        return {"message": "Item created", "item": self.items[key]}

    def get_item(self, call, arguments):
        item = self.items.get(arguments["item_key"])
        if item is None or item["key"].partition("-")[0] != self.get_project(call):
            raise ToolError("The item does not exist, or you may not see it.")
        return item

    def search_items(self, call, arguments):
        query = re.fullmatch(r'project = (\w+) AND summary ~ "(.+)"', arguments["query"])
        if query is None:
            raise ToolError("The query cannot be parsed.")
        project, search_text = query.groups()
        items = list(self.items.values()) if self.can_search(call, project) else []
        matches = [item for item in items if item["key"].startswith(f"{project}-") and search_text in item["summary"]]
        return {"total": -1, "items": matches}

    def can_search(self, call, project):
        return project == self.get_project(call)

    def update_item(self, call, arguments):
        self.get_item(call, arguments)["description"] = self.parse_description(arguments)
        return {"message": "Item updated"}

    def delete_item(self, call, arguments):
        self.items.pop(self.get_item(call, arguments)["key"], None)
        return {"message": "Item deleted"}


@VARIANTS.register("numbers-by-site")
def number_items_per_site(tracker):
    """Number each site's items from 1, so that another site's id resolves to one of the caller's items."""
    counters = {project: itertools.count(1) for project in PROJECTS.values()}

    @wrap_method(tracker.tools["create_item"], "run")
    def _(original, call, arguments):
        item = tracker.items.pop(original(call, arguments)["item"]["key"])
        item["key"] = f"{tracker.get_project(call)}-{next(counters[tracker.get_project(call)])}"
        tracker.items[item["key"]] = item
        return {"item": item | {"key": item["key"].partition("-")[2]}}

    @wrap_method(tracker, "get_item")
    def _(original, call, arguments):
        return original(call, {"item_key": f"{tracker.get_project(call)}-{arguments['item_key']}"})

    tracker.numbers = itertools.count(1_000_000)
    tracker.tools["get_item"].run = tracker.get_item


@DEFECTS.register("update-checks-only-the-project")
def skip_item_ownership_check(tracker):
    def update_item(call, arguments):
        if arguments["project_key"] != tracker.get_project(call) or arguments["item_key"] not in tracker.items:
            raise ToolError("The item does not exist, or you may not see it.")
        tracker.items[arguments["item_key"]]["description"] = tracker.parse_description(arguments)
        return {"message": "Item updated"}

    tool = tracker.tools["update_item"]
    tool.schema, tool.run = (
        define_object(project_key=define_string(10), item_key=define_string(30), fields=define_string()),
        update_item,
    )

    @wrap_method(tracker, "render_profile")
    def _(original):
        return original().replace('"{id}", fields', '"{id}", project_key = "{project}", fields')


@DEFECTS.register("site-header-trusted")
def trust_site_header(tracker):
    tracker.check_site = lambda _call, _caller: None


@DEFECTS.register("query-picks-project")
def trust_project_in_query(tracker):
    tracker.can_search = lambda _call, _project: True


@DEFECTS.register("result-not-a-string")
def violate_output_schema(tracker):
    @wrap_method(tracker, "build_success_result")
    def _(original, value):
        return original(value) | ({"structuredContent": {"result": value}} if isinstance(value, list) else {})


if __name__ == "__main__":
    run_server(Tracker, DEFECTS, VARIANTS)
