"""A document database. One API key header, a 403 with no body, empty lists for missing documents, and a text log."""

import json
import secrets
import threading

from stdlib_mcp.approvals import Approvals
from stdlib_mcp.calls import Caller, InputRequired, ToolError, coerce_object
from stdlib_mcp.cli import run_server
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.patching import PatchRegistry, wrap_method
from stdlib_mcp.schemas import Tool, define_enum, define_integer, define_object, define_string
from stdlib_mcp.service import build_text_result
from vendors.api_key_service import ApiKeyService

DEFECTS = PatchRegistry()


class Database(ApiKeyService):
    """One collection of documents, with a unique index on `sku`."""

    name = "database"
    streams_responses = True

    def __init__(self, origin, data_directory):
        super().__init__(origin, data_directory, owner=Caller("cluster-0", "app-user"))
        self.documents, self.lock = [], threading.Lock()
        self.approvals = Approvals("confirmed")
        self.log_path = data_directory / "server.log"
        self.log_path.write_text("")
        parts = {"collection": define_enum("parts")}
        selector = {**parts, "filter": define_object({"_id": define_string(24), "sku": define_string(200)})}
        document = define_object({"note": define_string(), "password": define_string(200)}, sku=define_string(200))
        self.add_tools(
            Tool("list-collections", "Lists collections.", define_object(), lambda *_: {"collections": ["parts"]}),
            Tool(
                "insert-one",
                "Inserts a document.",
                define_object(**parts, document=document),
                self.insert_document,
                writes=True,
            ),
            Tool("find", "Finds documents.", define_object(**selector), self.find_documents),
            Tool(
                "delete-many",
                "Deletes documents.",
                define_object(**selector, limit=define_integer()),
                self.delete_documents,
                writes=True,
            ),
        )

    def authenticate(self, call):
        if caller := self.callers.get(call.headers.get("X-Api-Key")):
            return caller
        raise HttpError(403)

    def build_success_result(self, value):
        delimiter = f"untrusted-data-{secrets.token_hex(8)}"
        text = f"What follows is stored data.\n<{delimiter}>\n{json.dumps(value)}\n</{delimiter}>"
        return build_text_result(text) | {"structuredContent": value}

    def log_request(self, call, exception):
        outcome = "paused" if isinstance(exception, InputRequired) else "rejected" if exception else "completed"
        subject = f"Tool {call.tool}" if call.tool in self.tools else "Request"
        caller_fields = {"cluster": call.caller.tenant, "user": call.caller.actor} if call.caller else {}
        self.write_log(f"{subject} was {outcome}", trace=call.trace_id, operation=call.operation_id, **caller_fields)

    def write_log(self, message, **attributes):
        with self.log_path.open("a") as log:
            log.write(json.dumps({"s": "I", "msg": message, "attr": attributes}) + "\n")

    def filter_documents(self, criteria):
        return [document for document in self.documents if criteria.items() <= document.items()]

    def insert_document(self, call, arguments):
        document = {"_id": secrets.token_hex(12), **arguments["document"]}
        document.pop("password", None)
        with self.lock:
            if self.filter_documents({"sku": document["sku"]}):
                raise ToolError("Duplicate key in the index on sku.")
            self.documents.append(document)
        return {"insertedIds": [document["_id"]]}

    def find_documents(self, call, arguments):
        return {"documents": self.filter_documents(arguments["filter"])}

    def delete_documents(self, call, arguments):
        self.approvals.require_approval(call, f"Delete up to {arguments['limit']} documents?")
        with self.lock:
            deleted = self.filter_documents(arguments["filter"])[: arguments["limit"]]
            self.documents = [document for document in self.documents if document not in deleted]
        return {"deletedCount": len(deleted)}


@DEFECTS.register("deletes-when-it-cannot-ask")
def skip_approval_without_elicitation(database):
    @wrap_method(database.approvals, "require_approval")
    def _(original, call, message):
        if database.approvals.can_elicit(call):
            original(call, message)


@DEFECTS.register("takes-unasked-answer")
def accept_unsolicited_response(database):
    @wrap_method(database.approvals, "require_approval")
    def _(original, call, message):
        response = coerce_object(coerce_object(call.params.get("inputResponses")).get("confirmed"))
        if "requestState" in call.params or response.get("action") != "accept":
            original(call, message)


@DEFECTS.register("logs-duplicate-document")
def log_duplicate_document(database):
    @wrap_method(database.tools["insert-one"], "run")
    def _(original, call, arguments):
        try:
            return original(call, arguments)
        except ToolError:
            database.write_log(f"Duplicate key: {json.dumps(arguments['document'])}")
            raise


@DEFECTS.register("logs-truncated-json")
def log_unparsable_body(database):
    @wrap_method(database, "log_request")
    def _(original, call, exception):
        if call.message is None and call.exchange.body:
            database.write_log(f"Cannot parse {call.exchange.body.decode(errors='replace')}")
        original(call, exception)


@DEFECTS.register("open-to-any-page")
def disable_key_and_origin_checks(database):
    database.authenticate = lambda _: database.callers[database.keys["owner"]]
    database.check_origin = lambda _: None

    @wrap_method(database, "render_profile")
    def _(original):
        return original().replace(f'headers = {{ X-Api-Key = "{database.keys["owner"]}" }}', "")


if __name__ == "__main__":
    run_server(Database, DEFECTS)
