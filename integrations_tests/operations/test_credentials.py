"""API keys, the gate from a grant to a caller, and the limit on failed sign-ins."""

import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from governed_memory import (
    ClaimMapping,
    Denied,
    GovernedMemory,
    IdentityError,
    InvalidInput,
    NotFound,
    Principal,
    SignInThrottle,
    TamperedError,
    Throttled,
)
from governed_memory.kernel import credentials
from governed_memory.types import Grant
from integrations_tests.support import DANA, KEY

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
GRANT = Grant(id="key_1", tenant="acme", users=["jane", "bob"], purposes=["support"], sources=["user"])


def test_a_key_works_in_every_process_until_it_is_revoked(open_memory, admin):
    key = admin.create_key(
        "bot", users=["jane"], roles=["publisher"], teams=["cx"], agent="bot", purposes=["help"]
    )
    other, before = open_memory(), admin.head()["seq"]
    caller = other.admit(other.authenticate(key.secret))
    assert caller == Principal(
        "jane", tenant="acme", roles=["publisher"], teams=["cx"], agent="bot", purpose="help"
    )
    assert admin.head()["seq"] == before
    assert admin.keys() == [key] and admin.keys()[0].secret is None and key.secret not in repr(key)

    assert admin.revoke_key(key.id).status == admin.revoke_key(key.id).status == "revoked"
    with pytest.raises(IdentityError, match="revoked"):
        other.authenticate(key.secret)
    events = [event for event in admin.events() if event.body.get("credential") == key.id]
    assert [event.operation for event in events] == ["create_key", "revoke_key", "revoke_key"]
    assert events[0].body["grant"]["roles"] == ["publisher"] and "jane" not in repr(events)
    assert admin.verify().ok


def test_a_key_expires(memory, admin, clock):
    key = admin.create_key(any_user=True, expires=timedelta(days=1))
    assert memory.authenticate(key.secret) == key.grant
    clock.now += timedelta(days=1)
    with pytest.raises(IdentityError):
        memory.authenticate(key.secret)
    assert admin.keys()[0].status == "expired"


def test_only_a_tenants_admin_has_its_keys(memory, admin):
    key = admin.create_key(any_user=True)
    lesser, foreign = (
        memory.admin(replace(DANA, roles=["reviewer", "auditor"])),
        memory.admin(replace(DANA, tenant="globex")),
    )
    for call in (lesser.keys, lambda: lesser.create_key(roles=["admin"]), lambda: lesser.revoke_key(key.id)):
        with pytest.raises(Denied):
            call()
    with pytest.raises(NotFound):
        foreign.revoke_key(key.id)
    assert foreign.keys() == []


def test_erasing_a_person_takes_them_out_of_every_key(memory, admin):
    own, shared = admin.create_key(users=["jane"]), admin.create_key(users=["jane", "bob"])
    admin.erase(admin.plan_erasure(subject="jane").id, idempotency_key="1")
    memory.conversation(Principal("jane", tenant="acme")).write("Back again")
    keys = admin.keys()
    assert {key.id: key.grant.users for key in keys} == {own.id: (), shared.id: ("bob",)}
    with pytest.raises(IdentityError):
        memory.authenticate(own.secret)
    for user in ("jane", None):
        with pytest.raises(Denied):
            memory.admit(memory.authenticate(shared.secret), user=user)


def test_a_key_outlives_a_rotation_and_a_backup_which_holds_no_secret(memory, admin, tmp_path):
    key = admin.create_key("the support bot", users=["jane.doe"])
    memory.rotate_key(KEY * 2)
    memory.backup(tmp_path / "copy")
    stored = (tmp_path / "copy/ledger.sqlite3").read_bytes()
    assert not [text for text in (key.secret[-64:], "jane.doe", "support bot") if text.encode() in stored]
    with GovernedMemory(tmp_path / "copy", key=KEY * 2) as copy:
        assert copy.authenticate(key.secret) == memory.authenticate(key.secret) == key.grant


@on_sqlite
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE gm_api_keys SET status = 'active'",
        "UPDATE gm_api_keys SET tenant = 'globex'",
        "UPDATE gm_api_keys SET lookup = iif(status = 'active', 'x', 'y');"
        "UPDATE gm_api_keys SET lookup = '{lookup}' WHERE status = 'active'",
    ],
)
def test_an_edited_row_grants_nothing(memory, admin, location, change):
    key = admin.create_key(users=["jane"])
    admin.revoke_key(key.id)
    admin.create_key(roles=["admin"])
    with closing(sqlite3.connect(Path(location, "ledger.sqlite3"))) as database:
        [(lookup,)] = database.execute("SELECT lookup FROM gm_api_keys WHERE status = 'revoked'")
        database.executescript(change.format(lookup=lookup))
    with pytest.raises(TamperedError):
        memory.authenticate(key.secret)


@on_sqlite
def test_bad_arguments_make_no_key_and_no_grant(memory, admin):
    for options in (
        {},
        {"users": ["*"]},
        {"users": ["jane"], "any_user": True},
        {"any_user": "false"},
        {"any_user": True, "tenant": "globex"},
        {"any_user": True, "expires": "2001-01-01"},
    ):
        with pytest.raises(InvalidInput):
            admin.create_key(**options)
    assert admin.keys() == []
    secret = admin.create_key(any_user=True).secret
    for wrong in (None, "", secret[:-1], secret + "0", "gm_\ud800_\0"):
        with pytest.raises(IdentityError):
            memory.authenticate(wrong)
    with pytest.raises(InvalidInput, match="'source'"):
        memory.admit(GRANT, user="jane", source="system")


