import pytest

from integrations_tests.public_api.promise import breaks, promised
from integrations_tests.public_api.surface import parameters, surface


@pytest.fixture(scope="module")
def offered():
    return surface()


def test_all_that_was_promised_is_still_there(offered):
    assert list(breaks(promised(), offered)) == []


def test_nothing_is_public_by_accident(offered):
    listed = promised()
    unlisted = {name: set(parts) - set(listed.get(name, ())) for name, parts in offered.items()}
    assert {name: new for name, new in unlisted.items() if new or name not in listed} == {}, (
        "Make it private, or promise it for good: python -m integrations_tests.public_api.promise"
    )


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda query, k=5, *, filter=None, more=1: None, None),
        (lambda query=None, k=5, filter=None: None, None),
        (lambda query, k=5: None, "lost filter"),
        (lambda text, k=5, *, filter=None: None, "lost query"),
        (lambda query, *, k=5, filter=None: None, "moved k"),
        (lambda query, more=1, k=5, *, filter=None: None, "moved k"),
        (lambda query, k=4, *, filter=None: None, "changed the default of k"),
        (lambda query, k, *, filter=None: None, "changed the default of k"),
        (lambda query, k=5, *, filter=None, more: None, "now requires more"),
    ],
)
def test_a_signature_may_only_grow(changed, fault):
    before = {"search": parameters(lambda query, k=5, *, filter=None: None)}
    found = next(breaks(before, {"search": parameters(changed)}), None)
    assert found == (fault and f"search {fault}")


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("governed_memory.Conversation.write", "source"),
        ("governed_memory.Record has", "text"),
        ("governed_memory.Denied is", "GovernedMemoryError"),
        ("langchain_governed_memory.GovernedRetriever", "memory"),
        ("policy", "actions.always_allow.max"),
        ("governed-memory audit verify", "--json"),
        ("MCP recall takes", "query"),
    ],
)
def test_each_kind_of_loss_is_noticed(offered, name, part):
    fewer = [each for each in offered[name] if each.split(":")[-1].split("=")[0] != part]
    assert list(breaks(offered, {**offered, name: fewer})) == [f"{name} lost {part}"]


def test_the_loss_of_a_route_is_noticed(offered):
    fewer = {name: parts for name, parts in offered.items() if name != "GET /healthz"}
    assert list(breaks(offered, fewer)) == ["GET /healthz is gone"]
