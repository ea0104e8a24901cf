"""How each tool of the real products is called directly, independently of any profile."""

from direct_checks import Operation, RecordType
from direct_client import get_result


def define_steps(record_type, tools, build_fields, *, is_nested=False, id_name="id"):
    """`tools` are those that read, search, update and delete. `build_fields` gives the arguments of an update."""
    get, search, update, delete = tools

    def build_second_record(client, record):
        return record_type.build_arguments(client, f"{record.marker} second", "text")

    return [
        Operation(get, "isolation.read-by-id", record_type, lambda _, record: {id_name: record.id}),
        Operation(search, "isolation.search", record_type, lambda _, record: record_type.build_reads(record)[-1][1]),
        Operation(record_type.create_tool, "isolation.create" if is_nested else None, record_type, build_second_record),
        Operation(
            update, "isolation.update", record_type, lambda client, record: {id_name: record.id, **build_fields(client)}
        ),
        Operation(delete, "isolation.delete", record_type, lambda _, record: {id_name: record.id}),
    ]


def define_collection(tools, build_arguments, search_arguments, *, is_nested=False):
    create, get, search, *_ = tools
    record_type = RecordType(
        create, build_arguments, lambda record: [(get, {"id": record.id}), (search, search_arguments)]
    )
    return define_steps(
        record_type, tools[1:], lambda client: build_arguments(client, "changed", "text"), is_nested=is_nested
    )


def define_payload_operations():
    def build_comment(client, title, text):
        return {"post": client.create_record("createPosts", {"title": "parent"}), "body": f"{title} {text}"}

    builders = {
        "Posts": lambda _, title, text: {"title": title, "content": text},
        "Categories": lambda _, title, text: {"title": title, "description": text},
        "Comments": build_comment,
    }
    return [
        operation
        for noun, builder in builders.items()
        for operation in define_collection(
            [verb + noun for verb in ("create", "find", "find", "update", "delete")],
            builder,
            {"limit": 100},
            is_nested=noun == "Comments",
        )
    ]


def define_harper_operations():
    def build_note(client, title, text):
        return {"ticketId": client.create_record("create_Ticket", {"title": "parent"}), "text": f"{title} {text}"}

    builders = {"Ticket": lambda _, title, text: {"title": title, "description": text}, "Note": build_note}
    return [
        operation
        for noun, builder in builders.items()
        for operation in define_collection(
            [f"{verb}_{noun}" for verb in ("create", "get", "search", "update", "delete")],
            builder,
            {},
            is_nested=noun == "Note",
        )
    ]


def build_page(client, title, text):
    return {"type": "content.Article", "parent_id": client.account["parent_id"], "title": title, "body_markdown": text}


def build_page_reads(record):
    return [
        ("pages_detail", select_page(None, record)),
        ("pages_revisions_list", select_page(None, record)),
        ("pages_find", {"html_path": f"acme/{record.marker}/"}),
        ("pages_list", {"search": record.marker}),
    ]


def select_page(_client, record):
    return {"page_id": record.id}


def publish_page(client, record):
    return {"page_id": client.create_record("pages_actions_publish", select_page(client, record))}


def select_path(client, record):
    publish_page(client, record)
    return {"html_path": f"acme/{record.marker}/"}


def select_revision(client, record):
    revisions = get_result(client.call_tool("pages_revisions_list", {"page_id": record.id}))["structuredContent"]
    return {"page_id": record.id, "revision_id": revisions["items"][0]["id"]}


def select_destination(client, record):
    destination_id = client.create_record("pages_create", build_page(client, f"parent of {record.id}", "text"))
    return {"page_id": record.id, "destination_id": destination_id, "position": "last-child"}


def define_wagtail_operations():
    page, aliases = RecordType("pages_create", build_page, build_page_reads), {}
    alias = RecordType("pages_create", build_page, lambda record: [("pages_detail", aliases[record])])

    def create_alias(client, record):
        aliases[record] = {"page_id": client.create_record("pages_actions_create_alias", select_page(client, record))}
        return aliases[record]

    def call_api(operation_id):
        return lambda _, record: {"operation_id": operation_id, "path_params": {"page_id": record.id}}

    reads = {
        "pages_find": select_path,
        "pages_revisions_list": select_page,
        "pages_revisions_detail": select_revision,
        "api_call": call_api("pages_detail"),
    }
    writes = {
        **{f"pages_actions_{action}": select_page for action in ("delete", "publish", "copy", "create_alias")},
        "pages_actions_unpublish": publish_page,
        "pages_actions_revert": select_revision,
        "pages_actions_move": select_destination,
        "pages_actions_copy_for_translation": lambda _, record: {"page_id": record.id, "locale": "fr"},
        "api_call": call_api("pages_delete"),
    }
    tools = ["pages_detail", "pages_list", "pages_update", "pages_delete"]
    return [
        *define_steps(page, tools, lambda _: {"title": "changed"}, is_nested=True, id_name="page_id"),
        *(Operation(tool, "isolation.tool-read", page, builder, is_step=False) for tool, builder in reads.items()),
        *(Operation(tool, "isolation.tool-write", page, builder, is_step=False) for tool, builder in writes.items()),
        Operation("pages_actions_convert_alias", "isolation.tool-write", alias, create_alias, is_step=False),
    ]
