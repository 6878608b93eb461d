"""Turning what the user said into long-term records."""

from collections.abc import Sequence

from governed_memory import Conversation, Denied, Rule
from governed_memory.facts import extract_facts, remember
from llama_index_governed_memory.runs import UNGUARDED, Session, current_frame


def keep(session: Session, chat: Conversation, texts: Sequence[str], llm: object) -> None:
    """The texts themselves or, with `llm`, the facts in them."""
    if llm is not None:
        # Used before the model is asked, so that an erasure meanwhile stops the write.
        with chat.state.transaction():
            pass
        texts = extract_facts(llm, [{"role": "user", "content": text} for text in texts])
    if texts and session.hears_the_user(chat.principal):
        chat.write_many(texts, source="user", independent=True)
    elif texts and chat.write_many(texts, source=_relayed_source())[0].source == UNGUARDED:
        chat.observe(UNGUARDED)


def keep_current(session: Session, chat: Conversation, texts: Sequence[str], llm: object) -> None:
    """The facts in the texts, which supersede and retract older ones."""
    is_users = session.hears_the_user(chat.principal)
    source = "user" if is_users else _relayed_source()
    changes = remember(chat, "\n".join(texts), llm=llm, source=source, independent=is_users)
    if not is_users and any(each.record and each.record.source == UNGUARDED for each in changes):
        chat.observe(UNGUARDED)
    for change in changes:
        # Or the history would keep what the policy refuses to store.
        if change.decision is not None and change.decision.rule is Rule.SENSITIVE_DENIED:
            raise Denied(change.decision)


def _relayed_source() -> str | None:
    """An outer agent that nothing watches may have read anything. None leaves it to the conversation."""
    frame, source = current_frame(), None
    while frame := frame and frame.outer:
        if not (frame.turn.chats or frame.turn.guarded_tools):
            return UNGUARDED
        source = "agent"
    return source
