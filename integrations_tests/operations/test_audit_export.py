import io
import json
import tracemalloc
from dataclasses import replace

import pytest
from cryptography.exceptions import InvalidSignature

from governed_memory import (
    Denied,
    GovernedMemory,
    InvalidInput,
    StorageError,
    verify_audit,
    verify_statement,
)
from governed_memory.engine import audit_files
from integrations_tests.docs.manual import ROOT, blocks
from integrations_tests.support import DANA, JANE


@pytest.fixture
def location():
    """Files never see the database. The live chain is tested on both kinds, with the ledger."""
    return ":memory:"


@pytest.fixture
def key(admin):
    return admin.public_key()


@pytest.fixture
def file(tmp_path, chat, admin):
    while admin.head()["seq"] < 6:
        chat.observe("courrier reçu \u2028 邮件")
    admin.export_audit(tmp_path / "chain.jsonl")
    return tmp_path / "chain.jsonl"


@pytest.fixture
def documented_verifier(key):
    (source,) = [each for each in blocks(ROOT / "docs/audit.md", "python") if "def verify_lines" in each]
    assert "governed_memory" not in source
    exec(source, names := {})

    def passes(path):
        try:
            with path.open(encoding="utf-8-sig") as lines:
                names["verify_lines"](lines, key)
        except (AssertionError, InvalidSignature):
            return False
        return True

    return passes


def rewrite(file, change):
    file.write_text("".join(change(file.read_text().splitlines(keepends=True))))


def replacing(at, old, new):
    return lambda lines: [*lines[:at], lines[at].replace(old, new, 1), *lines[at + 1 :]]


def trim(memory, most):
    with memory._core.ledger.transaction("acme") as ledger:
        ledger.tenant.trim(memory._core.clock().replace(year=9999), most)


@pytest.mark.parametrize("trimmed", [0, 4])
def test_an_export_verifies_with_only_the_key(memory, admin, file, key, documented_verifier, trimmed):
    trim(memory, trimmed)
    admin.export_audit(file, overwrite=True)
    memory.close()
    steps = []
    result = verify_audit(file, key, progress=lambda *step: steps.append(step))
    left = 6 - trimmed
    assert (result.ok, result.events, result.trimmed, result.tenant) == (True, left, trimmed, "acme")
    assert steps == [(0, left), (left, left)]
    assert documented_verifier(file)
    assert b"jane" not in file.read_bytes() and list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("change", "first_bad"),
    [
        (replacing(3, "allow", "deny"), 3),
        (lambda lines: lines[:2] + lines[3:], 2),
        (lambda lines: [lines[0], *lines[2:]], 1),
        (lambda lines: [*lines[:4], lines[5], lines[4], lines[6]], 4),
        (lambda lines: [*lines[:3], *lines[2:]], 3),
        (lambda lines: lines[:5], 5),
        (lambda lines: lines[:1], 1),
        (lambda lines: [*lines, lines[-1]], 7),
        (lambda lines: replacing(0, '"seq":6', '"seq":4')(lines)[:5], None),
    ],
)
def test_both_verifiers_refuse_a_changed_file(file, key, documented_verifier, change, first_bad):
    rewrite(file, change)
    result = verify_audit(file, key)
    assert (result.ok, result.first_bad) == (False, first_bad)
    assert not documented_verifier(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [*lines[:3], lines[3][:100]],
        lambda lines: [*lines[:3], "[" * 100_000],
        lambda lines: [*lines[:3], "[]"],
        replacing(3, "{", '{"note":"unsigned",'),
        replacing(3, "{", '{"body":"what another reader might see",'),
        replacing(3, '"signature":"', '"signature":"xyz'),
        replacing(3, '"seq":3', '"seq":"3"'),
        replacing(3, "allow", "\\ud800"),
    ],
)
def test_a_malformed_line_is_named_as_the_bad_event(file, key, change):
    rewrite(file, change)
    assert verify_audit(file, key).first_bad == 3


def test_a_file_that_went_through_windows_verifies_the_same(file, key, documented_verifier):
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert verify_audit(file, key).events == 6 and documented_verifier(file)


def test_a_kept_head_is_read_as_windows_saves_it(file, key, admin, tmp_path):
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "head.json").write_text(json.dumps(admin.head(), indent=2), encoding, newline="\r\n")
        assert verify_audit(file, key, head=tmp_path / "head.json").ok


