"""HTTPS, and the renewal of its certificate."""

import ssl

import aiohttp
import pytest

from offhook.core.errors import OffhookError
from tests.support.access import KEY, bearer, pem, write_pem  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("files", [{"tls_cert": "cert", "tls_key": "key"}, {"tls_cert": "both"}])
async def test_https_and_wss(light, pem, files):
    server = await light(**{name: pem / file for name, file in files.items()})
    assert server.url.startswith("https://")
    trust = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=pem / "cert"))
    async with aiohttp.ClientSession(connector=trust) as http:
        assert (await http.get(server.url + "/web/offhook.js")).status == 200
        url = server.url.replace("https", "wss") + "/v1/realtime"
        async with http.ws_connect(url, origin=server.url) as socket:
            assert (await socket.receive_json())["type"] == "session.created"


async def test_a_renewed_certificate_is_served_once_it_is_whole(light, pem):
    server = await light(tls_cert=pem / "cert", tls_key=pem / "key")
    old, new = (pem / "cert").read_text(), (write_pem(pem / "new") / "cert").read_text()

    async def serves(certificate):
        trust = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=certificate))
        async with aiohttp.ClientSession(connector=trust) as http:
            return (await http.get(server.url + "/healthz")).ok

    trust = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=old))
    async with (
        aiohttp.ClientSession(connector=trust) as http,
        http.ws_connect(server.url + "/v1/realtime") as socket,
    ):
        (pem / "cert").unlink()
        assert await serves(old)
        for written in ("", new[:200], new):  # the last does not match the old key
            (pem / "cert").write_text(written)
            assert await serves(old)
        (pem / "key").unlink()
        (pem / "key").symlink_to(pem / "new" / "key")  # as certbot does
        assert await serves(new)
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await serves(old)
        await socket.receive_json()
        await socket.send_json({"type": "input_audio_buffer.clear"})
        assert (await socket.receive_json())["type"] == "input_audio_buffer.cleared"


@pytest.mark.parametrize(
    ("cert", "key", "why"),
    [
        (None, "key", "--tls-key needs --tls-cert"),
        ("cert", "absent", "absent for TLS: No such file"),
        ("cert", None, "must hold a PEM certificate and its private key"),
        ("key", "cert", "must hold a PEM certificate"),
        ("cert", "locked", "with no passphrase"),
        ("cert", "other", "the key is not the certificate's"),
    ],
)
async def test_bad_tls_files(light, pem, cert, key, why):
    with pytest.raises(OffhookError, match=why):
        await light(tls_cert=cert and pem / cert, tls_key=key and pem / key)
