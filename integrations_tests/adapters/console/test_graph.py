"""The graph around a name."""

import html
import re
from dataclasses import replace

import pytest

from integrations_tests.adapters.console.conftest import words
from integrations_tests.support import JANE

ASKED = {"user": "jane", "purpose": "support"}


@pytest.fixture(autouse=True)
def records(memory):
    for text, options in {
        "Bob works for Acme": {"relations": [("Bob", "works for", "Acme")]},
        "Acme belongs to Carol": {"audience": ["user"], "entities": ["<script>x</script>"]},
        "Acme pays Mallory": {"source": "email"},
    }.items():
        memory.conversation(JANE).write(text, **{"source": "user"} | options)


def drawn(page):
    return {
        name: html.unescape(url)
        for url, name in re.findall(r'<a href="([^"]+)"><title>(.*?)</title>', page.text)
    }


def test_each_name_leads_to_its_own_graph_and_nothing_withheld_is_drawn(dana):
    bob = dana.post("/graph", entity="bob", **ASKED)
    assert list(drawn(bob)) == ["Acme"] and "works for →" in words(bob)
    acme = dana.client.get(drawn(bob)["Acme"])
    assert set(drawn(acme)) == {"Bob", "Carol", "&lt;script&gt;x&lt;/script&gt;"}
    assert "Acme belongs to Carol" in words(acme) and "user:jane" in words(acme)
    assert "Mallory" not in acme.text and "<script>" not in acme.text


def test_it_says_when_there_is_nothing_or_nobody(dana):
    assert "Nothing names" in words(dana.post("/graph", entity="Mallory", **ASKED))
    assert "Did you mean jane" in words(dana.post("/graph", user="Jane"))


def test_it_stays_within_the_key(memory, sign_in):
    memory.conversation(replace(JANE, user="bob")).write("Hello")
    refused = sign_in(users=["bob"], purposes=["support"]).post("/graph", entity="Acme", **ASKED)
    assert refused.status_code == 403 and "Carol" not in refused.text
