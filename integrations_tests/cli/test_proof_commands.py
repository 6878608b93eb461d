import json
import shutil
from pathlib import Path

import pytest

from governed_memory import GovernedMemory, Principal
from integrations_tests.support import hashed_words


@pytest.fixture(autouse=True)
def handed_over(run):
    """A backup, then an export, then an attestation and a head; and the key as Notepad saves it."""
    with GovernedMemory("memory", embedder=hashed_words) as memory:
        memory.conversation(Principal("jane")).write("Gold", key="plan", namespace=["a", "b"])
    shutil.copytree("memory", "backup")
    Path("plan.json").write_text(run("attest plan --user jane --namespace a --namespace b").stdout)
    Path("head.json").write_text(run("audit head").stdout)
    Path("key").write_text(run("audit public-key").stdout, encoding="utf-8-sig", newline="\r\n")
    run("audit export chain.jsonl")


def test_an_outsider_needs_no_memory(run, run_json):
    key = run_json("audit public-key")["public_key"]
    shutil.rmtree("memory")
    result = run("audit verify chain.jsonl --public-key key --head head.json")
    assert "intact" in result.stdout and "kept head" in result.stdout and result.stderr == ""
    assert run_json(f"audit verify chain.jsonl --public-key {key} --head plan.json")["ok"]
    assert "signed the attestation" in run("audit verify-statement plan.json --public-key key").stdout
    assert not Path("memory").exists()


def test_a_key_saved_by_powershell_is_refused_with_the_cause(run):
    Path("key").write_text(run("audit public-key").stdout, encoding="utf-16")
    assert "UTF-16" in run("audit verify chain.jsonl --public-key key", exit_code=1).stderr


def test_edits_exit_1(run, run_json):
    for name, old in [("chain.jsonl", "attest"), ("plan.json", "Gold")]:
        Path(name).write_text(Path(name).read_text().replace(old, "edited"))
    last = json.loads(Path("head.json").read_text())["seq"]
    assert f"BROKEN at event {last}" in run("audit verify chain.jsonl --public-key key", exit_code=1).stdout
    assert run_json("audit verify-statement plan.json --public-key key", exit_code=1)["ok"] is False
    assert "not signed" in run(f"audit verify chain.jsonl --public-key {'ab' * 32}", exit_code=1).stdout


def test_a_restored_backup_is_found_only_with_the_head(run):
    run("audit verify --memory backup")
    assert "kept head" in run("audit verify --memory backup --head head.json", exit_code=1).stdout


def test_a_terminal_gets_a_progress_bar(run):
    result = run("audit verify chain.jsonl --public-key key --json", env={"TTY_COMPATIBLE": "1"})
    assert "Verifying" in result.stderr and json.loads(result.stdout)["ok"]


def test_mistakes_are_named(run):
    for line, exit_code, words in [
        ("audit verify chain.jsonl", 2, "--public-key"),
        ("audit verify --public-key key", 2, "FILE"),
        ("audit verify chain.jsonl --public-key abc", 1, "64 hexadecimal digits"),
        ("audit verify chain.jsonl --public-key key --tenant acme", 1, "not acme"),
        ("audit verify plan.json --public-key key", 1, "verify-statement"),
        ("audit verify-statement chain.jsonl --public-key key", 1, "not one JSON object"),
        ("audit export chain.jsonl", 1, "--overwrite"),
        ("attest plan --user bob", 1, "no such record"),
    ]:
        assert words in run(line, exit_code=exit_code).stderr


def test_the_default_tenant_is_checked_too_if_it_is_named(run):
    run("keys create --any-user --tenant acme")
    Path("acme.json").write_text(run("audit head --tenant acme").stdout)
    line = "audit verify-statement acme.json --public-key key"
    assert "for the tenant acme" in run(line).stdout
    assert "not default" in run(f"{line} --tenant default", exit_code=1).stderr
