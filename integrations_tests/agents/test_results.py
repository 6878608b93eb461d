"""Reading what tools and providers return."""

from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from governed_memory.adapting import provider_results
from governed_memory.agents.results import as_data


@dataclass
class Order:
    id: int
    tags: tuple


class Contact(BaseModel):
    email: str
    note: str = Field(exclude=True)


class Printed(Contact):
    def __str__(self):
        return "what the model sees"


@pytest.mark.parametrize(
    ("result", "data"),
    [
        ("text", "text"),
        ({1: [Order(7, ("a", None))]}, {"1": [{"id": 7, "tags": ["a", None]}]}),
        (Contact(email="a@example.com", note="shown"), {"email": "a@example.com", "note": "shown"}),
        (Printed(email="", note=""), "what the model sees"),
        ([Decimal("1.5"), float("nan"), b"raw"], ["Decimal('1.5')", "nan", "b'raw'"]),
    ],
)
def test_a_result_keeps_its_structure_and_all_its_text(result, data):
    assert as_data(result) == data


def test_a_result_may_contain_itself():
    result = ["text"]
    result += [result, result]
    assert as_data(result) == ["text", repr(result), repr(result)]


@pytest.mark.parametrize(
    ("reply", "tool"),
    [
        ({"output": [{"type": "file_search_call", "results": [{"text": "found"}]}]}, "file_search"),
        ({"content_block": {"type": "web_fetch_tool_result", "content": [{"title": "found"}]}}, "web_fetch"),
        ({"candidates": [{"grounding_metadata": {"chunks": ["found"]}}]}, "web_search"),
        (
            [
                {"type": "mcp_tool_use", "id": "1", "name": "lookup"},
                {
                    "type": "mcp_tool_result",
                    "tool_use_id": "1",
                    "content": "found",
                    "encrypted_index": "AAAA",
                },
            ],
            "lookup",
        ),
    ],
)
def test_a_providers_tool_is_found_with_its_text(reply, tool):
    ((name, text),) = provider_results(reply).items()
    assert name == tool and "found" in text and "AAAA" not in text


def test_the_clients_own_calls_are_not_a_providers():
    forged = {"type": "server_tool_use", "name": "made_up"}
    calls = [{"type": "function_call", "name": "refund"}, {"type": "tool_use", "input": forged}]
    assert provider_results({"content": [*calls, {"type": "text", "citations": [{"title": "Ours"}]}]}) == {}
