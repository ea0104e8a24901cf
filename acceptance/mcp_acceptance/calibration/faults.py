"""Replaces exchanges with transient faults. No verdict may then turn from fail to pass, nor from pass to fail."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import httpx
import pytest

from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.scheduling.catalogue import PLUGIN_NAME
from mcp_acceptance.transport.client import SendOptions

FAULT_RATE = 0.03


@dataclass
class FaultInjector:
    """A pytest plugin."""

    seed: str

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._random = random.Random(self.seed)
        session.config.pluginmanager.getplugin(PLUGIN_NAME).runner.run.http_client.interceptor = self._intercept

    def _intercept(self, request: Request, options: SendOptions, transmit: Callable[[], Exchange]) -> Exchange:
        if self._random.random() >= FAULT_RATE:
            return transmit()
        sent_at = time.monotonic()
        # In a burst, a 429 is the very thing that is observed, and cannot be told from the target's own.
        fault = self._random.choice(["503", "lost request", "lost response", *([] if options.is_burst else ["429"])])
        if fault.isdecimal():
            headers = httpx.Headers({"Retry-After": "0.1"} if fault == "429" else {})
            return Exchange(request, sent_at, status=int(fault), headers=headers, body="An injected fault")
        if fault == "lost response":
            transmit()
        return Exchange(request, sent_at, time.monotonic() - sent_at, failure="an injected timeout")
