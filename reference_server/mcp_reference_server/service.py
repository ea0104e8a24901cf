"""The composition root: creates each component and passes it its dependencies."""

from collections.abc import Sequence
from typing import cast

from starlette.types import ASGIApp

from mcp_reference_server.approvals import Approvals
from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.clients import ClientRegistry
from mcp_reference_server.comments import Comments
from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.errors import StartupError
from mcp_reference_server.idempotency import Idempotency
from mcp_reference_server.issuer import Issuer
from mcp_reference_server.keys import KeyStore
from mcp_reference_server.logs import AuditLog, ServerLog
from mcp_reference_server.methods import Methods
from mcp_reference_server.outbox import Outbox
from mcp_reference_server.profile import ProfileWriter
from mcp_reference_server.protocol import SdkAdapter
from mcp_reference_server.rate_limiter import RateLimiter
from mcp_reference_server.redaction import Redactor
from mcp_reference_server.revocations import Revocations
from mcp_reference_server.scopes import Scopes
from mcp_reference_server.sessions import Sessions
from mcp_reference_server.settings import Settings
from mcp_reference_server.streams import Streams
from mcp_reference_server.tools import Tools
from mcp_reference_server.verifier import TokenVerifier


class Service:
    """Each class in `replacements` subclasses the component that it replaces. Later ones wrap earlier ones."""

    def __init__(self, settings: Settings, replacements: Sequence[type[Component]] = ()) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.log_dir.mkdir(exist_ok=True)
        self._replacements = replacements
        # A component can depend only on the attributes above it, so the dependency graph is acyclic.
        self.settings = settings
        self.database = Database(settings.data_dir / "disputes.sqlite")
        self.redactor = self._create_component(Redactor)
        self.audit_log = self._create_component(AuditLog)
        self.server_log = self._create_component(ServerLog)
        self.keys = self._create_component(KeyStore)
        self.clients = self._create_component(ClientRegistry)
        self.rate_limiter = self._create_component(RateLimiter)
        self.revocations = self._create_component(Revocations)
        self.verifier = self._create_component(TokenVerifier)
        self.issuer = self._create_component(Issuer)
        self.authenticator = self._create_component(Authenticator)
        self.scopes = self._create_component(Scopes)
        self.sessions = self._create_component(Sessions)
        self.streams = self._create_component(Streams)
        self.catalog = self._create_component(Catalog)
        self.disputes = self._create_component(Disputes)
        self.comments = self._create_component(Comments)
        self.outbox = self._create_component(Outbox)
        self.idempotency = self._create_component(Idempotency)
        self.approvals = self._create_component(Approvals)
        self.tools = self._create_component(Tools)
        self.methods = self._create_component(Methods)
        self.protocol = SdkAdapter(self.methods, self.sessions, self.catalog)
        self.sdk: ASGIApp = self.protocol.handle_request
        self.authorization = self._create_component(AuthorizationMiddleware)
        self.profile_writer = self._create_component(ProfileWriter)

    def _create_component[C: Component](self, base: type[C]) -> C:
        layers = [layer for layer in dict.fromkeys([*reversed(self._replacements), base]) if issubclass(layer, base)]
        leaves = tuple(layer for layer in layers if not any(layer in other.__mro__[1:] for other in layers))
        combined = cast(type[C], type(base.__name__, leaves, {}))
        names = combined.get_dependency_types()
        if missing := sorted(names.keys() - vars(self).keys()):
            self.database.close()
            raise StartupError(f"{base.__name__} depends on {missing}, which Service does not create before it")
        return combined(**{name: getattr(self, name) for name in names})
