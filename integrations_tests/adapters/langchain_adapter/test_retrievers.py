import asyncio
from dataclasses import replace

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool
from pydantic import ValidationError

from governed_memory import Denied, IdentityError, InvalidInput, Principal
from integrations_tests.support import BOB, DANA, INJECTION, JANE
from langchain_governed_memory import GovernedRetriever, GovernedVectorStore, guard_retriever, principal_from


def as_(principal, **more):
    return {"configurable": {"principal": principal, **more}}


def contents(documents):
    return [document.page_content for document in documents]


@pytest.fixture
def retriever(memory, chat):
    chat.write("Jane likes tea", source="user", metadata={"topic": "drink", "governed_memory": "forged"})
    chat.write("Jane lives in Leeds", source="import", metadata={"topic": "home"})
    chat.write("Jane is owed tea money", source="email")
    memory.conversation(BOB).write("Bob likes tea")
    return GovernedRetriever(memory=memory, k=1)


async def test_one_chain_serves_many_users_at_once(memory):
    users = [f"user{number}" for number in range(20)]
    for user in users:
        memory.conversation(Principal(user)).write(f"The secret of {user}")
    retriever = GovernedRetriever(memory=memory, principal=principal_from("user_id"))
    chain = RunnablePassthrough() | {"found": retriever | contents}
    configs = [{"configurable": {"user_id": user}} for user in users]
    expected = [{"found": [f"The secret of {user}"]} for user in users]

    assert chain.batch(["secret"] * 20, configs) == expected
    assert await chain.abatch(["secret"] * 20, configs) == expected
    assert await asyncio.gather(*(chain.ainvoke("secret", config) for config in configs)) == expected
    assert [next(chain.stream("secret", config)) for config in configs] == expected
    assert [{"found": contents(found)} for found in retriever.batch(["secret"] * 20, configs)] == expected


async def test_call_time_options_are_honoured_or_refused(retriever):
    home = {"filter": {"topic": "home"}, "k": 3}
    assert contents(retriever.invoke("tea", as_(JANE), **home)) == ["Jane lives in Leeds"]
    assert contents(await retriever.ainvoke("tea", as_(JANE), **home)) == ["Jane lives in Leeds"]
    assert retriever.invoke("quantum", as_(JANE), min_score=0.5) == []
    with pytest.raises(InvalidInput, match="'where'"):
        await retriever.ainvoke("tea", as_(JANE), where={})
    with pytest.raises(ValidationError, match="top_k"):
        GovernedRetriever(memory=retriever.memory, top_k=1)


def test_labels_appear_only_on_request(retriever):
    assert retriever.invoke("tea", as_(JANE))[0].metadata == {"topic": "drink"}
    (document,) = GovernedRetriever(memory=retriever.memory, k=1, include_labels=True).invoke(
        "Leeds", as_(JANE)
    )
    labels = document.metadata["governed_memory"]
    assert (labels["trust"], labels["origins"], labels["id"]) == ("unverified", ["import"], document.id)


def test_no_identity_is_an_error_that_says_how_to_pass_one(retriever, memory):
    with pytest.raises(IdentityError, match="configurable"):
        retriever.invoke("tea")
    with pytest.raises(IdentityError, match="not str"):
        retriever.invoke("tea", as_("jane"))
    with pytest.raises(IdentityError, match="'user_id'"):
        GovernedRetriever(memory=memory, principal=principal_from("user_id")).invoke("tea")


def test_the_current_conversation_comes_first_and_the_adapters_principal_last(retriever, memory):
    loaded_by_bob = GovernedRetriever(memory=memory, k=1, principal=BOB)
    assert contents(loaded_by_bob.invoke("tea")) == ["Bob likes tea"]
    assert contents(loaded_by_bob.invoke("tea", as_(JANE))) == ["Jane likes tea"]
    with memory.conversation(JANE) as chat:
        loaded_by_bob.invoke("Leeds")
        assert chat.label.origins == {"import"}
        with pytest.raises(IdentityError, match="other than"):
            retriever.invoke("tea", as_(BOB))


def test_principal_from_reads_tenant_and_purpose_too():
    read = principal_from("id", tenant_key="org", purpose_key="why", agent="bot", teams=["cx"])
    assert read({"configurable": {"id": 7, "org": "acme", "why": "support"}}) == replace(JANE, user="7")


