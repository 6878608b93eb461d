import secrets
from pathlib import Path

import pytest

from governed_memory import GovernedMemory, MasterKeyError
from governed_memory.ledger.crypto import DataKey
from integrations_tests.support import JANE, KEY, texts

in_a_folder = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


class FakeKms:
    """The two calls of boto3's KMS client that an envelope needs."""

    def __init__(self):
        self._key, self.decryptions = DataKey(), 0

    def encrypt(self, KeyId, Plaintext):
        return {"CiphertextBlob": self._key.seal(Plaintext, "kms")}

    def decrypt(self, CiphertextBlob):
        self.decryptions += 1
        return {"Plaintext": self._key.open(CiphertextBlob, "kms")}


def test_one_call_at_open_and_one_after_a_rotation(open_memory, location):
    kms, sealed = FakeKms(), []

    def publish(secret):
        sealed[:] = [kms.encrypt("alias/memory", secret.encode())["CiphertextBlob"]]

    publish(KEY)
    chat = open_memory(key=lambda: kms.decrypt(sealed[0])["Plaintext"]).conversation(JANE)
    chat.write_many(["one", "two"])
    assert (len(chat.search("one")), kms.decryptions) == (2, 1)
    open_memory().rotate_key(new := secrets.token_urlsafe(32))
    with pytest.raises(MasterKeyError, match="was rotated"):
        chat.write("too early")
    publish(new)
    chat.write("three")
    assert (sorted(texts(chat.list())), kms.decryptions) == (["one", "three", "two"], 3)
    assert not Path(location, "master.key").exists()


def test_a_provider_of_both_keys_serves_before_and_after(open_memory, memory):
    new = secrets.token_urlsafe(32)
    chat = open_memory(key=lambda: [new, KEY]).conversation(JANE)
    chat.write("before")
    memory.rotate_key(new)
    chat.write("after")
    assert sorted(texts(chat.list())) == ["after", "before"]


def failing():
    raise ConnectionError("secret-token")


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        (failing, "provider raised ConnectionError"),
        (lambda: None, "returned nothing"),
        (bytes, "returned nothing"),
        (lambda: {"Plaintext": KEY}, "at least 32"),
        (lambda: [KEY, None], "at least 32"),
    ],
)
def test_a_bad_provider_is_no_fresh_start_and_no_fallback(tmp_path, monkeypatch, provider, message):
    GovernedMemory(tmp_path / "old").close()
    monkeypatch.setenv("GOVERNED_MEMORY_KEY", (tmp_path / "old/master.key").read_text())
    for folder in ("old", "new"):
        with pytest.raises(MasterKeyError, match=message) as raised:
            GovernedMemory(tmp_path / folder, key=provider)
        assert "secret-token" not in str(raised.value)
    assert not (tmp_path / "new").exists()
