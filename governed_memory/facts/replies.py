"""Finding the answer in a model's reply, apart from its reasoning and its chatter."""

import json
import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto

from governed_memory.errors import GovernedMemoryError
from governed_memory.limits import MAX_TEXT_CHARS

_REASONING = r"(?:think|thought|reason|analysis|reflect|scratch|monologue)"
_TAG = rf"[\w:]{{0,20}}{_REASONING}\w{{0,20}}(?:\s[^<>]{{0,80}})?\|?[>▷]"
# Each family of models has its own marks. The tests show one reply in each style.
_PARTS = re.compile(
    rf"""
      (?P<closing> [<◁]\|?(?:/|end_){_TAG} | \[/think\] | <channel\|> | <\|channel\|>final | assistantfinal
                 | \.\.\.done\ thinking )
    | (?P<opening> [<◁]\|?{_TAG} | \[think\] | <\|channel\|?>{_REASONING}
                 | \A(?:analysis(?!:)|thinking\.\.\.) )
    | \{{(?=\s*")
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_GOES_ON = re.compile(r" *[?,;a-z]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Models leave line breaks in strings unescaped.
_DECODER = json.JSONDecoder(strict=False)
_MOST_PARTS = 1_000


class ExtractionError(GovernedMemoryError):
    """The model failed, or its reply cannot be read."""


class _Part(Enum):
    OPENING = auto()
    CLOSING = auto()
    DRAFT = auto()  # an object that is broken, or that stands in the middle of a sentence


def text_of(reply: object) -> object:
    """The text of a framework's message, without its blocks of reasoning."""
    content = getattr(reply, "content", reply)
    if not isinstance(content, list):
        return content
    return "".join(block if isinstance(block, str) else _spoken_text(block) for block in content)


def _spoken_text(block: Mapping[str, str]) -> str:
    is_reasoning = block.get("thought") or re.search(_REASONING, block.get("type", ""))
    return "" if is_reasoning else block.get("text", "")


def answer_in(reply: object) -> dict[str, object]:
    """The one JSON object that a reply holds outside its reasoning. No error quotes the reply."""
    if not isinstance(reply, str) or len(reply) > MAX_TEXT_CHARS:
        raise ExtractionError(f"The model's reply is not a string of at most {MAX_TEXT_CHARS:,} characters.")
    answers: set[str | _Part] = set()
    is_reasoning = False
    for part in _parts(reply):
        if part is _Part.CLOSING and not is_reasoning:
            # The chat template put the opening mark in the prompt, so all until here was reasoning.
            answers.clear()
        elif part in (_Part.OPENING, _Part.CLOSING):
            is_reasoning = part is _Part.OPENING
        elif not is_reasoning:
            answers.add(part)
    if is_reasoning:
        raise ExtractionError("The model's reply ends inside its reasoning. Allow it more tokens.")
    if len(answers) != 1 or not isinstance(answer := answers.pop(), str):
        raise ExtractionError("The model's reply is not a JSON object, or is several that differ.")
    # A model can stop halfway through an emoji's escapes.
    found: dict[str, object] = json.loads(_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", answer))
    return found


def _parts(reply: str) -> Iterator[str | _Part]:
    """The reply's objects, as JSON, and the marks of reasoning that stand outside them."""
    position = 0
    for _ in range(_MOST_PARTS):
        if not (found := _PARTS.search(reply, position)):
            return
        position = found.end()
        if found.lastgroup:
            yield _Part[found.lastgroup.upper()]
            continue
        try:
            value, position = _DECODER.raw_decode(reply, found.start())
            as_json = json.dumps(value, ensure_ascii=False)
        except (ValueError, RecursionError) as error:
            position = getattr(error, "pos", len(reply))
            yield _Part.DRAFT
        else:
            yield _Part.DRAFT if _SENTENCE_GOES_ON.match(reply, position) else as_json
    raise ExtractionError(f"The model's reply has over {_MOST_PARTS:,} objects and marks of reasoning.")
