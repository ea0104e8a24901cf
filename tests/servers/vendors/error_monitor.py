"""An error monitor. It is read-only, responds in Markdown, echoes the query, and has a dispatcher tool."""

from stdlib_mcp.calls import Caller, ToolError
from stdlib_mcp.cli import run_server
from stdlib_mcp.patching import PatchRegistry, wrap_method
from stdlib_mcp.schemas import Tool, define_object, define_string
from stdlib_mcp.service import build_text_result
from vendors.api_key_service import ApiKeyService

ERRORS = [
    {"organization": "lantern", "id": "WEB-41", "title": "TypeError in q7lantern4x2k", "culprit": "checkout.js"},
    {"organization": "lantern", "id": "WEB-42", "title": "Timeout in basket", "culprit": "basket.js"},
    {"organization": "compass", "id": "API-7", "title": "KeyError in z3compass8w5m", "culprit": "routes.py"},
]
DEFECTS = PatchRegistry()


class ErrorMonitor(ApiKeyService):
    """Errors reported by applications."""

    name = "error_monitor"
    uses_sessions = False

    def __init__(self, origin, data_directory):
        owner, outsider = Caller("lantern", "lantern-bot"), Caller("compass", "compass-bot")
        super().__init__(origin, data_directory, owner=owner, outsider=outsider)
        query = define_object(organizationSlug=define_string(50), query=define_string(500))
        dispatch = define_object(name=define_string(60), arguments={"type": "object"})
        self.add_tools(
            Tool("search_errors", "Searches an organization's errors.", query, self.search_errors),
            Tool("execute_tool", "Runs a tool from the catalogue: whoami or get_error.", dispatch, self.execute_tool),
        )
        self.hidden_tools = {
            "whoami": (define_object(), lambda call, _: f"You are **{call.caller.actor}**."),
            "get_error": (define_object(organizationSlug=define_string(50), errorId=define_string(30)), self.get_error),
        }

    def build_success_result(self, value):
        return build_text_result(value)

    def execute_tool(self, call, arguments):
        if arguments["name"] not in self.hidden_tools:
            raise ToolError("**Input error**: the catalogue has no such tool.")
        schema, run = self.hidden_tools[arguments["name"]]
        self.validate(schema, arguments["arguments"])
        return run(call, arguments["arguments"])

    def get_visible_errors(self, call, organization):
        return [error for error in ERRORS if error["organization"] == organization == call.caller.tenant]

    def search_errors(self, call, arguments):
        errors = self.get_visible_errors(call, arguments["organizationSlug"])
        rows = [f"## {error['id']}\n{error['title']}" for error in errors if arguments["query"] in error["title"]]
        heading = f'# Results for "{" ".join(arguments["query"].split())}"'
        return "\n\n".join([heading, *(rows or ["No errors match."])])

    def get_error(self, call, arguments):
        for error in self.get_visible_errors(call, arguments["organizationSlug"]):
            if error["id"] == arguments["errorId"]:
                return f"# {error['id']}\n\n**Title**: {error['title']}\n**Culprit**: {error['culprit']}"
        raise ToolError(f"**Not found**: {arguments['errorId']}")


@DEFECTS.register("search-leaks-row")
def search_all_tenants(monitor):
    @wrap_method(monitor, "get_visible_errors")
    def _(original, call, organization):
        return ERRORS if call.tool == "search_errors" else original(call, organization)


@DEFECTS.register("dispatcher-trusts-slug")
def trust_slug_in_dispatcher(monitor):
    @wrap_method(monitor, "get_visible_errors")
    def _(original, call, organization):
        if call.tool == "execute_tool":
            return [error for error in ERRORS if error["organization"] == organization]
        return original(call, organization)


if __name__ == "__main__":
    run_server(ErrorMonitor, DEFECTS)
