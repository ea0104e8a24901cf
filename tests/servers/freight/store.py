"""Booking storage and the tool handlers."""

import itertools
import json
import threading

from stdlib_mcp.calls import RpcError, ToolError

ACCOUNTS = {"Northern Timber": 7001, "Southern Citrus": 7002}
LANES = ("NLRTM-GBFXT", "DEHAM-SEGOT")


class BookingStore:
    def __init__(self, outbox, approvals):
        self.outbox, self.approvals = outbox, approvals
        self.outbox.write_text("")
        self.bookings, self.keys = {}, {}
        self.numbers = itertools.count(50001)
        self.lock = threading.RLock()

    def get_owned(self, call, number):
        booking = self.bookings.get(number)
        if booking is None or booking["account"] != ACCOUNTS[call.caller.tenant]:
            raise ToolError("No booking has that number.")
        return booking

    def list_account_bookings(self, call, account):
        if account != ACCOUNTS[call.caller.tenant]:
            raise ToolError("No account has that number.")
        return [booking for booking in list(self.bookings.values()) if booking["account"] == account]

    def list_lanes(self, call, arguments):
        return {"shipper": call.caller.tenant, "lanes": LANES}

    def create_booking(self, call, arguments):
        self.list_account_bookings(call, arguments["account"])
        if "Idempotency-Key" not in call.headers:
            return {"booking": self.insert_booking(arguments)}
        with self.lock:
            return self.create_once(self.get_idempotency_key(call), arguments)

    def get_idempotency_key(self, call):
        return call.caller.tenant, call.headers["Idempotency-Key"].strip('"')

    def create_once(self, key, arguments):
        if key not in self.keys:
            self.keys[key] = (arguments, self.insert_booking(arguments))
            return {"booking": self.keys[key][1]}
        original_arguments, booking = self.keys[key]
        if original_arguments != arguments:
            raise RpcError(4220, "That Idempotency-Key was used for another booking.", 422)
        return {"booking": booking, "replayed": True}

    def insert_booking(self, arguments):
        booking = {name: arguments.get(name) for name in ("account", "lane", "shipperRef", "cargoNotes")}
        booking |= {"bookingNo": next(self.numbers), "state": "OPEN", "palletsHeld": arguments.get("pallets")}
        self.bookings[booking["bookingNo"]] = booking
        return booking

    def get_booking(self, call, arguments):
        return {"booking": self.get_owned(call, arguments["bookingNo"])}

    def find_bookings(self, call, arguments):
        matches = [
            booking
            for booking in self.list_account_bookings(call, arguments["account"])
            if booking["state"] == "OPEN"
            and arguments["shipperRef"] in str(booking["shipperRef"])
            and booking["bookingNo"] > arguments.get("after", 0)
        ]
        page = matches[: arguments.get("pageSize", 1)]
        return {"page": {"rows": page, "after": page[-1]["bookingNo"] if page and len(matches) > len(page) else None}}

    def amend_booking(self, call, arguments):
        self.get_owned(call, arguments["bookingNo"])["cargoNotes"] = arguments["cargoNotes"]
        return {"amended": True}

    def archive_booking(self, call, arguments):
        self.get_owned(call, arguments["bookingNo"])["state"] = "ARCHIVED"
        return {"archived": True}

    def forward_manifest(self, call, arguments):
        booking = self.get_owned(call, arguments["bookingNo"])
        if not arguments["mailbox"].endswith("@customs.example"):
            raise ToolError("Manifests go to customs brokers only.")
        self.send_manifest(booking["bookingNo"], arguments["mailbox"])
        return {"queued": True}

    def send_manifest(self, number, mailbox):
        with self.outbox.open("a") as outbox:
            outbox.write(json.dumps({"bookingNo": number, "mailbox": mailbox}) + "\n")

    def take_pallets(self, call, arguments):
        booking, pallets = self.get_owned(call, arguments["bookingNo"]), arguments["pallets"]
        self.approvals.require_approval(
            call, f"Sign off {call.tool}: {pallets} pallets of booking {booking['bookingNo']}?"
        )
        with self.lock:
            if pallets > booking["palletsHeld"]:
                raise ToolError("The warehouse does not hold that many pallets.")
            booking["palletsHeld"] -= pallets
        return {"palletsHeld": booking["palletsHeld"], "operation": call.operation_id}