@pytest.mark.parametrize(
    ("granted", "asked", "outcome"),
    [
        ({}, {"user": "bob", "sources": ["user", "unguarded"], "purposes": ["support"]}, ("bob", "support")),
        ({}, {"user": None}, "credential.user"),
        ({}, {"user": "eve"}, "credential.user"),
        ({}, {"user": "eve", "administering": True}, "credential.user"),
        ({"users": ["*"]}, {}, "credential.user"),
        ({"any_user": True}, {"user": "eve"}, ("eve", "support")),
        ({"users": [], "purposes": ["a", "b"]}, {"user": None, "administering": True}, ("key_1", None)),
        ({}, {"purpose": "sales"}, "credential.purpose"),
        ({}, {"purposes": ["*"]}, "credential.purpose"),
        ({"purposes": ["a", "b"]}, {}, "credential.purpose"),
        ({"purposes": []}, {"purpose": "sales"}, "credential.purpose"),
        ({"purposes": []}, {"purposes": ["sales"]}, ("jane", None)),
        ({"purposes": ["*"]}, {"purpose": "sales"}, ("jane", "sales")),
        ({"purposes": ["*"]}, {}, ("jane", None)),
        ({}, {"sources": ["user", "system"]}, "credential.source"),
        ({"default_source": "email"}, {"sources": ["unguarded"]}, "credential.source"),
        ({"sources": ["*"]}, {"sources": ["system"]}, ("jane", "support")),
        ({}, {"independent": True}, "credential.option"),
        ({"independent": True}, {"include_untrusted": True}, "credential.option"),
        ({"independent": True}, {"independent": True}, ("jane", "support")),
        ({"include_untrusted": True}, {"include_untrusted": True}, ("jane", "support")),
    ],
)
def test_the_gate(granted, asked, outcome):
    result = credentials.admit(replace(GRANT, **granted), credentials.Asked(**{"user": "jane"} | asked))
    if isinstance(outcome, str):
        assert (result.verdict, result.rule, bool(result.remedy)) == ("deny", outcome, True)
    else:
        assert result == Principal(outcome[0], tenant="acme", purpose=outcome[1])


@on_sqlite
def test_a_refusal_is_audited_without_what_was_asked_even_in_monitor_mode(open_memory, monkeypatch):
    memory = open_memory({"mode": "monitor"})
    with pytest.raises(Denied) as denied:
        memory.admit(GRANT, user="mallory", purpose="prying", sources=["forged"])
    (event,) = memory.admin(DANA).events()
    assert (event.seq, event.body["credential"]) == (denied.value.decision.event, "key_1")
    assert not re.search("mallory|prying|forged", repr(event))
    assert memory.admin(DANA).export("mallory")["pseudonym"] is None

    monkeypatch.setattr(credentials, "admit", lambda *_: 1 / 0)
    with pytest.raises(Denied, match=r"gate\.failed"):
        memory.admit(GRANT, user="jane")


def test_claims_become_a_grant():
    mapping = ClaimMapping(
        tenant="acme", user_claim="email", roles_claim="https://a.test/roles", teams_claim="org.teams"
    )
    claims = {"email": "j@a.test", "https://a.test/roles": "auditor", "org": {"teams": ["cx"]}, "tenant": "x"}
    assert credentials.admit(mapping.grant(claims), credentials.Asked()) == Principal(
        "j@a.test", tenant="acme", roles=["auditor"], teams=["cx"]
    )
    with pytest.raises(IdentityError, match="email"):
        mapping.grant({"sub": "jane"})
    with pytest.raises(InvalidInput):
        ClaimMapping()


def test_guesses_are_limited_and_lock_out_only_that_key_at_that_address(monkeypatch):
    monkeypatch.setattr("governed_memory.engine.credentials._REMEMBERED", 50)
    now = [0.0]
    throttle = SignInThrottle(2, 60, timer=lambda: now[0])

    def check(secret):
        if not secret.endswith("_right"):
            raise IdentityError
        return GRANT

    def outcome(client, secret):
        try:
            return throttle.attempt(client, secret, check).id
        except Throttled as throttled:
            return throttled.retry_after
        except IdentityError:
            return "wrong"

    guesses = ("gm_key_1_a", "gm_key_1_b", "gm_key_1_right", "gm_key_2_a")
    assert [outcome("a", guess) for guess in guesses] == ["wrong", "wrong", 60, 60]
    assert outcome("b", "gm_key_1_right") == outcome("a", "gm_key_2_right") == "key_1"
    now[0] = 60
    assert outcome("a", "gm_key_1_right") == "key_1"
    assert {outcome(str(client), "x") for client in range(100)} == {"wrong"}
    assert len(throttle._windows) == 50


def test_a_call_is_audited_with_the_key_that_it_came_with(memory, admin):
    grant = Grant(id="key_1", tenant="acme", any_user=True)
    memory.conversation(memory.admit(grant, user="jane")).list()
    assert admin.events(last=1)[0].body["credential"] == "key_1"
