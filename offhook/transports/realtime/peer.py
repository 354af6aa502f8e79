"""A Realtime session over WebRTC: the usual transport, with OpenAI's events on its channel."""

import copy

from offhook.http import rate_limit
from offhook.runtime.transport import ReplyView
from offhook.transports.realtime.rules import Plan, Rules
from offhook.transports.realtime.translator import Translator
from offhook.transports.realtime.wire import Fault
from offhook.transports.rtc import Peer
from offhook.transports.webrtc import WebRtcTransport


class _PeerTranslator(Translator):
    """The server plays the audio, so it knows what was heard and says when it sounds."""

    _sounding = False
    _last_id = ""

    async def append(self, audio: str) -> None:
        raise Fault("invalid_event", "over WebRTC, audio goes on the track", "type")

    def clear_output(self) -> None:
        if not self._sounding:  # else the end of the reply says it
            self.send("output_audio_buffer.cleared", response_id=self._last_id)
        self.stop()

    def reply_began(self, reply: ReplyView, idle: bool) -> None:
        super().reply_began(reply, idle)
        self._last_id = self.response.id if self.response else ""

    def sounded(self) -> None:
        super().sounded()
        if not self._sounding:
            self._sounding = True
            self.send("output_audio_buffer.started", response_id=self._last_id)

    def reply_ended(self, reply: ReplyView) -> None:
        item = self.response.item if self.response else None
        super().reply_ended(reply)
        if self._sounding and item:
            self._sounding = False
            how = "cleared" if reply.cancelled else "stopped"
            self.send(f"output_audio_buffer.{how}", response_id=self._last_id)
            if reply.cancelled:
                self.cut(item, round(1000 * item.seconds))


class RealtimePeer(WebRtcTransport):
    label = "oai-events"

    def __init__(self, rules: Rules, plan: Plan, peer: Peer, codec: str, has_channel: bool) -> None:
        super().__init__(peer, codec, has_channel)
        # An event may wait for the channel, and the items in it change.
        self.listener = self._translator = _PeerTranslator(
            rules, plan, lambda event: self._send(event if self._channel else copy.deepcopy(event))
        )

    def taken(self) -> None:
        self._translator.sounded()

    def _listen(self) -> None:
        self._translator.attach(self.leg)

    def _on_message(self, message: str | bytes) -> None:
        if self._message_limit.take():
            why = f"too many messages: the limit is {rate_limit.MESSAGES} a second"
            self._translator.refuse(Fault("rate_limit_exceeded", why))
        elif self._translator.has_room:
            self._translator.receive(message)
        else:
            self._translator.refuse(Fault("rate_limit_exceeded", "too many events are waiting"))
