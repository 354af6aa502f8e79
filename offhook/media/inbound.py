from offhook.media.rtp import Packet

__all__ = ["Packet"]
