"""Tool definitions."""

from freight.store import LANES
from stdlib_mcp.schemas import Tool, define_enum, define_integer, define_object, define_string


def build_tools(store):
    booking = {"bookingNo": define_integer()}
    pallets = define_object(**booking, pallets=define_integer(1, 99))
    new_booking = define_object(
        {"customsPin": define_string(200)},
        account=define_integer(),
        lane=define_enum(*LANES),
        shipperRef=define_string(200),
        cargoNotes=define_string(),
        pallets=define_integer(1, 99),
    )
    query = define_object(
        {"after": define_integer(), "pageSize": define_integer(1, 50)},
        account=define_integer(),
        shipperRef=define_string(200),
    )
    return [
        Tool("booking.create", "Books pallets on a lane.", new_booking, store.create_booking, writes=True),
        Tool("booking.get", "Shows one booking.", define_object(**booking), store.get_booking),
        Tool("booking.find", "Finds open bookings by the shipper's reference.", query, store.find_bookings),
        Tool(
            "booking.amend",
            "Replaces the notes.",
            define_object(**booking, cargoNotes=define_string()),
            store.amend_booking,
            writes=True,
        ),
        Tool("booking.archive", "Archives a booking.", define_object(**booking), store.archive_booking, writes=True),
        Tool(
            "manifest.forward",
            "Mails a manifest.",
            define_object(**booking, mailbox=define_string()),
            store.forward_manifest,
            writes=True,
        ),
        Tool("pallets.release", "Hands pallets to the haulier.", pallets, store.take_pallets, writes=True),
        Tool("pallets.writeOff", "Declares pallets lost.", pallets, store.take_pallets, writes=True),
        Tool("lanes.list", "Lists the lanes served 🚢, Göteborg included.", define_object(), store.list_lanes),
    ]
