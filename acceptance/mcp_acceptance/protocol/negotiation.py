"""Finds which revisions an endpoint serves. Discovery does not reveal the handshake era, so both are tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from mcp_acceptance.model.exchange import INDETERMINATE, Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.protocol.session import HANDSHAKE_REVISIONS, PROBE, READ, STATELESS, Session
from mcp_acceptance.transport.concurrency import run_concurrently


class Support(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()


@dataclass
class Opening:
    revision: str
    support: Support
    exchange: Exchange
    session: Session

    @property
    def description(self) -> Json:
        """Capabilities, instructions and the server's name."""
        return self.exchange.result


def open_revisions(connect: Callable[[str], Session], named: Sequence[str] = ()) -> list[Opening]:
    """Try the named revisions, or else the newest of each era."""
    revisions = named or (STATELESS, HANDSHAKE_REVISIONS[0])
    openings = run_concurrently(
        partial(_open_session, connect(revision), is_exact=bool(named)) for revision in revisions
    )
    if any(opening.support is Support.YES for opening in openings):
        for opening in openings:
            if opening.support is Support.UNKNOWN and opening.session.is_stateless:
                _probe_stateless_support(opening)
    return openings


def _open_session(session: Session, *, is_exact: bool) -> Opening:
    requested = session.revision
    if session.is_stateless:
        exchange = session.request("server/discover", {}, READ)
        versions = exchange.result.get("supportedVersions")
        is_agreed = isinstance(versions, list) and STATELESS in versions
    else:
        failure = session.open(READ)
        if failure and not is_exact and (older := _find_offered_revision(failure, requested)):
            session.revision = older
            failure = session.open(READ)
        response = failure or session.opening
        assert response is not None
        exchange = response
        is_agreed = exchange.result.get("protocolVersion") in ((requested,) if is_exact else HANDSHAKE_REVISIONS)
    support = Support.YES if exchange.outcome is Outcome.SERVED and is_agreed else _classify_failure(exchange, session)
    return Opening(session.revision if support is Support.YES else requested, support, exchange, session)


def _probe_stateless_support(opening: Opening) -> None:
    """Some handshake-era servers never respond to an unknown method, but return an error for a known one."""
    exchange = opening.session.request("tools/list", {}, PROBE)
    if "resultType" not in exchange.result:
        opening.support = _classify_failure(exchange, opening.session)


def _find_offered_revision(failure: Exchange, requested: str) -> str | None:
    """Some servers name the versions that they have in an error, where others would answer with one."""
    named = "" if failure.outcome in INDETERMINATE else str(failure.error or failure.body)
    return next((revision for revision in HANDSHAKE_REVISIONS if revision != requested and revision in named), None)


def _classify_failure(exchange: Exchange, session: Session) -> Support:
    # These codes come from a stateless server: it objects to something else, or to a handshake's lack of headers.
    is_stateless_error = session.is_stateless and exchange.error_code in (-32020, -32021)
    is_unclear = is_stateless_error or exchange.error_code == -32603 or exchange.status in (401, 403, 407)
    return (
        Support.UNKNOWN
        if is_unclear or exchange.outcome in INDETERMINATE or exchange.outcome is Outcome.SERVER_ERROR
        else Support.NO
    )
