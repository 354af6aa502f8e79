"""The certificate of --tls-cert, which is read again when it is renewed."""

import logging
import ssl

from offhook.core.errors import Failure
from offhook.core.settings import Settings

log = logging.getLogger(__name__)


class Certificate:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._version = self._on_disk()
        self._context = tls_context(settings)

    def context(self) -> ssl.SSLContext | None:
        """For a new connection. The last pair that could be used stays until there is another."""
        if (version := self._on_disk()) != self._version:
            self._version = version
            try:
                self._context = tls_context(self._settings)
                log.info("loaded the renewed certificate")
            except Failure as error:
                log.warning("keeping the old certificate for now: %s", error)
        return self._context

    def _on_disk(self) -> list[tuple[int, int, int, int]]:
        """Changes when a file is rewritten, replaced, made readable or linked elsewhere."""
        try:
            files = [p.stat() for p in (self._settings.tls_cert, self._settings.tls_key) if p]
        except OSError:
            return []
        return [(file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    cert, key = settings.tls_cert, settings.tls_key
    if cert is None:
        if key:
            raise Failure("--tls-key needs --tls-cert")
        return None
    files = f"--tls-cert {cert}" + (f" and --tls-key {key}" if key else "")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        for path in (cert, key or cert):
            path.open().close()  # OpenSSL would not say which it cannot read
        context.load_cert_chain(cert, key, password="")  # or it would ask at the terminal
    except ssl.SSLError as error:
        why = "they must hold a PEM certificate and its private key, with no passphrase"
        if error.reason == "KEY_VALUES_MISMATCH":
            why = "the key is not the certificate's"
        raise Failure(f"cannot use {files}: {why}") from None
    except OSError as error:
        raise Failure(f"cannot read {error.filename} for TLS: {error.strerror}") from None
    return context
