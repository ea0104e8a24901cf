"""The backend's state, and the routes that read and change it. Each route requires the control key."""

import hmac
import math
import time
from dataclasses import asdict, dataclass
from typing import Annotated, Any
from urllib.parse import parse_qs

from pydantic import Field, TypeAdapter, ValidationError

from mcp_acceptance.mocks import request_log
from mcp_acceptance.mocks.fingerprints import compute_fingerprints, get_decodings
from mcp_acceptance.mocks.http_server import Request, Response
from mcp_acceptance.mocks.request_log import MAX_NAME_LENGTH, BoundedLog, LogTruncatedError, ReceivedRequest
from mcp_acceptance.mocks.tools import DefinitionOverrides
from mcp_acceptance.model.backend import CONTROL_PATH, KEY_HEADER, Fault

Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Field(max_length=4000)]
Seconds = Annotated[float, Field(ge=0, le=10**9)]


@dataclass
class FaultRule:
    marker: Name
    fault: Fault
    seconds: Seconds = 0
    text: Text = ""


@dataclass
class _OverridesUpdate:
    seconds: Seconds
    """The overrides expire, in case the run that set them is killed."""
    argument: Name = ""
    poison: Text = ""
    remark: Text = ""


@dataclass
class _FingerprintQuery:
    fingerprints: list[str]
    seconds: Seconds


class ControlApi:
    def __init__(self, key: str) -> None:
        self.key = key
        self.requests: BoundedLog[ReceivedRequest] = BoundedLog(request_log.MAX_REQUESTS)
        self.fault_rules: BoundedLog[FaultRule] = BoundedLog(request_log.MAX_FAULTS)
        self._secret_locations: BoundedLog[str] = BoundedLog(request_log.MAX_FINGERPRINTS)
        self._overrides, self._overrides_deadline = DefinitionOverrides(), 0.0

    @property
    def overrides(self) -> DefinitionOverrides:
        return self._overrides if time.monotonic() < self._overrides_deadline else DefinitionOverrides()

    def set_overrides(self, overrides: DefinitionOverrides, seconds: float = math.inf) -> None:
        self._overrides, self._overrides_deadline = overrides, time.monotonic() + seconds

    def record_fingerprints(self, location: str, text: str) -> None:
        for fingerprint in compute_fingerprints(self.key, " ".join(get_decodings(text))):
            self._secret_locations.put(fingerprint, location[:MAX_NAME_LENGTH])

    def handle_request(self, request: Request) -> Response:
        if not hmac.compare_digest((request.get_header(KEY_HEADER) or "").encode("latin-1"), self.key.encode()):
            return Response(403, {"error": f"{KEY_HEADER} is not the backend's control key."})
        route = {
            ("GET", "arrivals"): self._list_requests,
            ("POST", "sightings"): self._find_fingerprints,
            ("POST", "faults"): self._set_fault,
            ("POST", "edition"): self._set_overrides,
        }.get((request.method, request.path.removeprefix(f"/{CONTROL_PATH}/")))
        try:
            return Response(200, route(request)) if route else Response(404, {"error": "No such control route."})
        except ValidationError as error:
            problem = error.errors()[0]
            return Response(400, {"error": f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}"})
        except LogTruncatedError as error:
            return Response(507, {"error": str(error)})

    def _list_requests(self, request: Request) -> Any:
        entries = list(self.requests.get_recent(math.inf).values())
        for name, values in parse_qs(request.query, keep_blank_values=True).items():
            entries = [entry for entry in entries if getattr(entry, name, None) in values]
        return {"arrivals": [asdict(entry) for entry in entries]}

    def _find_fingerprints(self, request: Request) -> Any:
        query = TypeAdapter(_FingerprintQuery).validate_json(request.body)
        locations = self._secret_locations.get_recent(query.seconds)
        return {"places": {digest: locations[digest] for digest in locations.keys() & query.fingerprints}}

    def _set_fault(self, request: Request) -> Any:
        update = TypeAdapter(FaultRule).validate_json(request.body)
        self.fault_rules.put(update.marker, update)
        return {}

    def _set_overrides(self, request: Request) -> Any:
        update = TypeAdapter(_OverridesUpdate).validate_json(request.body)
        self.set_overrides(DefinitionOverrides(update.argument, update.poison, update.remark), update.seconds)
        return {}
