"""`offhook call`: play clips to a server, as a browser or a carrier would."""

import argparse
import asyncio
from functools import partial
from pathlib import Path

from offhook.commands.flags import add_parameters, add_settings
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings, secret


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", help="the server, such as http://127.0.0.1:8000")
    parser.add_argument("clips", nargs="+", type=Path, metavar="CLIP", help="an audio file")
    parser.add_argument("--calls", type=int, default=1, metavar="N", help="calls at once, for load")
    carriers = ("twilio", "telnyx", "asterisk", "sip")
    parser.add_argument("--as", dest="carrier", choices=carriers, help="play this carrier's part")
    add_parameters(parser, "with --as: from, to, or a custom parameter")
    keys = ["api_key", "public_url", "twilio_auth_token", "telnyx_stream_token"]
    theirs = parser.add_argument_group("the server's own flags, with the values that it was given")
    add_settings(
        theirs, [*keys, "telnyx_format", "sip_port", "audiosocket_port", "audiosocket_format"]
    )


def run(options: argparse.Namespace, settings: Settings) -> int:
    from offhook.client import clips

    phone = None
    if options.carrier:
        from offhook.client.carriers import CALLERS
        from offhook.client.sip import SipCaller

        phone = partial(
            CALLERS.get(options.carrier, SipCaller),
            settings=settings,
            parameters=dict(options.param),
        )
    elif options.param:
        raise OffhookError("--param is for a phone call, so it needs --as")
    return asyncio.run(
        clips.run(options.url, options.clips, options.calls, secret(settings.api_key), phone)
    )
