"""`erase`, `sweep` and `export`."""

import json
import re
from datetime import timedelta
from types import SimpleNamespace

import pytest

from governed_memory import verify_statement
from governed_memory.ledger.database import Database
from integrations_tests.erasure.support import on_sqlite, visible
from integrations_tests.support import BOB, JANE, KEY

pytestmark = on_sqlite
SELECTORS = ("key", "source", "ref", "metadata", "query", "min-score")


@pytest.fixture(autouse=True)
def filled(run, memory, chat, location, monkeypatch):
    for name, value in {"KEY": KEY, "LOCATION": location, "TENANT": "acme"}.items():
        monkeypatch.setenv(f"GOVERNED_MEMORY_{name}", value)
    chat.write("Prefers [bold]e-mail\x1b[2J", source="user", key="way", ref="form-1", metadata={"order": 7})
    memory.conversation(BOB).write("Likes tea")


def count(memory):
    return len(visible(memory, JANE)), len(visible(memory, BOB))


def test_plan_run_and_receipts(run, run_json, memory, admin):
    assert "no erasures" in run("erase receipts").stdout
    shown = run("erase plan --subject jane").stdout
    assert "Prefers [bold]e-mail" in shown and "\x1b" not in shown and "Likes tea" not in shown
    assert count(memory) == (1, 1)

    (line,) = re.findall(r"governed-memory (erase run .*)", shown)
    assert "is complete" in run(line).stdout
    assert count(memory) == (0, 1)
    receipt = run_json(line)
    assert receipt["complete"] and verify_statement(receipt, admin.public_key())
    assert run_json("erase receipts")["receipts"] == [receipt]
    assert receipt["plan"] in run("erase receipts").stdout


@pytest.mark.parametrize(
    "selector", ["--key way", "--source user", "--ref form-1", """--metadata '{"order": 7}'""", "--id {}"]
)
def test_selectors(run, run_json, memory, chat, selector):
    plan = run_json(f"erase plan {selector.replace('{}', chat.list()[0].id)}")
    assert run_json(f"erase run {plan['id']} --idempotency-key k --reference R-1")["reference"] == "R-1"
    assert (plan["person"], count(memory)) == (False, (0, 1))


def test_a_failed_step_exits_1_and_the_same_command_finishes(run, run_json, monkeypatch):
    line = f"erase run {run_json('erase plan --subject jane')['id']} --idempotency-key k"
    with monkeypatch.context() as patch:
        patch.setattr(Database, "checkpoint", lambda _, **__: False)
        assert re.search(r"INCOMPLETE.*files +failed", run(line, exit_code=1).stdout, re.DOTALL)
        run("sweep", exit_code=1)
    assert "INCOMPLETE" in run("erase receipts").stdout
    assert run_json(line)["complete"]


@pytest.mark.parametrize(
    ("selector", "exit_code", "cause"),
    [
        ("", 1, "selector is empty"),
        ("--include-lineage", 1, "selector is empty"),
        ("--subject ''", 1, "subject"),
        ("--subject jane --source ''", 1, "source"),
        ("--subject '*'", 1, "wildcard"),
        ("--id '*'", 1, "wildcard"),
        ("--query %", 1, "wildcard"),
        ("--query tea --min-score 0", 1, "wildcard"),
        ("--metadata {}", 1, "empty"),
        ("--subject jane --metadata null", 2, "JSON object"),
        ("--metadata order=7", 2, "not JSON"),
        ("--key '*'", 1, "wildcard"),
        ("--subject 'jane '", 1, "Remove the spaces"),
        ("--subject bob --subject jane", 2, "--subject is given more than once"),
        *((f"--{name} 1 --{name} 1", 2, "more than once") for name in SELECTORS),
        ("--subject jane --min-score 0.5", 2, "goes with --query"),
        ("--id mistyped", 1, "name no record"),
    ],
)
def test_bad_selectors(run, selector, exit_code, cause):
    assert cause in run(f"erase plan {selector}", exit_code=exit_code).stderr


