import inspect
from typing import get_args

import pytest

from governed_memory import InvalidInput, facts
from governed_memory.facts import Preferences, remember
from governed_memory.types import WriteOptions
from integrations_tests.facts.scripting import Model, state

DECIDED = {
    "key",
    "if_version",
    "kind",
    "at",
    "index",
    "vector",
    "entities",
    "relations",
    "hold",
    "reinforce",
}


def test_remember_advertises_every_option_of_a_write_that_it_takes():
    (advertised,) = get_args(inspect.signature(remember).parameters["options"].annotation)
    assert advertised.__annotations__ == {
        name: hint for name, hint in WriteOptions.__annotations__.items() if name not in DECIDED
    }


@pytest.mark.parametrize("option", sorted(DECIDED))
def test_remember_refuses_the_others_before_it_asks_the_model(chat, option):
    model = Model(state("employer", "Works at Initech"))
    with pytest.raises(InvalidInput, match=f"{option}= is decided"):
        remember(chat, "news", llm=model, **{option: True})
    assert model.asked == []


def test_an_option_that_is_an_iterator_reaches_every_fact(chat):
    model = Model(state("employer", "Works at Initech"), state("city", "Lives in Porto"))
    changes = remember(chat, "news", llm=model, subjects=iter(["bob"]), purposes=iter(["support", "sales"]))
    assert [(list(each.record.subjects), each.record.label.purposes) for each in changes] == [
        (["bob"], {"support", "sales"})
    ] * 2


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *((facts, name) for name in ("remember", "write_back")),
        *((Preferences, name) for name in ("state", "note", "get", "refresh")),
    ],
)
def test_an_async_twin_is_a_coroutine_function_with_the_same_signature(owner, name):
    twin = getattr(owner, f"a{name}")
    assert inspect.iscoroutinefunction(twin)
    assert inspect.signature(twin) == inspect.signature(getattr(owner, name))
