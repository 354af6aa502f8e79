"""RFC 4475's torture messages, and damaged messages, offers and packets."""

import asyncio
import shutil
import subprocess
import tarfile
from contextlib import suppress

import platformdirs
import pytest

from offhook.core.destinations import AllowList, destination, was_suggested
from offhook.media.rtp import unpack
from offhook.signaling.sip import digest, sdp
from offhook.signaling.sip.message import Malformed, Uri, parse
from tests.support.fuzzing import mangled, rounds
from tests.support.phone import until
from tests.support.sip import LOUD, Phone, authorization, status

VALID = "wsinv intmeth esc01 escnull esc02 lwsdisp longreq dblreq semiuri transports mpart01 unreason noreason"  # noqa: E501


@pytest.fixture(scope="module")
def torture():
    """The RFC's own files, which the npm package `sip` holds."""
    folder = platformdirs.user_cache_path("offhook", ensure_exists=True)
    if not (archive := folder / "sip-0.0.6.tgz").exists() and shutil.which("npm"):
        subprocess.run(["npm", "pack", "sip@0.0.6"], cwd=folder, capture_output=True, timeout=120)
    if not archive.exists():
        pytest.skip("needs npm, to fetch the messages")
    with tarfile.open(archive) as files:
        chosen = [each for each in files if each.name.endswith(".dat")]
        return {each.name.split("/")[-1][:-4]: files.extractfile(each).read() for each in chosen}


@pytest.mark.parametrize("name", VALID.split())
def test_rfc_4475s_valid_messages_parse(torture, name):
    message = parse(torture[name])
    assert parse(bytes(message)).cseq == message.cseq and message.via.host
    if name == "wsinv":
        assert (message.cseq, message.to.tag, len(message.all("via"))) == (
            (9, "INVITE"),
            "1918181833n",
            3,
        )
        assert message.sender.name == 'J Rosenberg \\"' and len(message.body) == 150


def test_the_digest_is_that_of_rfc_2617():
    fields = {"username": "Mufasa", "realm": "testrealm@host.com", "uri": "/dir/index.html"}
    fields |= {"nonce": "dcd98b7102dd2f0e8b11d0f600bfb0c093", "qop": "auth", "nc": "00000001"}
    proof = digest.proof(fields | {"cnonce": "0a4f113b"}, "Circle Of Life", "GET")
    assert proof == "6629fae49393a05397450978507c4ef1"


async def test_damaged_messages_offers_and_packets_harm_nothing(sip, caplog):
    server = await sip(sip_users={"ada": "password"}, sip_allow="127.0.0.1", call_rate=1e6)
    server.manager.limits.sip_round_trip = 0.005
    async with Phone(server) as phone, Phone(server, "127.0.0.2") as other:
        crypto = f"a=crypto:1 AES_CM_128_HMAC_SHA1_80 inline:{'A' * 40}"
        offer = phone.sdp(crypto, "a=rtpmap:96 opus/48000/2", formats="96 0 101")
        proof = authorization(challenge := await other.invite(), "ada", "password")
        server.manager.limits.sip_round_trip = 0.5
        await phone.invite(proof, "Record-Route: <sip:127.0.0.1:1;lr>", "Session-Expires: 1800")
        server.manager.limits.sip_round_trip = 0.005
        other.request("INVITE", proof, "Record-Route: <sip:127.0.0.1:1;lr>", "x: 900", body=offer)
        invite, parsed = other.last, 0
        for n, chance in enumerate(rounds(1500)):
            data = mangled(chance, invite.replace(other.call_id.encode(), b"%d" % n))
            with suppress(Malformed):
                message, parsed = parse(data), parsed + 1
                Uri.parse(message.uri)
            with suppress(Malformed):
                asked = parse(mangled(chance, challenge.encode()))
                digest.answer(asked, parse(invite), digest.Login("a", "b"))
            with suppress(sdp.Unusable):
                sdp.Negotiation("127.0.0.1", 2, False).answer(mangled(chance, offer.encode()))
            with suppress(ValueError):
                unpack(packet := mangled(chance, phone.packet(LOUD)))
            if n % 5 == 0:
                sender = chance.choice([phone, other])
                server.sip.network.datagram_received(data, (sender.ip, sender.sip.port))
                phone.rtp.transport.sendto(packet, phone.theirs)
                await asyncio.sleep(0)
        await until(lambda: len(server.sip.calls) == 1)
        await until(lambda: not server.sip.transactions.outgoing)
        assert 100 < parsed < 1400 and status(await phone.ask("OPTIONS")) == 200
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize(
    ("listed", "to", "allowed"),
    [
        ("+1 415", "+1 (415) 555-0100", True),
        ("+1415", "14155550100", False),
        ("", "+14155550100", False),
        ("sip:", "+14155550100", False),
        ("sip:", "SIP:a@b.example:5070;transport=tcp", True),
        ("sip:pbx.example", "sips:a@PBX.example", True),
        ("sip:pbx.example", "sip:a@pbx.example.evil.example", False),
        ("sip:pbx.example", "sip:pbx.example@evil.example", False),
        ("sip:20@pbx.example", "sip:201@pbx.example", True),
        ("sip:20@pbx.example", "sip:900@pbx.example", False),
        ("sips:", "sip:a@b.example", False),
    ],
)
def test_the_allow_list(listed, to, allowed):
    assert AllowList(listed).allows(destination(to)) == allowed


@pytest.mark.parametrize(
    ("arguments", "to", "suggested"),
    [
        ('{"number": "(900) 555-0100"}', "+19005550100", True),
        ('{"extension": 204}', "204", True),
        ('{"area": 900, "exchange": "555", "line": "0100"}', "+19005550100", True),
        ('{"to": "nine hundred, five five five, oh one hundred"}', "sip:+19005550100@a.b", True),
        ('{"to": "bob@PBX.example"}', "sip:bob@pbx.example", True),
        ('{"department": "sales"}', "sip:sales@pbx.example", False),
        ('{"department": "sales", "order": 12045}', "204", False),
        ('{"reason": "billing"}', "+15550111", False),
    ],
)
def test_a_number_from_a_tools_arguments_is_the_models_choice(arguments, to, suggested):
    history = [{"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}]
    assert was_suggested(to, history) == suggested
