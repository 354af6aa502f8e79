"""Keys, tokens, offers and certificates for tests of who gets in."""

import datetime
import ipaddress
import re

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from offhook.transports import rtc

KEY = "a key of thirty-two characters !"
OPEN = {"/", "/web/{name}", "/healthz", "/readyz"}


@pytest.fixture
async def dial(http):
    """Offers a call, which then waits to be connected."""
    peer = rtc.Peer(["127.0.0.1"])
    peer.addTransceiver("audio")
    await peer.setLocalDescription()
    sdp = peer.localDescription.sdp
    await peer.close()

    async def dial(server, key="", path="/v1/calls", headers=()):
        headers = {**bearer(key), "Content-Type": "application/sdp", **dict(headers)}
        return await http.post(server.url + path, data=sdp, headers=headers)

    return dial


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


async def issued(http, server, key=KEY, **body):
    response = await http.post(server.url + "/v1/tokens", json=body, headers=bearer(key))
    return (await response.json())["token"]


async def walk(http, server, headers):
    """The status of every route that the server really has."""
    statuses = {}
    for route in server.web.router.routes():
        path = route.resource.canonical
        url = server.url + re.sub(r"{\w+}", "offhook.js", path)
        async with http.request(route.method, url, headers=headers) as response:
            statuses[route.method, path] = response.status
    assert len(statuses) > 30
    return statuses


@pytest.fixture
def pem(tmp_path):
    return write_pem(tmp_path)


def write_pem(tmp_path):
    """A folder with a certificate for 127.0.0.1, its key, and keys that will not do."""
    tmp_path.mkdir(exist_ok=True)
    key, other = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    name = x509.Name.from_rfc4514_string("CN=offhook")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    (tmp_path / "cert").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    plain, locked = serialization.NoEncryption(), serialization.BestAvailableEncryption(b"x")
    for file, each, how in [("key", key, plain), ("other", other, plain), ("locked", key, locked)]:
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        (tmp_path / file).write_bytes(each.private_bytes(*form, how))
    (tmp_path / "both").write_text((tmp_path / "cert").read_text() + (tmp_path / "key").read_text())
    return tmp_path
