"""The master key, against a real `vault server -dev` on loopback."""

import os
import subprocess
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import hvac
import pytest

from governed_memory import GovernedMemory, MasterKeyError, VaultKey, restore
from integrations_tests.cli.conftest import run  # noqa: F401
from integrations_tests.support import DANA, JANE, KEY, hashed_words, texts

pytestmark = pytest.mark.slow
# The one in docs/keys.md.
POLICY = """
path "transit/datakey/wrapped/NAME" { capabilities = ["update"] }
path "transit/decrypt/NAME" { capabilities = ["update"] }
"""


@contextmanager
def running_vault(program, port, folder):
    token = uuid4().hex
    options = ["-dev-no-store-token", f"-dev-root-token-id={token}", f"-dev-listen-address=127.0.0.1:{port}"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [program, "server", "-dev", *options],
            stdout=log,
            stderr=log,
            env=os.environ | {"HOME": str(folder)},
        ) as server,
    ):
        try:
            client = hvac.Client(f"http://127.0.0.1:{port}", token)
            for _ in range(600):
                if "Root Token" in (folder / "log").read_text():
                    with suppress(OSError):
                        client.sys.enable_secrets_engine("transit")
                        break
                time.sleep(0.1)
            yield client
        finally:
            server.kill()


@pytest.fixture(scope="module")
def vault(program, free_port, tmp_path_factory):
    with running_vault(program("vault"), free_port(), tmp_path_factory.mktemp("vault")) as client:
        yield client


@pytest.fixture
def name(vault, monkeypatch):
    """A new Transit key. The environment has a token that may do only what the manual asks for."""
    name = uuid4().hex
    vault.secrets.transit.create_key(name)
    vault.sys.create_or_update_policy(name, POLICY.replace("NAME", name))
    monkeypatch.setenv("VAULT_ADDR", vault.url)
    monkeypatch.setenv("VAULT_TOKEN", vault.auth.token.create(policies=[name])["auth"]["client_token"])
    return name


def opened(location, key=None):
    return GovernedMemory(location, key=key, embedder=hashed_words)


def fill(location, key=None):
    with opened(location, key) as memory:
        memory.conversation(JANE).write("Likes tea", source="user")
        return memory._core.ledger.keyring.master.secret


def held(location, key=None):
    with opened(location, key) as memory:
        assert memory.admin(DANA).verify().ok
        return texts(memory.conversation(JANE).list())


def test_a_start_and_a_restart_need_only_the_environment(name, location, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_VAULT_KEY", name)
    secret = fill(location)
    assert held(location) == ["Likes tea"]
    if "://" not in location:
        stored = b"".join(file.read_bytes() for file in Path(location).iterdir())
        assert b"vault:v1:" in stored and secret not in stored and b64encode(secret) not in stored
    monkeypatch.delenv("GOVERNED_MEMORY_VAULT_KEY")
    with pytest.raises(MasterKeyError, match="wrapped by Vault"):
        opened(location, KEY)


def test_a_memory_moves_to_vault_and_back(name, run):  # noqa: F811
    fill("memory")
    with pytest.raises(MasterKeyError, match="rotate-key --new-vault-key"):
        opened("memory", VaultKey(name))
    run(f"rotate-key --new-vault-key {name}")
    assert not Path("memory/master.key").exists() and held("memory", VaultKey(name)) == ["Likes tea"]
    under_vault = {"GOVERNED_MEMORY_VAULT_KEY": name}
    assert "Vault unwraps" in run("doctor", env=under_vault).stdout
    run("rotate-key --new-key-env NEW", env=under_vault | {"NEW": KEY})
    assert held("memory", KEY) == ["Likes tea"]


def test_rotating_both_sides_retires_old_backups_and_stops_no_process(vault, name, location, tmp_path):
    key, transit = VaultKey(name), vault.secrets.transit
    fill(location, key)
    with opened(location, key) as one, opened(location, key) as other:
        backup = one.backup(tmp_path / "backup")
        transit.rotate_key(name)
        assert held(location, key) == ["Likes tea"]
        assert one.rotate_key().keys
        other.conversation(JANE).write("Likes soup", source="user")
    restore(backup.location, tmp_path / "restored", key=key)
    assert backup.key_file is None and held(tmp_path / "restored", key) == ["Likes tea"]
    transit.update_key_configuration(name, min_decryption_version=2)
    assert sorted(held(location, key)) == ["Likes soup", "Likes tea"]
    with pytest.raises(MasterKeyError, match="versions"):
        restore(backup.location, tmp_path / "again", key=key)


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("VAULT_TOKEN", "hvs.revoked", "refused the token"),
        ("VAULT_ADDR", "", "VAULT_ADDR is not set"),
        ("GOVERNED_MEMORY_VAULT_KEY", "another", "may update transit/decrypt/another"),
        ("GOVERNED_MEMORY_KEY", KEY, "Both"),
    ],
)
def test_a_refusal_names_its_cause(name, tmp_path, monkeypatch, variable, value, said):
    monkeypatch.setenv("GOVERNED_MEMORY_VAULT_KEY", name)
    fill(tmp_path / "memory")
    monkeypatch.setenv(variable, value)
    with pytest.raises(MasterKeyError, match=said) as raised:
        opened(tmp_path / "memory")
    assert "hvs." not in str(raised.value)


@pytest.mark.parametrize(
    ("misspelt", "said"), [("absent", "key not found"), ("absent/key", "no Transit engine")]
)
def test_a_misspelt_name_creates_no_key_and_spoils_no_folder(vault, name, tmp_path, misspelt, said):
    with pytest.raises(MasterKeyError, match=said):
        opened(tmp_path / "memory", VaultKey(misspelt, client=vault))
    assert "absent" not in vault.secrets.transit.list_keys()["data"]["keys"]
    assert held(tmp_path / "memory", VaultKey(name)) == []


def test_nothing_starts_while_vault_is_sealed_or_down(program, free_port, tmp_path):
    with running_vault(program("vault"), free_port(), tmp_path) as vault:
        vault.secrets.transit.create_key("memory")
        key = VaultKey("memory", client=vault)
        with opened(tmp_path / "memory", key) as running:
            vault.sys.seal()
            with pytest.raises(MasterKeyError, match="Vault is sealed"):
                opened(tmp_path / "memory", key)
            assert running.conversation(JANE).write("Likes tea", source="user").decision.allowed
    with pytest.raises(MasterKeyError, match="Vault is down"):
        opened(tmp_path / "memory", key)
