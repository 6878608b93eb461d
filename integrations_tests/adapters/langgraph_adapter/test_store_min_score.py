"""A floor on relevance keeps unrelated items from marking a conversation."""

import pytest

from integrations_tests.support import JANE
from langgraph_governed_memory import GovernedStore

NOTES = ("notes",)


@pytest.mark.parametrize(("min_score", "found", "may_act"), [(None, 2, False), (0.5, 1, True)])
def test_an_item_below_the_floor_is_not_returned_and_does_not_taint(memory, min_score, found, may_act):
    store = GovernedStore(memory, min_score=min_score)
    with memory.conversation(JANE) as research:
        store.put(NOTES, "ann", {"content": "Ann wants invoices"})
        research.observe("import")
        store.put(NOTES, "limescale", {"content": "Citric acid removes limescale"})

    with memory.conversation(JANE) as chat:
        items = store.search(NOTES, query="Ann invoices")
        assert (items[0].key, len(items)) == ("ann", found)
        assert chat.authorize("send_email").allowed is may_act
        assert len(store.search(NOTES)) == 2
