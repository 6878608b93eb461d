"""An OpenID Connect issuer on loopback, and its tokens."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

ISSUER = "https://login.test"
KEYS = {"ES256": ec.generate_private_key(ec.SECP256R1()), "RS256": rsa.generate_private_key(65537, 2048)}
JWKS = {
    "keys": [
        jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True) | {"kid": name}
        for name, key in KEYS.items()
    ]
}


class _Keys(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.document.encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_issuer():
    """It serves its `document` at its `url`, and counts the `fetches`."""
    with HTTPServer(("127.0.0.1", 0), _Keys) as server:
        server.fetches, server.document = 0, json.dumps(JWKS)
        server.url = f"http://127.0.0.1:{server.server_port}/jwks"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def token(algorithm="ES256", key=None, kid=None, kind="JWT", **changes):
    """As a header. A claim of None is left out, and so is a `kid` of ""."""
    usual = {"iss": ISSUER, "aud": "memory", "exp": time.time() + 600, "sub": "jane", "org": "acme"}
    claims = {name: value for name, value in (usual | changes).items() if value is not None}
    named = {"typ": kind} | ({} if kid == "" else {"kid": kid or algorithm})
    return {"Authorization": f"Bearer {jwt.encode(claims, key or KEYS.get(algorithm), algorithm, named)}"}
