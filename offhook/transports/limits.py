"""How long the transports wait for the other end, and how far it may run ahead."""

from dataclasses import dataclass


@dataclass
class Limits:
    """In seconds, but for the two in bytes."""

    webrtc_silence: float = 10.0
    """Without a datagram. Even a muted caller answers an ICE check every 5."""
    webrtc_hold: float = 1.5
    """The same, until a call that can be resumed is held. Its caller is pinged meanwhile."""
    webrtc_return: float = 30.0
    """From then on, for that caller to come back."""
    stream_heartbeat: float = 6.0
    """Without a message, until a carrier's stream is pinged. A pong gets half as long."""
    phone_burst: float = 60.0
    """Of audio that may come at once, as after a stall or a slow start hook."""
    phone_socket_bytes: int = 32 * 1024
    """That the kernel holds for a carrier. Minutes of audio would be out of a barge-in's reach."""
    phone_unsent_bytes: int = 48 * 1024
    """Beyond those, until the carrier counts as not reading. A write would wait at 64 KiB."""
    late_mark: float = 3.0
    """After its time, until a carrier's mark is taken as lost, and its audio as played."""
    transfer_outcome: float = 45.0
    """For news of a transfer. A carrier rings a little longer than the 30 that it is told."""
    sip_round_trip: float = 0.5
    """SIP's T1, of which its other timers are multiples."""
    sip_session: int = 90
    """The shortest session timer that is agreed to."""
    rtp_silence: float = 120.0
    """Without a packet from a SIP peer that has sent some, and has not put the call on hold."""
    unread_events: float = 30.0
    """For a listener to a call's server-sent events to read on."""
    realtime_session: float = 3600.0
    drain_idle: float = 30.0
    """At rest, until a drain closes a Realtime session. Longer than a pause in a conversation."""
    drain_unused: float = 2.0
    """The same, if it has had neither an item nor audio."""
    drain_tool: float = 300.0
    """The same, if the client still owes the result of a tool."""
    drain_open_turn: float = 30.0
    """Without audio, if the client has left a manual turn open."""
