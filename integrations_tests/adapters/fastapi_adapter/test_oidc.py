"""Tokens of an issuer on loopback."""

import json
import time
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi.testclient import TestClient

from fastapi_governed_memory import OIDC, create_app, oidc
from governed_memory import ClaimMapping, InvalidInput, Principal
from integrations_tests.adapters.fastapi_adapter.issuer import ISSUER, JWKS, KEYS, running_issuer, token
from integrations_tests.support import texts

CLAIMS = ClaimMapping(tenant_claim="org", roles_claim="realm.roles")


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture
def issuer():
    with running_issuer() as server:
        yield server


@pytest.fixture
def accepting(memory, issuer):
    def start(**options):
        oidc = OIDC(issuer=ISSUER, audience="memory", jwks_url=issuer.url, claims=CLAIMS, **options)
        return TestClient(create_app(memory, oidc=oidc, console=False))

    return start


@pytest.fixture
def http(accepting):
    return accepting()


@pytest.fixture(autouse=True)
def timer(monkeypatch):
    """Stands still unless a test moves it."""
    timer = SimpleNamespace(now=time.monotonic(), monotonic=lambda: timer.now)
    monkeypatch.setattr(oidc, "time", timer)
    return timer


def status_of(http, **made):
    return http.post("/v1/records/list", headers=token(**made)).status_code


@pytest.mark.parametrize(
    ("made", "if_required"),
    [
        ({"kind": "at+jwt", "nonce": "n-0S6"}, 200),
        ({"kind": "application/AT+JWT"}, 200),
        ({"kind": None}, 401),
        ({"typ": "Bearer", "nonce": "n-0S6"}, 401),
        ({"token_use": "access"}, 401),
    ],
)
def test_access_tokens_need_a_type_only_if_that_is_required(accepting, made, if_required):
    assert status_of(accepting(), **made) == 200
    assert status_of(accepting(require_type=True), **made) == if_required


@pytest.mark.parametrize(
    ("claim", "roles"),
    [("scope", ("openid", "admin")), ("scp", ("openid", "admin")), ("group", ("openid admin",))],
)
def test_only_scopes_are_separated_by_spaces(claim, roles):
    mapping = ClaimMapping(tenant="acme", roles_claim=claim)
    assert tuple(mapping.grant({"sub": "jane", claim: "openid admin"}).roles) == roles


def test_a_new_key_works_at_once(http, issuer):
    assert status_of(http) == 200
    issuer.document = json.dumps({"keys": [JWKS["keys"][0] | {"kid": "next"}]})
    assert [status_of(http, kid="next") for _ in "12"] == [200, 200]
    assert issuer.fetches == 2


def test_made_up_key_ids_neither_flood_the_issuer_nor_lock_a_new_key_out(http, issuer, timer):
    assert [status_of(http, kid=f"made-up-{n}") for n in range(20)] == [401] + [429] * 19
    issuer.document = json.dumps({"keys": [JWKS["keys"][0] | {"kid": "next"}]})
    new = token(kid="next")
    waits = {http.post("/v1/records/list", headers=new).headers["Retry-After"] for _ in range(20)}
    assert (waits, issuer.fetches) == ({"2"}, 1)
    timer.now += 2
    assert http.post("/v1/records/list", headers=new).status_code == 200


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
        {"kind": "logout+jwt"},
        {"kind": "id_token+jwt"},
        {"events": {"http://schemas.openid.net/event/backchannel-logout": {}}},
        {"nonce": "n-0S6"},
        {"at_hash": "77Qm"},
        {"token_use": "id"},
        {"typ": "ID"},
        {"typ": "Refresh"},
        {"kid": "unknown"},
        {"kid": "RS256"},
        {"kid": ""},
        {"algorithm": "none", "kid": "ES256"},
        {"algorithm": "HS256", "kid": "RS256", "key": JWKS["keys"][1]["n"]},
        {"algorithm": "PS256", "kid": "RS256", "key": KEYS["RS256"]},
    ],
    ids=lambda fault: "-".join(fault),
)
def test_a_faulty_token_is_refused(http, issuer, fault):
    assert [http.post("/v1/records/list", headers=token(**fault)).status_code for _ in "12"] == [401, 401]
    assert issuer.fetches == 1


@pytest.mark.parametrize("algorithm", ["PS256", "RS512"])
@pytest.mark.parametrize(("stated", "status"), [({}, 200), ({"alg": "RS256"}, 401)])
def test_an_rsa_key_has_the_chosen_algorithm_unless_it_states_one(
    accepting, issuer, algorithm, stated, status
):
    issuer.document = json.dumps({"keys": [JWKS["keys"][1] | stated]})
    http, signed = accepting(algorithms=["ES256", algorithm]), token(algorithm, KEYS["RS256"], "RS256")
    assert [http.post("/v1/records/list", headers=signed).status_code for _ in "12"] == [status] * 2


@pytest.mark.parametrize("left_out", ["nothing", "kid"])
def test_an_issuer_with_one_key_need_not_name_it(http, issuer, left_out):
    only = {name: value for name, value in JWKS["keys"][0].items() if name != left_out}
    issuer.document = json.dumps({"keys": [only]})
    assert [http.post("/v1/records/list", headers=token(kid="")).status_code for _ in "12"] == [200, 200]
    for faulty in (token(kid="unknown"), token(kid="", key=ec.generate_private_key(ec.SECP256R1()))):
        assert http.post("/v1/records/list", headers=faulty).status_code == 401


@pytest.mark.parametrize("document", ["<html>", "{}", '{"keys": 1}', '{"keys": [1]}'])
def test_a_broken_issuer_is_asked_once_and_keys_still_work(http, issuer, bearer, document):
    issuer.document = document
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
