"""The certificate of --tls-cert, which is read again when it is renewed."""

import logging
import ssl

from offhook.core.errors import Failure
from offhook.core.settings import Settings

log = logging.getLogger(__name__)


class Certificate:
    """With no --tls-cert, `context` is None and `pem` is empty."""

    def __init__(self, settings: Settings) -> None:
        if settings.tls_key and not settings.tls_cert:
            raise Failure("--tls-key needs --tls-cert")
        self._files = [path for path in (settings.tls_cert, settings.tls_key) if path]
        self._version = self._on_disk()
        self.context: ssl.SSLContext | None
        self.context, self.pem = self._load() if self._files else (None, b"")

    def renew(self) -> bool:
        """Load the files if they have changed. The last pair stays until another can be used."""
        if (version := self._on_disk()) == self._version:
            return False
        self._version = version
        try:
            self.context, self.pem = self._load()
        except Failure as error:  # a renewal may have written only one file so far
            log.warning("the old certificate stays in use: %s", error)
            return False
        return True

    def _on_disk(self) -> list[tuple[int, int, int, int]]:
        """Changes when a file is rewritten, replaced, made readable or linked elsewhere."""
        try:
            files = [path.stat() for path in self._files]
        except OSError:
            return []
        return [(file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]

    def _load(self) -> tuple[ssl.SSLContext, bytes]:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            pem = b"\n".join(path.read_bytes() for path in dict.fromkeys(self._files))
            # With no password at all, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(self._files[0], self._files[-1], password="")
        except ssl.SSLError as error:
            why = "they must hold a PEM certificate and its private key, with no passphrase"
            if error.reason == "KEY_VALUES_MISMATCH":
                why = "the key is not the certificate's"
            files = " and --tls-key ".join(map(str, self._files))
            raise Failure(f"cannot use --tls-cert {files}: {why}") from None
        except OSError as error:
            raise Failure(f"cannot read {error.filename} for TLS: {error.strerror}") from None
        return context, pem
