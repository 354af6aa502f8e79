"""A server's metrics and traces."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from prometheus_client import exposition

from offhook.core.call import Call
from offhook.core.errors import OffhookError
from offhook.core.observer import CallObserver
from offhook.core.settings import Settings
from offhook.core.workers import Workers
from offhook.observing.metrics import CallMetrics, Metrics

if TYPE_CHECKING:
    from offhook.observing.spans import Tracing


class Telemetry:
    def __init__(
        self, settings: Settings, workers: Callable[[], Workers | None], calls: Callable[[], int]
    ) -> None:
        """`workers` reads the models' threads, and `calls` how many calls are in progress."""
        self.debug_errors = _is_a_developers(settings)
        """Whether a client may be told the whole cause of a failure."""
        self._metrics = Metrics(calls, workers)
        self._tracing: Tracing | None = None
        if settings.otlp_url:
            try:
                from offhook.observing import spans
            except ImportError:
                how = "in offhook's folder, run pip install '.[otel]'"
                raise OffhookError(f"--otlp-url needs the otel extra; {how}") from None
            self._tracing = spans.Tracing(settings.otlp_url, settings.log_content)

    def start(self) -> None:
        pass

    def observers(self, call: Call) -> list[CallObserver]:
        traced = [self._tracing.observer(call)] if self._tracing else []
        return [CallMetrics(self._metrics, call), *traced]

    def refused(self, status: int) -> None:
        """A request was answered with this error status."""
        self._metrics.refusals.labels(status).inc()

    def loop_lag(self, seconds: float) -> None:
        """A timer rang this late during a call."""
        self._metrics.lag.observe(max(0.0, seconds))

    def exposition(self) -> tuple[bytes, str]:
        """The body of `/metrics`, and its content type."""
        encode, content_type = exposition.choose_encoder("")
        return encode(self._metrics.registry), content_type

    async def aclose(self) -> None:
        if self._tracing:
            await self._tracing.aclose()


def _is_a_developers(settings: Settings) -> bool:
    """Keyless, on loopback, and with no sign that strangers reach it through something else."""
    keyed = settings.api_key or settings.twilio_auth_token or settings.telnyx_stream_token
    fronted = settings.allow_hosts or settings.public_url or settings.telnyx_public_key
    public = settings.public_without_key or settings.node
    local = settings.host in ("127.0.0.1", "::1", "localhost")
    return local and not (keyed or fronted or public or settings.crosses_nat)