def test_a_kept_head_finds_an_older_export_and_accepts_a_longer_one(file, key, chat, admin):
    older = admin.head()
    chat.observe("web")
    assert verify_audit(file, key, head=admin.head()).first_bad == 7
    admin.export_audit(file, overwrite=True)
    assert verify_audit(file, key, head=older).events == 7


def test_another_memorys_key_and_another_tenants_head_are_refused(file, key, memory):
    with GovernedMemory(":memory:") as other:
        assert "key is wrong" in verify_audit(file, other.admin(DANA).public_key()).problem
        foreign = other.admin(DANA).head()
    with pytest.raises(InvalidInput, match="not signed by this key"):
        verify_audit(file, key, head=foreign)
    with pytest.raises(InvalidInput, match="another tenant's"):
        verify_audit(file, key, head=memory.admin(replace(DANA, tenant="globex")).head())


def test_a_head_cannot_pass_for_an_anchor_to_hide_the_first_events(file, key, chat, admin):
    head = admin.head()
    chat.observe("web")
    admin.export_audit(file, overwrite=True)
    forged = {name: head[name] for name in ("tenant", "seq", "hash", "signature")} | {"kind": "anchor"}
    rewrite(file, lambda lines: [lines[0], json.dumps(forged) + "\n", lines[-1]])
    assert "anchor's signature" in verify_audit(file, key).problem
    assert verify_statement(head, key) and not verify_statement(head | {"kind": "attestation"}, key)


@pytest.mark.parametrize("content", [b"", b"name,amount\n", '{"kind":"head"}\n'.encode("utf-16")])
def test_a_file_that_is_no_export_is_refused(file, key, content):
    file.write_bytes(content)
    with pytest.raises(InvalidInput, match="does not begin with a head"):
        verify_audit(file, key)


def test_bad_arguments_are_named(file, key):
    for bad in ("", key[:-2], "z" * 64, None):
        with pytest.raises(InvalidInput, match="public_key"):
            verify_audit(file, bad)
    with pytest.raises(InvalidInput, match="cannot be read"):
        verify_audit(file.with_name("none"), key)
    with pytest.raises(InvalidInput, match="not one JSON object"):
        verify_audit(file, key, head=file)


def peak(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_overlong_line_is_refused_without_being_read_whole(file, key, monkeypatch):
    monkeypatch.setattr(audit_files, "MAX_DOCUMENT_SIZE", 10_000)
    rewrite(file, lambda lines: [*lines[:2], "x" * 5_000_000])

    def refuse():
        with pytest.raises(InvalidInput, match=r"Line 3 .* over the limit"):
            verify_audit(file, key)
        with pytest.raises(InvalidInput, match="over the limit"):
            verify_statement(file, key)

    assert peak(refuse) < 1_000_000


def test_verifying_holds_far_less_than_the_file(file, key, chat, admin):
    chat.delete_many([{"key": str(number)} for number in range(1_500)])
    admin.export_audit(file, overwrite=True)
    results = []
    # A file's buffer is 8 KiB, and 128 KiB from Python 3.14.
    allowed = file.stat().st_size / 11 + io.DEFAULT_BUFFER_SIZE
    assert peak(lambda: results.append(verify_audit(file, key))) < allowed
    assert results[0].events == 1_506


def test_an_export_that_fails_leaves_what_was_there(file, admin):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = file.read_bytes()
    for target in (file, file.with_name("new.jsonl")):
        with pytest.raises(KeyboardInterrupt):
            admin.export_audit(target, overwrite=True, progress=interrupt)
    with pytest.raises(InvalidInput, match="exists"):
        admin.export_audit(file)
    with pytest.raises(InvalidInput, match="folder"):
        admin.export_audit(file.parent, overwrite=True)
    with pytest.raises(StorageError, match="cannot be written"):
        admin.export_audit(file.parent / "none" / "chain.jsonl")
    assert list(file.parent.iterdir()) == [file] and file.read_bytes() == before


def test_each_call_needs_the_auditors_role(memory, tmp_path):
    stranger = memory.admin(JANE)
    for call in (stranger.head, stranger.public_key, lambda: stranger.export_audit(tmp_path / "chain")):
        with pytest.raises(Denied):
            call()
