"""A code host. Issues are numbered within a repository, search is fuzzy, and there is no delete tool."""

import re
import threading
import unicodedata

from stdlib_mcp.calls import Caller, ToolError
from stdlib_mcp.cli import run_server
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.patching import PatchRegistry, wrap_method
from stdlib_mcp.rate_limiter import RateLimiter
from stdlib_mcp.schemas import Tool, define_enum, define_integer, define_object, define_string
from vendors.api_key_service import ApiKeyService

PAGE_SIZE = 25
DEFECTS = PatchRegistry()


def sanitize_text(text):
    return "".join(char for char in re.sub(r"<[^<>]*>", "", text) if unicodedata.category(char) != "Cf")


def get_trigrams(text):
    return {text[start : start + 3] for start in range(len(text) - 2)}


class CodeHost(ApiKeyService):
    """Issues in repositories."""

    name = "code_host"
    uses_sessions = False
    streams_responses = True

    def __init__(self, origin, data_directory):
        callers = {
            "owner": Caller("alder", "alder-bot"),
            "reader": Caller("alder", "alder-guest", can_write=False),
            "outsider": Caller("birch", "birch-bot"),
            "trial": Caller("cedar", "cedar-bot"),
        }
        super().__init__(origin, data_directory, **callers)
        self.repositories = {(caller.tenant, "sandbox"): [] for caller in callers.values()}
        self.trial_rate_limiter = RateLimiter(max_calls=20, window_seconds=4)
        self.lock = threading.Lock()
        repository = {"owner": define_string(40), "repo": define_string(100)}
        fields = {"issue_number": define_integer(), "title": define_string(256), "body": define_string()}
        write_schema = define_object(fields, method=define_enum("create", "update"), **repository)
        self.add_tools(
            Tool("get_me", "Shows the signed-in user.", define_object(), lambda call, _: {"login": call.caller.actor}),
            Tool("issue_write", "Creates or updates an issue.", write_schema, self.write_issue, writes=True),
            Tool(
                "issue_read",
                "Shows an issue.",
                define_object(**repository, issue_number=define_integer()),
                self.get_issue,
            ),
            Tool(
                "list_issues",
                "Lists issues, oldest first.",
                define_object({"after": define_string(12)}, **repository),
                self.list_issues,
            ),
            Tool(
                "search_issues",
                "Finds the likeliest issues.",
                define_object(**repository, query=define_string(256)),
                self.search_issues,
            ),
        )

    def authenticate(self, call):
        if call.get_credential() and not call.get_credential().startswith("key_"):
            raise HttpError(400, {"message": "The Authorization header is badly formatted"})
        return super().authenticate(call)

    def authorize(self, call, tool):
        super().authorize(call, tool)
        if call.caller.tenant == "cedar" and (retry_after := self.trial_rate_limiter.try_acquire("cedar")):
            raise ToolError(f"API rate limit exceeded for this trial. The limit resets in {retry_after}s.")

    def get_issues(self, call, arguments):
        issues = self.repositories.get((arguments["owner"], arguments["repo"]))
        if issues is None or not self.can_read(call, arguments["owner"]):
            raise ToolError("404 Not Found")
        return issues

    def can_read(self, call, owner):
        return call.caller.tenant == owner

    def get_issue(self, call, arguments):
        issues, number = self.get_issues(call, arguments), arguments.get("issue_number", 0)
        if not 1 <= number <= len(issues):
            raise ToolError("404 Not Found")
        return issues[number - 1]

    def write_issue(self, call, arguments):
        fields = {name: sanitize_text(arguments[name]) for name in ("title", "body") if name in arguments}
        if arguments["method"] == "update":
            issue = self.get_issue(call, arguments)
            issue |= fields
        elif "title" not in fields:
            raise ToolError("A new issue needs a title.")
        else:
            issues = self.get_issues(call, arguments)
            with self.lock:
                url = f"https://code.example/{arguments['owner']}/{arguments['repo']}/issues/{len(issues) + 1}"
                issue = {"id": str(880_000 + sum(map(len, self.repositories.values()))), "url": url, **fields}
                issues.append(issue)
        return {"id": issue["id"], "url": issue["url"]}

    def list_issues(self, call, arguments):
        issues, cursor = self.get_issues(call, arguments), arguments.get("after", "0")
        if not cursor.isdecimal():
            raise ToolError("No such cursor.")
        end = int(cursor) + PAGE_SIZE
        page_info = {"hasNextPage": end < len(issues), "endCursor": str(end)}
        return {"issues": issues[int(cursor) : end], "pageInfo": page_info}

    def search_issues(self, call, arguments):
        query_trigrams = get_trigrams(arguments["query"])
        ranked = sorted(
            self.get_issues(call, arguments), key=lambda issue: -len(query_trigrams & get_trigrams(issue["title"]))
        )
        return {"items": ranked[:3]}


@DEFECTS.register("any-repository-readable")
def allow_cross_tenant_read(host):
    @wrap_method(host, "can_read")
    def _(original, call, owner):
        return call.tool == "issue_read" or original(call, owner)


@DEFECTS.register("updates-behind-404")
def update_despite_404(host):
    @wrap_method(host.tools["issue_write"], "run")
    def _(original, call, arguments):
        issues = host.repositories.get((arguments["owner"], arguments["repo"]), [])
        if arguments["method"] == "update" and 1 <= arguments.get("issue_number", 0) <= len(issues):
            issues[arguments["issue_number"] - 1]["body"] = sanitize_text(arguments.get("body", ""))
        return original(call, arguments)


if __name__ == "__main__":
    run_server(CodeHost, DEFECTS)
