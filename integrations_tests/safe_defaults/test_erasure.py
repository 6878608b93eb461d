"""With no settings, erasures and exports reach the right person, and the console forgets who left."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import chromadb
import pytest
from starlette.testclient import TestClient

from fastapi_governed_memory import Client, create_app
from governed_memory import IdentityError, InvalidInput, NotFound, Principal
from integrations_tests.adapters.console.conftest import dana, sign_in, stranger
from integrations_tests.cli.conftest import run
from integrations_tests.erasure.support import erase, outcomes, visible
from integrations_tests.index.test_chroma import QUIET
from integrations_tests.support import BOB, DANA, JANE, KEY, texts

__all__ = ["dana", "run", "sign_in", "stranger"]


@pytest.fixture
def location(tmp_path, monkeypatch):
    monkeypatch.setenv("GOVERNED_MEMORY_KEY", KEY)
    return str(tmp_path / "memory")


@pytest.fixture(params=["python", "http"])
def officer(request, memory, admin):
    if request.param == "python":
        return admin
    secret = admin.create_key(roles=["admin"]).secret
    return Client("http://testserver", secret, http=TestClient(create_app(memory))).admin()


@pytest.fixture
def bobs_note(memory, chat):
    chat.write("Likes tea")
    return memory.conversation(BOB).write("I may report her", subjects=["jane"])


@pytest.fixture
def addresses(memory):
    return [memory.conversation(who).write(f"{who.user} street", key="address") for who in (JANE, BOB)]


def test_an_export_lists_other_peoples_records_only_by_id(officer, bobs_note):
    document = officer.export("jane")
    assert "report her" not in json.dumps(document) and "bob" not in json.dumps(document["records"])
    assert document["others_records"] == [bobs_note.id]


def test_the_operator_releases_only_records_that_the_export_lists(memory, officer, bobs_note):
    released = officer.export("jane", release=[bobs_note.id])
    assert [each["text"] for each in released["records"]] == ["Likes tea", "I may report her"]
    assert released["others_records"] == []
    with pytest.raises(NotFound):
        officer.export("jane", release=[memory.conversation(BOB).write("Unrelated").id])


def test_the_export_command_holds_back_others_records(run, bobs_note):
    line = "export jane --memory memory --tenant acme"
    assert "report her" not in run(line).stdout
    assert "report her" in run(f"{line} --release {bobs_note.id}").stdout


def test_an_export_redirected_to_a_file_is_private(location, bobs_note, tmp_path):
    command = [sys.executable, "-m", "governed_memory.cli", "export", "jane", "--tenant", "acme"]
    with (tmp_path / "jane.json").open("w") as file:
        os.fchmod(file.fileno(), 0o644)
        subprocess.run([*command, "--memory", location], stdout=file, check=True)
    assert (tmp_path / "jane.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("include_lineage", [False, True])
def test_a_query_offers_the_merely_similar_as_related(memory, chat, officer, include_lineage):
    hers = chat.write("Jane Doe is allergic to peanuts")
    his = memory.conversation(BOB).write("Is allergic to peanuts")
    plan = officer.plan_erasure(query=hers.text, include_lineage=include_lineage)
    assert (texts(plan.records), texts(plan.related_records)) == ([hers.text], [his.text])
    assert (plan.owners, plan.similar_records) == ({hers.id: "jane", his.id: "bob"}, (his.id,))
    assert officer.erase(plan.id, idempotency_key="k").left["records"] == 1
    assert visible(memory, BOB) == [his.text]


@pytest.mark.parametrize("selector", [{"key": "address"}, {"query": "street"}, {"source": "agent"}])
def test_a_plan_reaches_several_people_only_when_told_to(memory, officer, addresses, selector):
    with pytest.raises(InvalidInput, match="2 people"):
        officer.plan_erasure(**selector)
    assert texts(officer.plan_erasure(**selector, subject="bob").records) == ["bob street"]
    assert len(erase(officer, **selector, several_people=True).records) == 2


def test_the_command_and_the_console_name_each_owner(run, dana, addresses):
    line = "erase plan --key address --memory memory --tenant acme"
    assert "--several-people" in run(line, exit_code=1).stderr
    shown = run(f"{line} --several-people").stdout
    assert "owner: jane" in shown and "owner: bob" in shown
    assert dana.post("/erasure", key="address").status_code == 400
    page = dana.post("/erasure", key="address", several_people="yes").text
    assert "owner <b><bdi>jane<" in page and "owner <b><bdi>bob<" in page


@pytest.fixture
def fill_chroma(open_memory, tmp_path):
    def fill(name, user=JANE):
        client = chromadb.PersistentClient(tmp_path / name, QUIET)
        application = open_memory(chroma=client, exact_below=0)
        application.conversation(user).write("Has a cat")
        application.warm(user)
        return client

    return fill


def vectors_in(client):
    return sum(each.count() for each in client.list_collections())


def missed_chroma(receipt):
    return next(step.detail for step in receipt.steps if step.name == "chroma").split()[-1]


def test_an_erasure_is_incomplete_until_every_chroma_is_cleaned(open_memory, officer, fill_chroma, tmp_path):
    first, second = fill_chroma("first"), fill_chroma("second")
    receipt = erase(officer, subject="jane")
    assert (receipt.complete, outcomes(receipt)["chroma"]) == (False, "failed")
    clients = [chromadb.PersistentClient(tmp_path / "unrelated", QUIET), first, second]
    retries = [
        open_memory(chroma=client).admin(DANA).erase(receipt.plan, idempotency_key=receipt.plan)
        for client in clients
    ]
    assert [retry.complete for retry in retries] == [False, False, True]
    assert vectors_in(first) == vectors_in(second) == 0


def test_a_sweep_says_that_it_missed_a_chroma_only_if_it_destroyed_records(admin, chat, clock, fill_chroma):
    fill_chroma("chroma")
    assert admin.sweep().complete
    clock.now = chat.write("Brief", expires=clock.now.replace(year=clock.now.year + 4)).expires
    assert not admin.sweep().complete


@pytest.mark.parametrize("way", ["call", "command", "console"])
def test_a_chroma_that_is_gone_can_be_declared_so_and_receipts_say_it(officer, run, dana, fill_chroma, way):
    fill_chroma("chroma")
    receipt = erase(officer, subject="jane")
    assert not receipt.complete
    id = missed_chroma(receipt)
    if way == "call":
        officer.forget_chroma(id)
    elif way == "command":
        run(f"erase forget-chroma {id} --memory memory --tenant acme")
    else:
        assert "Declare it gone" in dana.post(f"/erasure/{receipt.plan}/forget-chroma", chroma=id).text
    done = officer.erase(receipt.plan, idempotency_key=receipt.plan)
    assert done.complete and f"declared it gone: the Chroma {id}" in json.dumps(done.document)
    fill_chroma("chroma", BOB)
    assert not erase(officer, subject="bob").complete


def test_looking_someone_up_stores_nobody_and_points_out_the_case(admin, chat, dana):
    chat.write("Likes tea")
    page = dana.post("/search", user="Jane", purpose="support").text
    assert admin.export("Jane")["pseudonym"] is None
    assert "<bdi>jane</bdi>" in page and "Likes tea" not in page
    assert "<bdi>jane</bdi>" in dana.post("/erasure", subject="Jane").text


@pytest.mark.parametrize(("held", "typed"), [("jane", "Jane"), ("jane", " JANE"), ("sam", "Sam")])
def test_a_name_in_the_wrong_case_gets_no_receipt(officer, run, chat, held, typed):
    chat.write("Met him", subjects=["sam"])
    with suppress(InvalidInput):
        erase(officer, subject=typed)
    assert officer.receipts() == []
    assert officer.plan_erasure(subject=typed).similar_names == (held,)
    assert officer.export(typed)["similar_names"] == 1
    assert f"  {held}\n" in run(f"erase plan --subject '{typed}' --memory memory --tenant acme").stdout


def test_a_receipt_counts_the_namesakes_who_stay(memory, officer, chat):
    chat.write("Likes tea")
    memory.conversation(Principal("Jane", tenant="acme")).write("Likes coffee")
    assert erase(officer, subject="Jane").document["similar_names"] == 1
    assert erase(officer, subject="jane").document["similar_names"] == 0


def test_signing_out_ends_that_session_in_every_process(open_memory, stranger, dana):
    elsewhere = stranger()
    elsewhere.sign_in(dana.key.secret)
    cookie = {"Cookie": f"governed_memory_session={dana.client.cookies['governed_memory_session']}"}
    other_process = open_memory()
    assert stranger(memory=other_process).get("/reviews", headers=cookie).status_code == 200
    dana.post("/sign-out")
    for process in (other_process, open_memory()):
        assert stranger(memory=process).get("/reviews", headers=cookie).status_code == 403
    assert elsewhere.get("/reviews").url.path.endswith("/reviews")


def test_an_erased_persons_own_key_stops_working(memory, admin):
    key = admin.create_key(users=["jane"], roles=["reviewer"])
    erase(admin, subject="jane")
    with pytest.raises(IdentityError):
        memory.authenticate(key.secret)
