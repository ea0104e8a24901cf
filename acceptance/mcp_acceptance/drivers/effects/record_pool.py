"""Records on which every attempt was denied with no effect. Each one used again saves a create, a read and a delete."""

from collections import deque
from contextlib import suppress

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.transport.concurrency import cached_method


def acquire_record(creator: IdentityClient, parent: Record | None = None) -> Record:
    """Only for a measurement that no cache answers, since the record has been read before."""
    parent = parent or creator.get_parent_record()
    with suppress(IndexError):
        return _get_unused_records(creator, parent).pop()
    return creator.create_record(parent=parent)


def release_record(record: Record) -> None:
    _get_unused_records(record.creator, record.parent).append(record)


def _get_unused_records(creator: IdentityClient, parent: Record | None) -> deque[Record]:
    context = creator.context
    return _get_queue(context.get_client(creator.name), parent, context.run.cleanup_registry.cleanup_count)


@cached_method
def _get_queue(_creator: IdentityClient, _parent: Record | None, _cleanup_count: int) -> deque[Record]:
    return deque()
