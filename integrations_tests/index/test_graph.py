"""Records that are linked by the people and things that they name."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.engine import graphs, searches
from governed_memory.index.entities import key_of, names_in
from governed_memory.index.hybrid import HybridIndex
from integrations_tests.support import BOB, DANA, INJECTION, JANE, hashed_words, texts

CHAIN = ["Bob works for Acme", "Acme was bought by Carol Diaz", "Carol Diaz lives in Oslo"]
QUESTION = "Who owns the company that Bob works for?"


@pytest.fixture
def chain(memory):
    for text in ["Dave plays tennis", "Initech was bought by Erin"]:
        memory.conversation(JANE).write(text, key=text)
    return [memory.conversation(JANE).write(text, key=text, source="user") for text in CHAIN]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Bob works for Acme Corp.", ["Bob", "Acme Corp"]),
        ("Works at Initech. Prefers tea. Met Élodie on Monday.", ["Initech", "Élodie"]),
        ("James works with Dr Ana de Souza's Berlin team", ["James", "Ana de Souza", "Berlin"]),
        ("The Bank of England and IBM, in May", ["Bank of England", "IBM"]),
        ("mail bob@example.com about INC-2041 or @ana", ["bob@example.com", "INC-2041", "@ana"]),
        ("I think it's über fine. Thanks! We're done.", []),
        ("Иван работает в Яндекс", ["Иван", "Яндекс"]),
        ("O'Brien met Jean-Luc at AT&T", ["O'Brien", "Jean-Luc", "AT&T"]),
    ],
)
def test_names_are_found_by_their_spelling(text, names):
    assert list(names_in(text)) == names


def test_spellings_of_one_name_share_a_key():
    assert key_of("ACME, Inc.") == key_of("Acme  Corp") == key_of("acme") != key_of("Acme Labs")


def test_each_hop_adds_a_step_and_says_the_way(chat, chain):
    assert texts(chat.search(QUESTION, 1)) == CHAIN[:1]
    assert texts(chat.search(QUESTION, 1, hops=2)) == CHAIN[:2]
    hits = chat.search(QUESTION, 1, hops=5)
    assert texts(hits) == CHAIN
    assert [hit.via for hit in hits] == [(), (chain[0].id,), (chain[0].id, chain[1].id)]
    assert hits[0].score > hits[1].score > hits[2].score > 0


def test_a_chain_crosses_spaces_and_keeps_to_the_filter(chat):
    chat.write(CHAIN[0], metadata={"open": True})
    chat.write(CHAIN[1], audience="team:cx")
    assert texts(chat.search(QUESTION, 1, hops=2)) == CHAIN[:2]
    assert texts(chat.search(QUESTION, 1, hops=2, filter={"open": True})) == CHAIN[:1]


def test_a_first_name_leads_to_the_full_name_and_back_but_not_to_a_namesake(chat):
    chat.write_many({"text": t, "key": t} for t in ["Ana Lima drives", "Ana is tall", "Ana Costa sings"])
    assert texts(chat.search("drives", 1, hops=2, min_score=0.5)) == ["Ana Lima drives", "Ana is tall"]
    assert len(chat.search("tall", 2, hops=2, min_score=0.5)) == 3
    assert texts(chat.related("Ana Lima").records) == ["Ana Lima drives"]


def test_given_entities_link_what_has_no_capitals(chat):
    chat.write("小明在华为工作", key="a", entities=["小明", "华为"])
    chat.write("华为的总部在深圳", key="b")
    chat.write("it makes phones", key="c", relations=[("华为", "makes", "phones")])
    assert len(chat.search("小明", 2, hops=2, min_score=0.5)) == 3
    graph = chat.related("华为")
    assert [each[:3] for each in graph.relations] == [("华为", "makes", "phones")]
    assert chat.get(graph.relations[0].record).key == "c"


def test_a_long_record_is_quoted_where_it_names_the_link(chat):
    filler = "the meeting went on and nothing was decided by anyone. " * 300
    chat.write_many([{"text": CHAIN[0], "key": "a"}, {"text": f"{filler}\n\n{CHAIN[1]}.", "key": "b"}])
    assert CHAIN[1] in chat.context("Bob works", k=1, hops=2)


def test_related_gives_the_neighbourhood(chat, chain):
    graph = chat.related("acme")
    assert texts(graph.records) == [CHAIN[1], CHAIN[0]]
    assert graph.entities == {
        "Acme": (chain[1].id, chain[0].id),
        "Carol Diaz": (chain[1].id,),
        "Bob": (chain[0].id,),
    }
    assert texts(chat.related("Bob", hops=3).records) == CHAIN
    assert texts(chat.related("Acme", limit=1).records) == [CHAIN[1]]
    assert (chat.related("Nobody").entities, chat.related("?").records) == ({}, [])


@pytest.mark.parametrize("how", ["quarantine", "supersede", "delete", "erase", "untrusted", "purpose"])
def test_a_record_that_is_withheld_or_gone_is_no_bridge(memory, open_memory, chat, chain, how):
    assert len(chat.search(QUESTION, 1, hops=3)) == 3
    other = open_memory()
    admin, writer, bridge = other.admin(DANA), other.conversation(JANE), chain[1]
    if how == "quarantine":
        admin.quarantine(bridge.id, cascade=False)
    elif how == "supersede":
        writer.write("It is for sale", key=bridge.key, source="user")
    elif how == "erase":
        admin.erase(admin.plan_erasure(ids=[bridge.id]).id, idempotency_key="once")
    else:
        writer.delete(bridge.id, source="user")
    if how == "untrusted":
        writer.write(bridge.text, source="email")
    if how == "purpose":
        other.conversation(replace(JANE, purpose="sales")).write(bridge.text)
    reader = memory.conversation(JANE)
    assert texts(reader.search(QUESTION, 1, hops=3)) == CHAIN[:1]
    graph = reader.related("Bob", hops=3)
    assert (texts(graph.records), list(graph.entities)) == (CHAIN[:1], ["Bob", "Acme"])


@pytest.mark.parametrize("read", ["search", "related"])
def test_a_bridge_that_goes_during_the_last_attempt_takes_the_rest_along(
    chat, admin, chain, monkeypatch, read
):
    module, name = (searches, "linked") if read == "search" else (graphs, "around")
    walk = getattr(module, name)

    def walk_then_quarantine(*arguments):
        found = walk(*arguments)
        admin.quarantine(chain[1].id, cascade=False)
        return found

    monkeypatch.setattr("governed_memory.engine.reads._ATTEMPTS", 1)
    monkeypatch.setattr(HybridIndex, "is_quick", lambda *_: False)
    monkeypatch.setattr(module, name, walk_then_quarantine)
    found = chat.search(QUESTION, 1, hops=3) if read == "search" else chat.related("Bob", 3).records
    assert texts(found) == CHAIN[:1]


@pytest.mark.parametrize("read", ["search", "related", "context"])
def test_every_record_on_a_path_counts_as_read(memory, admin, read):
    sources = ["user", "unguarded", "user"]
    records = [
        memory.conversation(JANE).write(t, key=t, source=s) for t, s in zip(CHAIN, sources, strict=True)
    ]
    reader = memory.conversation(JANE)
    getattr(reader, read)("Bob", hops=3, **({} if read == "related" else {"k": 1}))
    assert admin.events(last=1)[0].records == tuple(record.id for record in records)
    assert reader.label.trust == "unverified"


def test_context_cites_nothing_whose_path_did_not_fit(chat):
    bridge = f"{CHAIN[1]} {'after long talks ' * 14}"
    chat.write_many({"text": text, "key": str(n)} for n, text in enumerate([CHAIN[0], bridge, CHAIN[2]]))
    block = chat.context("Bob works", k=1, hops=3, max_tokens=300, count_tokens=len)
    assert (texts(block.records), block.omitted) == (CHAIN[:1], 2)


def test_a_critical_slot_leads_on_and_comes_once(open_memory):
    chat = open_memory({"slots": {"employer": {"critical": True}}}).conversation(JANE)
    chat.write(CHAIN[0], key="employer", source="user")
    chat.write_many([{"text": CHAIN[1], "key": "a"}])
    hits = chat.search("Bob works", 1, hops=3, min_score=0.5)
    assert [(hit.critical, len(hit.via)) for hit in hits] == [(True, 0), (False, 1)]


def test_the_past_has_its_own_links(chat, chain, clock):
    then = clock.now
    clock.now += timedelta(days=1)
    chat.delete(chain[1].id, source="user")
    assert texts(chat.search(QUESTION, 1, hops=3, as_of=then)) == CHAIN


@pytest.mark.parametrize("location", [":memory:"])
def test_a_hub_gives_what_fits_the_question_and_no_more(chat):
    chat.write("Acme is owned by Carol", key="old")
    chat.write_many({"text": f"Acme shipped order {n}", "key": str(n)} for n in range(1_500))
    chat.write("Bob works for Acme", key="job")
    assert texts(chat.search(QUESTION, 1, hops=2)) == ["Bob works for Acme", "Acme is owned by Carol"]
    assert len(chat.related("Acme", hops=2).records) <= 50


tenants = map(str, count())
names = st.lists(st.sampled_from(["Ana", "Bob", "Acme", "Oslo", "Ana Lima", "tea"]), min_size=1, max_size=3)


@pytest.fixture(scope="module")
def world():
    with GovernedMemory(":memory:", embedder=hashed_words) as memory:
        yield memory


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(["user", "user", "email", "other"]), names), min_size=5, max_size=12)
)
def test_a_withheld_record_shows_in_no_score_path_or_entity(world, script):
    def results(steps):
        jane = replace(JANE, tenant=next(tenants))
        numbers = {}
        for number, (source, named) in steps:
            writer = world.conversation(replace(BOB, tenant=jane.tenant) if source == "other" else jane)
            record = writer.write(" and ".join(named), key=str(number), source=source)
            numbers[record.id] = number
        chat = world.conversation(jane)
        hits, graph = chat.search("Bob tea", 2, hops=3), chat.related("Ana", hops=2, limit=4)
        found = [(hit.record.key, hit.score, [numbers[id] for id in hit.via]) for hit in hits]
        return found, list(graph.entities), [record.key for record in graph.records]

    steps = list(enumerate(script))
    assert results(steps) == results([step for step in steps if step[1][0] == "user"])


def test_names_are_scanned_like_the_text(open_memory):
    chat = open_memory({"sensitive": {"card": "redact"}}).conversation(JANE)
    assert chat.write("Note", entities=[INJECTION]).label.flagged
    card = "4111 1111 1111 1111"
    record = chat.write(
        f"Bob pays by {card}", entities=["Bob", card[:9]], relations=[("Bob", "pays by", card)]
    )
    assert (record.entities, record.relations) == (("Bob",), ())


def test_names_are_masked_like_the_text(chat):
    record = chat.write(
        "Bob has a card", relations=[("Bob", "has", "4111 1111 1111 1111"), ("Bob", "is", "tall")]
    )
    assert chat.mask([record])[0].relations == (("Bob", "is", "tall"),)


def test_a_rollback_keeps_the_names_and_a_repeat_with_others_is_new(chat):
    chat.write("One", key="k", entities=["Acme"], relations=[("Bob", "owns", "Acme")])
    chat.write("Two", key="k")
    restored = chat.rollback(key="k", version=1)
    assert (restored.entities, restored.relations) == (("Acme",), (("Bob", "owns", "Acme"),))
    assert chat.write("Same").id != chat.write("Same", entities=["Acme"]).id


def test_an_erasure_by_query_finds_a_given_name(chat, admin):
    record = chat.write("she moved away", entities=["Zelda"])
    admin.erase(admin.plan_erasure(query="Zelda").id, idempotency_key="once")
    assert chat.get(record.id) is None


@pytest.mark.parametrize("hops", [0, 6, True, 1.5, "2"])
def test_bad_hops_are_refused(chat, hops):
    for read in (chat.search, chat.context, chat.related):
        with pytest.raises(InvalidInput, match="hops"):
            read("Bob", hops=hops)


@pytest.mark.parametrize(
    "relations", ["abc", ["abc"], [("a", "b")], [("a", "b", 3)], [("a", "b", "c")] * 1_001]
)
def test_bad_relations_are_refused(chat, relations):
    with pytest.raises(InvalidInput, match="relations"):
        chat.write("Text", relations=relations)