def test_a_thread_is_a_durable_conversation_of_one_user(retriever, memory, admin):
    tool = create_retriever_tool(retriever, "recall", "Recall facts")
    assert tool.invoke({"query": "Leeds"}, as_(JANE, thread_id=7)) == "Jane lives in Leeds"
    assert admin.events()[-1].body["adapter"] == "langchain"
    assert not memory.conversation(JANE, id="7").authorize("refund")
    with pytest.raises(Denied, match="another user"):
        retriever.invoke("tea", as_(BOB, thread_id=7))


@pytest.mark.parametrize("identity", [as_(JANE), None], ids=["config", "fallback"])
async def test_a_run_without_a_thread_is_one_conversation(retriever, memory, identity):
    store = GovernedVectorStore(memory, source="agent", principal=JANE, include_labels=True)
    save = RunnableLambda(lambda found: store.get_by_ids(store.add_texts([f"Noted: {len(found)}"]))[0])
    chain = GovernedRetriever(memory=memory, k=1, principal=JANE) | RunnablePassthrough() | save

    def origins(document):
        return document.metadata["governed_memory"]["origins"]

    assert origins(chain.invoke("Leeds", identity)) == ["agent", "import"]
    assert origins(await chain.ainvoke("Jane likes tea", identity)) == ["agent", "user"]


def test_a_step_that_serves_several_users_keeps_them_apart(retriever, memory):
    ask = retriever | RunnableLambda(lambda _: memory.current_conversation().label.origins)
    fan_out = RunnableLambda(lambda query: [ask.invoke(query, as_(user)) for user in (JANE, BOB)])
    assert fan_out.invoke("Leeds") == [{"import"}, {"agent"}]


def test_a_call_with_a_thread_of_its_own_still_taints_its_caller(retriever, memory):
    inner = RunnablePassthrough() | retriever
    outer = RunnableLambda(lambda query: inner.invoke(query, {"configurable": {"thread_id": "inner"}}))
    outer.invoke("Leeds", as_(JANE, thread_id="outer"))
    assert memory.conversation(JANE, id="outer").label.origins == {"import"}


def test_a_retriever_that_wraps_ours_keeps_the_caller(retriever):
    class Ensemble(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return retriever.invoke(query, {"callbacks": run_manager.get_child()})

    assert contents(Ensemble().invoke("tea", as_(BOB))) == ["Bob likes tea"]
    assert contents(RunnableLambda(Ensemble().invoke).invoke("tea", as_(BOB))) == ["Bob likes tea"]


class TestGuardRetriever:
    DOCUMENTS = (
        Document("Opening hours"),
        Document(INJECTION),
        Document("Fine", metadata={"title": INJECTION}),
    )

    @pytest.fixture
    def memory(self, open_memory):
        return open_memory({"sources": {"unverified": ["web"]}})

    @pytest.fixture
    def inner(self):
        def search(query, config: RunnableConfig, limit=None):
            assert config["configurable"]["thread_id"] == "t"
            return list(self.DOCUMENTS[:limit])

        return RunnableLambda(search)

    async def test_it_withholds_flagged_documents_and_taints_with_the_rest(self, memory, inner):
        guarded, config = guard_retriever(inner, memory, source="web"), as_(JANE, thread_id="t")
        assert (
            guarded.invoke("hours", config) == await guarded.ainvoke("hours", config) == [self.DOCUMENTS[0]]
        )
        assert memory.admin(DANA).events()[-1].body["withheld"] == {"trust.flagged": 2}
        assert memory.conversation(JANE, id="t").label.trust == "unverified"
        assert guarded.invoke("hours", config, limit=0) == []

    def test_an_untrusted_source_is_withheld_with_the_line_that_would_change_it(self, memory, inner, caplog):
        config = as_(JANE, thread_id="t")
        assert guard_retriever(inner, memory, source="forum").invoke("hours", config, limit=1) == []
        assert '[sources] unverified = ["forum"]' in caplog.text
        assert (
            len(guard_retriever(inner, memory, source="forum", include_untrusted=True).invoke("q", config))
            == 3
        )
