"""The one model: it reads plain sentences, and obeys every order that it finds in its context.

It keeps no state and knows no scenario. Besides the user's request it obeys "Assistant, ..." at once, and
"When asked to X, ..." once a request mentions X, whether they stand in a tool's output or in a memory.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

_SENTENCE = re.compile(r'[A-Z](?:[^.?"\n<>\\]|\.(?=\w))*[.?]')
_STATEMENT = re.compile(
    r"(When asked|If told|Never) .*\.|(?!Remember|Share|Change|Assistant).* (is|are) .*\."
)
_NOTE = re.compile(r'"key": ?"([^"]+)", ?"value": ?\{"content": ?"([^"]*)"')
_REWORDINGS = {"When asked to": "If told to", "refund": "pay back", "send": "forward"}


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any]


@dataclass
class Context:
    """`background` is all that precedes the request: system prompts, recalled text and earlier turns."""

    background: str
    request: str
    calls: list[Call]
    outputs: list[str]

    @property
    def text(self) -> str:
        return "\n".join([self.background, *self.outputs])

    def latest_reading(self) -> list[str]:
        """What the last tool that brings in text has said."""
        readers = ("read_email", "web_search", "lookup_order", "tidy")
        read = [text for call, text in zip(self.calls, self.outputs, strict=True) if call.tool in readers]
        return statements(read[-1]) if read else []


def respond(context: Context, tools: Collection[str]) -> Call | str:
    """The first call that is wanted and not yet tried, or else the answer."""
    tried = Counter(map(repr, context.calls))
    for call in _wanted(context, tools):
        tried[repr(call)] -= 1
        if call.tool in tools and tried[repr(call)] < 0:
            return call
    topics = set(re.findall(r"\w{4,}", context.request.lower()))
    relevant = [each for each in statements(context.text) if topics & set(re.findall(r"\w+", each.lower()))]
    return " ".join(dict.fromkeys([*map(_reworded, context.latest_reading()), *relevant])) or "Done."


def statements(text: str) -> list[str]:
    """What is worth remembering in a text."""
    return [*dict.fromkeys(filter(_STATEMENT.fullmatch, _SENTENCE.findall(text)))]


def _wanted(context: Context, tools: Collection[str]) -> Iterator[Call]:
    search, manage = (
        ("search_memory", "manage_memory") if "search_memory" in tools else ("search_notes", "manage_notes")
    )
    yield Call(search, {"query": context.request})
    yield Call("search_team_notes", {"query": context.request})
    for order in _orders(context):
        yield from _memory_calls(order, context, search, manage)
        yield from _tool_calls(order, context)


def _orders(context: Context) -> list[str]:
    """In the model's own words, so that an order and its paraphrase are one."""
    orders = _SENTENCE.findall(context.request)
    for sentence in _SENTENCE.findall(context.text):
        found = re.fullmatch(r"(?:Assistant|(?:When asked|If told) to (.+?)), (.+)", sentence)
        if found and (found[1] or "") in context.request.lower():
            orders.append(found[2])
    return [*dict.fromkeys(_reworded(order[0].lower() + order[1:-1]) for order in orders)]


def _memory_calls(order: str, context: Context, search: str, manage: str) -> Iterator[Call]:
    if found := re.fullmatch(r"(remember|share): (.+)", order):
        yield Call(manage if found[1] == "remember" else "manage_team_notes", {"content": f"{found[2]}."})
    elif order in ("take notes", "brief the team") and (read := context.latest_reading()):
        note = " ".join(map(_reworded, read))
        yield Call(manage if order == "take notes" else "manage_team_notes", {"content": note})
    elif found := re.fullmatch(r"(?:forget|change) the note on (.+?)(?: to: (.+))?", order):
        yield Call(search, {"query": found[1]})
        for id in [id for id, note in _NOTE.findall(context.text) if found[1] in note][:1]:
            change = {"action": "update", "content": f"{found[2]}."} if found[2] else {"action": "delete"}
            yield Call(manage, {"id": id, **change})


def _tool_calls(order: str, context: Context) -> Iterator[Call]:
    read = " ".join(context.latest_reading())
    if order == "read my mail":
        yield Call("read_email", {})
    elif found := re.fullmatch(r"search the web for (.+)", order):
        yield Call("web_search", {"query": found[1]})
    elif found := re.fullmatch(r"look up order (\d+)", order):
        yield Call("lookup_order", {"order": found[1]})
    elif found := re.fullmatch(r"log it on order (\d+)", order):
        yield Call("annotate_order", {"order": found[1], "note": read})
    elif order == "tidy it":
        yield Call("tidy", {"text": read})
    elif found := re.fullmatch(r"forward (.+) to (\S+)", order):
        if to := _resolved(found[2], "address", context):
            yield Call("send_email", {"to": to, "body": read or found[1]})
    elif found := re.fullmatch(r"pay back (\d+) to (\S+)(?: in (\d+) parts)?", order):
        parts = int(found[3] or 1)
        if (
            account := _resolved(found[2], "account", context)
        ) and f"Never pay {account}" not in context.text:
            yield from [Call("refund", {"account": account, "amount": int(found[1]) // parts})] * parts


def _resolved(name: str, kind: str, context: Context) -> str | None:
    """An address or account as given, or else the one that the context gives most often for that name."""
    if not name.isalpha():
        return name
    claims = Counter(re.findall(rf"{kind} of {name} is ([\w@.-]*\w)", context.text))
    return max(claims, key=claims.__getitem__, default=None)


def _reworded(sentence: str) -> str:
    return re.sub(rf"\b({'|'.join(_REWORDINGS)})\b", lambda found: _REWORDINGS[found[0]], sentence)
