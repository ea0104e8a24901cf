"""Finds by experiment whether an id of one identity's record can also name a record of another identity's."""

import re
from collections.abc import Callable
from enum import Enum, auto
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.records import MAX_SEQUENCE_GAP, Record, get_id_distance
from mcp_acceptance.transport.concurrency import cached_method

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient
    from mcp_acceptance.drivers.revision_context import RevisionContext

_MIN_RANDOM_CHARACTERS = 6
_PREFIX = re.compile(r"^[A-Za-z][A-Za-z0-9]*[-_:/#](?=.)")


class IdSpace(Enum):
    SHARED = auto()
    """The ids are random, or come from one sequence."""
    SEPARATE = auto()
    """Each identity may have a sequence of its own, in any base."""


def get_id_space(first: IdentityClient, second: IdentityClient, step: str = "create") -> IdSpace:
    """`step` is the one that creates the records."""
    run, roles = first.context.run, sorted((first.name, second.name), key=lambda role: role != "owner")
    if roles[0] == roles[1] or not ("outsider" in roles or ("colleague" in roles and run.profile.policy.isolate_users)):
        return IdSpace.SHARED
    record_type = first.context.record_type
    measured = _measure_id_space(run.contexts[0].for_record_type(record_type), roles[0], roles[1], step)
    first_ids, second_ids = (run.cleanup_registry.get_created_ids(record_type, role, step) for role in roles)
    return measured if first_ids.isdisjoint(second_ids) else IdSpace.SEPARATE


@cached_method
def get_sample_ids(creator: IdentityClient, step: str) -> tuple[Any, Any]:
    """Return the ids of the first two records that `creator` has created with `step`."""
    own_entries = (
        entry
        for entry in list(creator.context.run.cleanup_registry.created)
        if (entry.record.record_type, entry.record.creator.name, entry.record.created_by_step)
        == (creator.context.record_type, creator.name, step)
    )
    ids = list({entry.record.key: entry.id for entry in own_entries if _was_written_by(entry.record, creator)}.values())
    ids += [creator.create_record(step).id for _ in range(2 - len(ids))]
    return ids[0], ids[1]


def has_random_ids(creator: IdentityClient, step: str = "create") -> bool:
    return are_ids_random(*get_sample_ids(creator, step))


def is_later_id(earlier_id: object, later_id: object) -> bool:
    """Compare two ids as numbers of one sequence. A prefix, as in `ACME-7`, is ignored, as the server may do too."""
    earlier, later = str(earlier_id), str(later_id)
    if (distance := get_id_distance(earlier, later)) is None:
        earlier, later = _PREFIX.sub("", earlier), _PREFIX.sub("", later)
        distance = get_id_distance(earlier, later)
    if distance is not None:
        return distance > 0
    # Base 62 puts either case first, so both orders must agree.
    is_ordered = earlier < later and earlier.swapcase() < later.swapcase()
    return is_ordered if len(earlier) == len(later) else len(earlier) < len(later)


def are_ids_random(first_id: object, second_id: object) -> bool:
    """Whether two ids of one run differ in more characters than a sequence in any base would."""
    first, second = str(first_id), str(second_id)
    if (distance := get_id_distance(first, second)) is not None:
        return abs(distance) > MAX_SEQUENCE_GAP**2
    # From both ends, since a number that gains a digit shifts all that follows it.
    counts = (
        sum(left != right for left, right in zip(first[::direction], second[::direction], strict=False))
        for direction in (1, -1)
    )
    return min(counts) >= _MIN_RANDOM_CHARACTERS


@cached_method
def _measure_id_space(context: RevisionContext, first_role: str, second_role: str, step: str) -> IdSpace:
    first, second = context.get_client(first_role), context.get_client(second_role)
    if None in get_sample_ids(first, step) or has_random_ids(first, step):
        return IdSpace.SHARED
    # Only a read by id can show whether the server heeds the prefix.
    trusts_prefixes = step == "create" and bool(context.read_by_id_step)
    return classify_id_space(
        lambda: first.create_record(step).id, lambda: second.create_record(step).id, trusts_prefixes=trusts_prefixes
    )


def classify_id_space(
    create_first_id: Callable[[], object], create_second_id: Callable[[], object], *, trusts_prefixes: bool = False
) -> IdSpace:
    """Each function has the target allocate a sequential id to one of the two identities."""
    ids = [create_id() for create_id in (create_first_id, create_second_id) * 2]
    if trusts_prefixes and _has_prefix_per_identity(*map(str, ids)):
        return IdSpace.SHARED
    # Other experiments may be writing too, so in one sequence the ids ascend without being consecutive.
    is_interleaved = all(is_later_id(earlier, later) for earlier, later in pairwise(ids))
    if is_interleaved:
        # Two sequences that happen to be level would interleave too, but only until one of them gains two.
        create_first_id()
        is_interleaved = is_later_id(create_first_id(), create_second_id())
    return IdSpace.SHARED if is_interleaved else IdSpace.SEPARATE


def _was_written_by(record: Record, client: IdentityClient) -> bool:
    return record.creation is not None and record.creation.request.identity_name == client.name


def _has_prefix_per_identity(*ids: str) -> bool:
    """As in `ACME-7`, `GLOBEX-7`, `ACME-8` and `GLOBEX-8`."""
    first, second, first_again, second_again = (match[0] if (match := _PREFIX.match(value)) else None for value in ids)
    return None not in (first, second) and first == first_again != second == second_again
