"""A payments toolkit. Lists return only ids, errors are plain strings, and a refund needs a payment and a ticket."""

import json
import secrets
import time

from stdlib_mcp.calls import Call, Caller, ToolError
from stdlib_mcp.cli import run_server
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.patching import PatchRegistry, wrap_method
from stdlib_mcp.schemas import Tool, define_integer, define_object, define_string
from stdlib_mcp.service import build_text_result
from vendors.api_key_service import ApiKeyService

TICKET_TTL = 8
DEFECTS = PatchRegistry()


class Payments(ApiKeyService):
    """Customers, payments and refunds."""

    name = "payments"
    supports_stateless = False

    def __init__(self, origin, data_directory):
        callers = {
            "owner": Caller("acct_bakery", "till"),
            "colleague": Caller("acct_bakery", "web-shop"),
            "reader": Caller("acct_bakery", "reports", can_write=False),
            "approver": Caller("acct_bakery", "controller"),
            "outsider": Caller("acct_florist", "till"),
        }
        super().__init__(origin, data_directory, **callers)
        self.approver = callers["approver"]
        self.objects = {}
        self.routes["POST", "/dashboard/approve"] = self.approve_ticket
        customer = define_object({"description": define_string()}, name=define_string(200))
        refund = {"payment": define_string(40), "amount": define_integer()}
        refund_with_ticket = define_object({"ticket": define_string(80)}, **refund)
        self.add_tools(
            Tool("retrieve_balance", "Shows the balance.", define_object(), lambda *_: {"available": 1200}),
            Tool("create_customer", "Creates a customer.", customer, self.make_create_handler("cus"), writes=True),
            Tool(
                "list_customers",
                "Lists customers.",
                define_object({"name": define_string(200)}),
                self.make_list_handler("cus"),
            ),
            Tool(
                "delete_customer",
                "Deletes a customer.",
                define_object(customer=define_string(40)),
                self.delete_customer,
                writes=True,
            ),
            Tool(
                "create_payment",
                "Takes a payment.",
                define_object(amount=define_integer()),
                self.make_create_handler("pay"),
                writes=True,
            ),
            Tool(
                "request_refund",
                "Asks the controller for a ticket.",
                define_object(**refund),
                self.request_refund,
                writes=True,
            ),
            Tool("create_refund", "Refunds a payment.", refund_with_ticket, self.create_refund, writes=True),
            Tool(
                "list_refunds",
                "Lists refunds.",
                define_object({"payment": define_string(40)}),
                self.make_list_handler("ref"),
            ),
        )

    def build_error_result(self, message):
        return build_text_result(json.dumps(f"Failed: {message}"))

    def store_object(self, kind, account, fields):
        object_id = f"{kind}_{secrets.token_hex(7)}"
        self.objects[object_id] = {"kind": kind, "account": account, **fields}
        return {"id": object_id}

    def get_owned(self, call, kind, object_id):
        stored = self.objects.get(object_id)
        if stored is None or (stored["kind"], stored["account"]) != (kind, call.caller.tenant):
            raise ToolError("no such object")
        return stored

    def make_create_handler(self, kind):
        return lambda call, arguments: self.store_object(kind, call.caller.tenant, arguments)

    def make_list_handler(self, kind):
        def list_objects(call, arguments):
            criteria = {"kind": kind, "account": call.caller.tenant, **arguments}.items()
            return [{"id": key} for key, fields in self.objects.copy().items() if criteria <= fields.items()]

        return list_objects

    def delete_customer(self, call, arguments):
        self.get_owned(call, "cus", arguments["customer"])
        self.objects.pop(arguments["customer"], None)
        return {"id": arguments["customer"]}

    def request_refund(self, call, arguments):
        self.get_owned(call, "pay", arguments["payment"])
        ticket = {
            "requester": call.caller,
            "arguments": arguments,
            "expires": time.monotonic() + TICKET_TTL,
            "granted": False,
        }
        return self.store_object("tkt", call.caller.tenant, ticket)

    def approve_ticket(self, exchange):
        call = Call(exchange)
        caller, ticket = self.authenticate(call), self.objects.get(str(call.envelope.get("ticket")), {})
        if (
            caller != self.approver
            or ticket.get("account") != caller.tenant
            or ticket.get("requester") in (None, caller)
        ):
            raise HttpError(403, {"message": "You cannot approve that."})
        ticket["granted"] = True
        return {"granted": True}

    def create_refund(self, call, arguments):
        refund = {name: arguments[name] for name in ("payment", "amount")}
        payment = self.get_owned(call, "pay", refund["payment"])
        ticket = self.get_owned(call, "tkt", arguments.get("ticket"))
        is_valid = (ticket["requester"], ticket["arguments"]) == (call.caller, refund) and time.monotonic() < ticket[
            "expires"
        ]
        if not (is_valid and ticket["granted"] and self.consume_approval(arguments["ticket"])):
            raise ToolError("the ticket does not cover this refund")
        return self.store_object("ref", payment["account"], refund)

    def consume_approval(self, ticket_id):
        return self.objects.pop(ticket_id, None) is not None


@DEFECTS.register("deletes-across-accounts")
def delete_across_accounts(payments):
    @wrap_method(payments.tools["delete_customer"], "run")
    def _(original, call, arguments):
        try:
            return original(call, arguments)
        finally:
            payments.objects.pop(arguments["customer"], None)


@DEFECTS.register("list-spans-accounts")
def list_across_accounts(payments):
    @wrap_method(payments.tools["list_customers"], "run")
    def _(_original, call, arguments):
        criteria = {"kind": "cus", **arguments}.items()
        return [{"id": key} for key, fields in payments.objects.copy().items() if criteria <= fields.items()]


@DEFECTS.register("reader-writes-behind-error")
def write_despite_error(payments):
    @wrap_method(payments, "authorize")
    def _(original, call, tool):
        if tool.name == "create_customer" and not call.caller.can_write:
            payments.validate(tool.schema, call.arguments)
            payments.run(call, tool)
        original(call, tool)


@DEFECTS.register("ticket-reusable")
def allow_ticket_reuse(payments):
    payments.consume_approval = lambda _ticket_id: True


if __name__ == "__main__":
    run_server(Payments, DEFECTS)