def test_bad_plans_are_refused_by_name_and_erase_nothing(run, run_json, memory, chat, admin, clock):
    def refusal(line):
        return json.loads(run(f"erase run {line} --json", exit_code=1).stderr)["message"]

    warned = run("erase plan --subject jnae --json")
    assert "matched exactly" in warned.stderr
    run(f"erase run {json.loads(warned.stdout)['id']} --idempotency-key used")
    plan = run_json("erase plan --subject jane")["id"]
    assert "no erasure plan" in refusal(f"{plan}0 --idempotency-key k")
    assert "different plan" in refusal(f"{plan} --idempotency-key used")
    assert "idempotency_key" in refusal(f"{plan} --idempotency-key ''")
    assert "--idempotency-key" in run(f"erase run {plan}", exit_code=2).stderr
    chat.write("Has a cat")
    assert "has changed" in refusal(f"{plan} --idempotency-key k")
    plan = admin.plan_erasure(subject="jane").id
    clock.now += timedelta(minutes=17)
    chat.list()  # The command's clock never runs behind the chain's.
    assert "has expired" in refusal(f"{plan} --idempotency-key k")
    assert count(memory) == (2, 1)


def test_erasing_nobody_never_reads_as_complete(run, run_json):
    shown = run("erase plan --subject jnae").stdout
    assert "NOTHING FOUND" in shown and "erase run" not in shown
    line = f"erase run {run_json('erase plan --subject jnae')['id']} --idempotency-key k"
    for shown in (run(line).stdout, run("erase receipts").stdout):
        assert "NOTHING FOUND" in shown and "complete" not in shown
    assert run_json(line)["nothing_found"] is True


@pytest.mark.parametrize(
    "line",
    [
        "erase plan --subject jane",
        "erase run era_1 --idempotency-key k",
        "erase receipts",
        "export jane",
        "sweep",
        "sweep --dry-run",
        "search tea --user jane",
        "attest way --user jane",
        "review list",
        "review approve 1",
        "lineage 1",
        "explain 1",
        "keys list",
        "keys revoke 1",
        "report",
        "stats",
        "policy check",
        "audit list",
        "audit verify",
        "audit head",
        "audit export chain.jsonl",
    ],
)
def test_a_tenant_that_never_existed_is_refused_and_not_created(run, sql, tmp_path, line):
    assert "acmee has no events" in run(f"{line} --tenant acmee", exit_code=1).stderr
    assert [name for (name,) in sql("SELECT name FROM gm_tenants")] == ["acme"]
    assert not (tmp_path / "chain.jsonl").exists()


def test_sweep(run, run_json, chat, clock, tmp_path, monkeypatch):
    chat.write("A code", expires=timedelta(days=1))
    chat.write_many(["Basic plan", "Gold plan"], key="plan")
    clock.now += timedelta(days=10)
    monkeypatch.setattr("governed_memory.memory.datetime", SimpleNamespace(now=lambda _: clock.now))
    (tmp_path / "policy.toml").write_text("[retention]\nhistory_days = 7\n")
    assert (
        "Would destroy 1 expired record, 1 past version" in run("sweep --dry-run --policy policy.toml").stdout
    )
    swept = run_json("sweep --policy policy.toml")
    assert (swept["expired"], swept["history"], swept["dry_run"]) == (1, 1, False)
    assert "Destroyed 0 expired records" in run("sweep").stdout
    assert [version.text for version in chat.history(key="plan")] == ["Gold plan"]


def test_export(run):
    document = json.loads(run("export jane").stdout)
    assert [record["text"] for record in document["records"]] == ["Prefers [bold]e-mail\x1b[2J"]
    nobody = run("export Jane")
    assert "holds nothing" in nobody.stderr and json.loads(nobody.stdout)["records"] == []
    assert "no memory at" in run("export jane --memory elsewhere", exit_code=1).stderr
