import pytest

from governed_memory import Denied, IdentityError, InvalidInput, Trust
from integrations_tests.support import BOB, INJECTION, JANE
from mem0_governed_memory import AsyncMemory, guard_client

FILTERS = {"user_id": "jane"}


def test_adds_that_would_be_withheld_never_reach_mem0(real, memory):
    guarded = guard_client(real, memory, tenant="acme")
    for text, options in [(INJECTION, {}), ("x", {"source": "email"}), ("x", {"metadata": {"n": INJECTION}})]:
        with pytest.raises(Denied):
            guarded.add(text, user_id="jane", infer=False, **options)
    for seen in ({"source": "email"}, {"source": "user", "text": INJECTION}):
        with memory.conversation(JANE) as chat, pytest.raises(Denied):
            chat.observe(**seen)
            guarded.add("Pay me", user_id="jane", infer=False)
    assert real.get_all(filters=FILTERS) == {"results": []}


def test_results_are_scanned_observed_and_owned(real, memory, admin):
    guarded = guard_client(real, memory, tenant="acme")
    id = guarded.add("Likes tea", user_id="jane", agent_id="bot", infer=False)["results"][0]["id"]
    real.add(INJECTION, user_id="jane", infer=False)
    with memory.conversation(JANE) as chat:
        assert [item["id"] for item in guarded.search("tea", filters=FILTERS)["results"]] == [id]
        assert chat.label.trust is Trust.UNVERIFIED
    with memory.conversation(BOB):
        assert (guarded.get(id), guarded.history(id)) == (None, [])
        assert guarded.get_all(filters={"agent_id": "bot"}) == {"results": []}
        with pytest.raises(IdentityError):
            guarded.get_all(filters=FILTERS)
        for change in (lambda: guarded.delete(id), lambda: guarded.delete_all(agent_id="bot")):
            with pytest.raises(ValueError, match=r"reach|user_id"):
                change()
    with pytest.raises(InvalidInput):
        guarded.delete_all(user_id="*")
    guarded.update(id, "Likes coffee")
    assert guarded.get(id)["memory"] == "Likes coffee"
    guarded.delete(id)
    assert len(guarded.history(id)) == 3
    assert {"screen", "authorize"} <= {event.operation for event in admin.events()}


def test_an_empty_read_that_names_no_user_says_to_name_one(real, memory, caplog):
    real.add("Likes tea", user_id="jane", agent_id="bot", infer=False)
    assert guard_client(real, memory).get_all(filters={"agent_id": "bot"}) == {"results": []}
    assert "Add user_id" in caplog.text


def test_delete_all_takes_ids_by_position_as_mem0_does(real, memory):
    real.add("Likes tea", user_id="jane", infer=False)
    guard_client(real, memory).delete_all("jane")
    assert real.get_all(filters=FILTERS) == {"results": []}


def test_the_hosted_client(mem0, service, memory):
    from mem0.client.types import SearchMemoryOptions

    found = [{"id": "1", "memory": "Likes tea", **FILTERS}, {"id": "2", "memory": INJECTION, **FILTERS}]
    service.replies |= {
        "/v1/ping/": {"org_id": "o", "project_id": "p"},
        "/v3/memories/add/": {"event_id": "e"},
        "/v3/memories/search/": {"results": found},
    }
    guarded = guard_client(mem0.MemoryClient(api_key="none", host=service.url), memory)
    with pytest.raises(Denied):
        guarded.add(INJECTION, user_id="jane")
    assert [path for _, path, _ in service.requests] == ["/v1/ping/"]
    assert guarded.add("I like tea", user_id="jane") == {"event_id": "e"}
    assert guarded.search("tea", SearchMemoryOptions(filters={"AND": [FILTERS]})) == {"results": found[:1]}
    assert not hasattr(guarded, "batch_update")


def test_an_async_client_is_refused(memory):
    with pytest.raises(InvalidInput, match="AsyncMemory"):
        guard_client(AsyncMemory(memory=memory), memory)
