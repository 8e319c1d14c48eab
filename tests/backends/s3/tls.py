"""A certificate authority and a CONNECT proxy, for TLS tests on loopback."""

import contextlib
import ipaddress
import select
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


class CertificateAuthority:
    def __init__(self, directory):
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.bundle = directory / "ca.pem"
        self.bundle.write_bytes(self._sign(self._key, "CA", x509.BasicConstraints(ca=True, path_length=0)))

    def create_server_context(self, host_name=None):
        """The certificate is valid for `host_name`, or else for 127.0.0.1."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.DNSName(host_name) if host_name else LOOPBACK])
        path = self._directory / "server.pem"
        private_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path.write_bytes(private_key + self._sign(key, "server", names))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        return context

    def _sign(self, key, common_name, extension):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=CA"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={common_name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        )
        certificate = builder.add_extension(extension, critical=True).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(Encoding.PEM)


@contextlib.contextmanager
def serve_proxy():
    """Yield the URL of a proxy that tunnels to 127.0.0.1 only, and the list of its CONNECT targets."""
    targets = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_CONNECT(self):
            targets.append(self.path)
            host, _, port = self.path.rpartition(":")
            if host != "127.0.0.1":
                self.send_error(403)
                return
            with contextlib.suppress(OSError), socket.create_connection((host, int(port))) as upstream:
                self.send_response(200)
                self.end_headers()
                relay_until_closed(self.connection, upstream)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", targets
        finally:
            server.shutdown()


def relay_until_closed(client, upstream):
    peers = {client: upstream, upstream: client}
    while True:
        for source in select.select(list(peers), [], [])[0]:
            if not (data := source.recv(1 << 16)):
                return
            peers[source].sendall(data)
