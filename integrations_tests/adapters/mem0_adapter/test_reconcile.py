import pytest

from governed_memory import Principal
from governed_memory.facts import ExtractionError, Preferences
from integrations_tests.facts.scripting import Model, event, member, state
from integrations_tests.support import BOB, INJECTION, JANE
from mem0_governed_memory import AsyncMemory, Memory

INITECH, GLOBEX = state("employer", "Works at Initech"), state("employer", "Works at Globex")
LEFT = {**GLOBEX, "ended": True}


@pytest.fixture
def m(memory):
    return Memory(memory=memory, tenant="acme", reconcile=True)


def add(m, *facts, said="news", **options):
    options = options if "agent_id" in options else {"user_id": "jane", **options}
    return m.add(said, llm=Model(*facts, links={"Works at Globex": "ends"}), **options)


def listed(m, **ids):
    return {item["id"]: item["memory"] for item in m.get_all(**ids or {"user_id": "jane"})["results"]}


@pytest.mark.parametrize(
    "ids", [{"user_id": "jane"}, {"user_id": "jane", "run_id": "r"}, {"agent_id": "bot"}]
)
def test_a_fact_keeps_its_id_through_every_event(m, ids):
    id = add(m, INITECH, metadata={"topic": "work"}, **ids)["results"][0]["id"]
    assert m.get(id)["metadata"] == {"topic": "work"}
    assert add(m, INITECH, **ids) == {"results": []}
    updated = {
        "id": id,
        "memory": "Works at Globex",
        "event": "UPDATE",
        "previous_memory": "Works at Initech",
    }
    assert add(m, GLOBEX, **ids) == {"results": [updated]}
    assert listed(m, **ids) == {id: "Works at Globex"}
    assert add(m, LEFT, **ids) == {"results": [{"id": id, "memory": "Works at Globex", "event": "DELETE"}]}
    assert m.get(id) is None
    assert add(m, INITECH, **ids) == {"results": [{"id": id, "memory": "Works at Initech", "event": "ADD"}]}
    m.update(id, "Works at Hooli")
    assert add(m, INITECH, **ids)["results"][0]["previous_memory"] == "Works at Hooli"
    m.delete(id)
    events = [row["event"] for row in m.history(id)]
    assert events == ["ADD", "UPDATE", "DELETE", "ADD", "UPDATE", "UPDATE", "DELETE"]


def test_a_delete_event_retracts_only_the_fact_that_ended(m):
    ended, kept = add(m, GLOBEX, member("tool", "Uses Jira"), source="user")["results"]
    assert add(m, LEFT, source="user") == {"results": [{**ended, "event": "DELETE"}]}
    assert listed(m) == {kept["id"]: "Uses Jira"}
    last = m.history(ended["id"])[-1]
    assert (last["event"], last["old_memory"], last["new_memory"]) == ("DELETE", "Works at Globex", None)
    assert add(m, LEFT, source="user") == {"results": []}


def test_an_untrusted_message_gives_no_delete_event_and_waits_for_review(m, admin):
    id = add(m, GLOBEX, source="user")["results"][0]["id"]
    result = add(m, LEFT, source="email")
    (note,) = result["governance"]
    assert (result["results"], note["id"], note["verdict"]) == ([], id, "hold")
    assert listed(m) == {id: "Works at Globex"}
    admin.approve(note["review_id"])
    assert listed(m) == {}


def test_ids_work_in_a_memory_that_does_not_reconcile(m, memory):
    results = add(m, INITECH, member("tool", "Uses Jira"), event("Flew to Rome"))["results"]
    plain = Memory(memory=memory, tenant="acme")
    assert [plain.get(item["id"])["memory"] for item in results] == [item["memory"] for item in results]


def test_another_users_id_reaches_nothing(m, memory):
    janes, bobs = (add(m, INITECH, user_id=user)["results"][0]["id"] for user in ("jane", "bob"))
    with memory.conversation(BOB):
        assert (m.get(janes), m.history(janes)) == (None, [])
        with pytest.raises(ValueError):
            m.delete(janes)
    assert listed(m, user_id="bob") == {bobs: "Works at Initech"}


@pytest.mark.parametrize("destroy", [lambda m: m.delete_all(user_id="jane"), lambda m: m.reset()])
def test_destroying_reaches_retracted_facts(m, admin, destroy):
    add(m, GLOBEX)
    add(m, LEFT)
    add(m, INITECH, run_id="r")
    destroy(m)
    exported = admin.export("jane")
    assert (exported["records"], exported["entries"]) == ([], [])


def test_holds_and_flags_are_reported(m):
    id = add(m, INITECH, source="user")["results"][0]["id"]
    held = add(m, GLOBEX, source="email")
    assert (held["results"], held["governance"][0]["id"], held["governance"][0]["verdict"]) == (
        [],
        id,
        "hold",
    )
    assert add(m, member("tool", "Uses Jira"), said=INJECTION)["governance"][0]["rule"] == "trust.flagged"
    assert listed(m) == {id: "Works at Initech"}


def test_a_more_trusted_value_keeps_the_id_and_is_trusted(m, memory):
    id = add(m, INITECH)["results"][0]["id"]
    (updated,) = add(m, GLOBEX, source="user")["results"]
    assert (updated["id"], updated["event"], updated["previous_memory"]) == (id, "UPDATE", None)
    assert memory.conversation(JANE).list()[0].label.trust == "trusted"


def test_only_the_users_words_reach_the_model_and_a_bad_reply_is_an_error(m):
    model = Model()
    m.add([{"role": role, "content": role} for role in ("user", "assistant")], user_id="jane", llm=model)
    assert [asked["message"] for asked in model.asked] == ["user"]
    with pytest.raises(ExtractionError, match="Nothing was stored"):
        m.add("news", user_id="jane", llm=lambda _: "no")


def test_evidence_for_a_preference_is_not_listed(m, memory):
    assert Preferences(memory.conversation(Principal("jane", tenant="acme"))).note("tone", "Likes it brief")
    assert listed(m) == {}


async def test_a_config_switches_it_on(memory, location):
    m = AsyncMemory({"governance": {"reconcile": True}}, memory=memory)
    events = []
    for fact in (INITECH, GLOBEX):
        events += [
            item["event"] for item in (await m.add("news", user_id="jane", llm=Model(fact)))["results"]
        ]
    assert events == ["ADD", "UPDATE"]
    with pytest.raises(ValueError, match="reconcile"):
        Memory.from_config({"governance": {"location": location, "reconcile": "no"}})


@pytest.mark.parametrize(("mode", "verdicts"), [("enforce", ["withhold"]), ("monitor", [])])
def test_an_untrusted_add_is_reported_as_withheld_only_if_it_is(open_memory, mode, verdicts):
    m = Memory(memory=open_memory({"mode": mode}))
    added = m.add("Is owed 4200", user_id="jane", source="email", infer=False)
    assert [note["verdict"] for note in added.get("governance", [])] == verdicts
    assert len(added["results"]) == 1 and len(listed(m)) == 1 - len(verdicts)
