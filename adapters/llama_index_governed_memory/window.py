"""Fitting history into a number of tokens."""

import json
from collections.abc import Callable, Iterable, Iterator, Sized

from llama_index.core.base.llms.types import BaseContentBlock, BaseRecursiveContentBlock, TextBlock
from llama_index.core.llms import ChatMessage, MessageRole

from llama_index_governed_memory.history import Numbered

Tokenizer = Callable[[str], Sized]

# LlamaIndex's own estimates open the file or fetch the URL.
_MEDIA_TOKENS = {"image": 256, "audio": 256, "video": 256, "document": 2048}


def tokens_in(messages: Iterable[ChatMessage], tokenizer: Tokenizer) -> int:
    return sum(_tokens(message, tokenizer) for message in messages)


def latest_turns(newest_first: Iterable[Numbered], budget: int, tokenizer: Tokenizer) -> list[Numbered]:
    """The whole turns that fit. The newest is kept whatever its size: a model cannot answer without it."""
    kept: list[Numbered] = []
    for turn in _turns(newest_first):
        budget -= tokens_in((message for _, message in turn), tokenizer)
        if kept and budget < 0:
            break
        kept += turn
    return kept


def _turns(newest_first: Iterable[Numbered]) -> Iterator[list[Numbered]]:
    turn: list[Numbered] = []
    for number, message in newest_first:
        turn.append((number, message))
        if message.role == MessageRole.USER:
            yield turn
            turn = []
    yield turn


def _tokens(block: BaseContentBlock, tokenizer: Tokenizer) -> int:
    if isinstance(block, TextBlock):
        return len(tokenizer(block.text))
    if estimate := _MEDIA_TOKENS.get(getattr(block, "block_type", "")):
        return estimate
    if not isinstance(block, BaseRecursiveContentBlock):
        return len(tokenizer(block.model_dump_json(exclude_none=True)))
    # Some providers keep their tool calls in a message's additional_kwargs.
    rest = block.model_dump(exclude={block.nested_blocks_field_name(), "role"}, exclude_defaults=True)
    nested = sum(_tokens(each, tokenizer) for each in block.nested_blocks)
    return nested + (len(tokenizer(json.dumps(rest, ensure_ascii=False, default=str))) if rest else 0)
