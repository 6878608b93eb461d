"""Tokens of an issuer on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from fastapi.testclient import TestClient

from fastapi_governed_memory import OIDC, create_app
from governed_memory import ClaimMapping, InvalidInput, Principal
from integrations_tests.support import texts

ISSUER = "https://login.test"
CLAIMS = ClaimMapping(tenant_claim="org", roles_claim="realm.roles")
KEYS = {"ES256": ec.generate_private_key(ec.SECP256R1()), "RS256": rsa.generate_private_key(65537, 2048)}
JWKS = {
    "keys": [
        jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True) | {"kid": name}
        for name, key in KEYS.items()
    ]
}


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.document.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def issuer():
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.fetches, server.document = 0, json.dumps(JWKS)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def http(memory, issuer):
    jwks_url = f"http://127.0.0.1:{issuer.server_port}/jwks"
    oidc = OIDC(issuer=ISSUER, audience="memory", jwks_url=jwks_url, claims=CLAIMS)
    return TestClient(create_app(memory, oidc=oidc, console=False))


def token(algorithm="ES256", key=None, kid=None, **changes):
    claims = {
        "iss": ISSUER,
        "aud": "memory",
        "exp": time.time() + 600,
        "sub": "jane",
        "org": "acme",
    } | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    signed = jwt.encode(claims, key or KEYS.get(algorithm), algorithm, {"kid": kid or algorithm})
    return {"Authorization": f"Bearer {signed}"}


@pytest.mark.parametrize("algorithm", KEYS)
def test_a_token_stands_for_its_one_user_and_its_roles(http, memory, bearer, issuer, algorithm):
    jane = token(algorithm)
    assert http.post("/v1/records", json={"text": "Tea"}, headers=jane).json()["source"] == "unguarded"
    assert texts(memory.conversation(Principal("jane", tenant="acme")).list()) == ["Tea"]
    assert http.post("/v1/records/list", headers=jane | {"X-Memory-User": "bob"}).status_code == 403
    assert http.get("/v1/reviews", headers=token(algorithm, roles=["reviewer"])).status_code == 403
    assert http.get("/v1/reviews", headers=token(algorithm, realm={"roles": ["reviewer"]})).status_code == 200
    assert http.get("/v1/reviews", headers=bearer(roles=["reviewer"])).status_code == 200
    assert issuer.fetches == 1


@pytest.mark.parametrize(
    "fault",
    [
        {"iss": "https://other.test"},
        {"iss": None},
        {"aud": "another app"},
        {"aud": None},
        {"exp": 1_000},
        {"exp": None},
        {"nbf": 2**40},
        {"sub": None},
        {"org": None},
        {"org": ["acme", "globex"]},
        {"realm": {"roles": {"admin": False}}},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"kid": "unknown"},
        {"kid": "RS256"},
        {"algorithm": "none", "kid": "ES256"},
        {"algorithm": "HS256", "kid": "RS256", "key": JWKS["keys"][1]["n"]},
        {"algorithm": "PS256", "kid": "RS256", "key": KEYS["RS256"]},
    ],
    ids=lambda fault: "-".join(fault),
)
def test_a_faulty_token_is_refused(http, issuer, fault):
    assert [http.post("/v1/records/list", headers=token(**fault)).status_code for _ in "12"] == [401, 401]
    assert issuer.fetches == 1


def test_a_broken_issuer_is_asked_once_and_keys_still_work(http, issuer, bearer):
    issuer.document = "<html>"
    assert [http.post("/v1/records/list", headers=token()).status_code for _ in "12"] == [503, 503]
    assert http.post("/v1/records/list", headers=bearer(users=["jane"])).status_code == 200
    assert issuer.fetches == 1


@pytest.mark.parametrize(
    "unsafe",
    [
        {"algorithms": ["HS256"]},
        {"algorithms": ["none"]},
        {"audience": ""},
        {"jwks_url": "http://login.test"},
    ],
)
def test_an_unsafe_setting_is_refused(unsafe):
    with pytest.raises(InvalidInput):
        OIDC(**{"issuer": ISSUER, "audience": "memory", "jwks_url": ISSUER, "claims": CLAIMS} | unsafe)
