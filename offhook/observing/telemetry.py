"""A server's metrics, traces and webhooks."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from offhook.core.call import Call
from offhook.core.errors import OffhookError
from offhook.core.functions import invoke
from offhook.core.observer import CallObserver
from offhook.core.settings import Settings, secret
from offhook.core.workers import Workers
from offhook.observing.metrics import CallMetrics, Metrics
from offhook.observing.webhooks import CallWebhooks, Webhooks


class Telemetry:
    def __init__(
        self, settings: Settings, workers: Callable[[], Workers | None], calls: Callable[[], int]
    ) -> None:
        """`workers` reads the models' threads, and `calls` how many calls are in progress."""
        self.debug_errors = _is_a_developers(settings)
        """Whether a client may be told the whole cause of a failure."""
        self.metrics = Metrics(calls, workers)
        self._factories: list[Callable[[Call], CallObserver]] = [partial(CallMetrics, self.metrics)]
        self._traces = self._webhooks = None
        if settings.webhook_url:
            self._webhooks = Webhooks(settings.webhook_url, secret(settings.webhook_secret))
            self._factories.append(partial(CallWebhooks, self._webhooks))
        if settings.otlp_url:
            try:
                from offhook.observing import spans
            except ImportError:
                how = "in offhook's folder, run pip install '.[otel]'"
                raise OffhookError(f"--otlp-url needs the otel extra; {how}") from None
            self._traces = spans.provider(settings.otlp_url)
            tracer = self._traces.get_tracer("offhook")
            self._factories.append(partial(spans.CallSpans, tracer, settings.log_content))

    def observers(self, call: Call) -> list[CallObserver]:
        return [make(call) for make in self._factories]

    async def aclose(self, timeout: float = 0.5) -> None:
        """The last spans have `timeout` seconds to leave."""
        if self._webhooks:
            await self._webhooks.aclose()
        if self._traces:
            with suppress(TimeoutError):
                await asyncio.wait_for(invoke(self._traces.shutdown), timeout)


def _is_a_developers(settings: Settings) -> bool:
    """Keyless, on loopback, and with no sign that strangers reach it through something else."""
    keyed = settings.api_key or settings.twilio_auth_token or settings.telnyx_stream_token
    keyed = keyed or settings.plivo_auth_token or settings.vonage_signature_secret
    keyed = keyed or settings.exotel_stream_token
    fronted = settings.allow_hosts or settings.public_url or settings.telnyx_public_key
    public = settings.public_without_key or settings.node
    local = settings.host in ("127.0.0.1", "::1", "localhost")
    return local and not (keyed or fronted or public or settings.crosses_nat)
