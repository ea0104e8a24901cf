"""The reads that have just shown a record, so that an ownership proof need not repeat one."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_response import StepResponse

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient

_MAX_AGE_SECONDS = 5


class RecentReads:
    """A read is void once a write by that id has started, since the id of a deleted record can be given to another."""

    def __init__(self) -> None:
        self._responses: dict[Hashable, StepResponse] = {}
        self._open_writes = defaultdict[Hashable, list[None]](list)
        self._write_end_times: dict[Hashable, float] = {}

    def add_response(self, client: IdentityClient, step: str, record: Record, response: StepResponse) -> None:
        self._responses[_build_key(client, step, record)] = response

    def find_response(self, client: IdentityClient, step: str, record: Record) -> StepResponse | None:
        response, id_key = self._responses.get(_build_key(client, step, record)), (record.record_type, str(record.id))
        if not response or self._open_writes[id_key]:
            return None
        oldest_time = max(self._write_end_times.get(id_key, -math.inf), time.monotonic() - _MAX_AGE_SECONDS)
        return response if response.exchange.sent_at > oldest_time else None

    @contextmanager
    def track_write(self, *records: Record) -> Iterator[None]:
        id_keys = [(record.record_type, str(record.id)) for record in records]
        for id_key in id_keys:
            self._open_writes[id_key].append(None)
        try:
            yield
        finally:
            for id_key in id_keys:
                self._write_end_times[id_key] = time.monotonic()
                self._open_writes[id_key].pop()


def _build_key(client: IdentityClient, step: str, record: Record) -> Hashable:
    sent = sorted((name, str(record.values.get(name))) for name in client.context.get_placeholders(step))
    return client.name, client.context.record_type, step, record.marker, *sent
