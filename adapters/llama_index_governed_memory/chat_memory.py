"""`GovernedChatMemory`: one session's history, and recall from all that its user may read."""

import re
import secrets
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from llama_index.core.agent.workflow import ToolCall
from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.memory import BaseMemory, BaseMemoryBlock, StaticMemoryBlock
from llama_index.core.utils import get_tokenizer
from pydantic import Field, PrivateAttr

from governed_memory import Conversation, Denied, GovernedMemory, Hit, InvalidInput, NotFound, Rule
from governed_memory.adapting import MAX_K, PrincipalSource, ToolGuard, in_thread
from governed_memory.facts import extract_facts, remember
from llama_index_governed_memory.history import (
    History,
    Tokenizer,
    encoded,
    latest_turns,
    recall_block,
    tokens_in,
    without_recall,
)
from llama_index_governed_memory.retrievers import watch_retrievers
from llama_index_governed_memory.runs import UNGUARDED, Session, catch_up, connect, current_frame
from llama_index_governed_memory.tool_messages import (
    call_id,
    is_tool_result,
    observe_result,
    observed_tools,
    react_tools,
    text_in,
)

Result = TypeVar("Result")
_RECALL_SHARE = 0.3
_MODEL_ROLES = (MessageRole.ASSISTANT, MessageRole.MODEL, MessageRole.CHATBOT)
_ATTACHMENT_BLOCKS = ("document", "image", "audio", "video", "citable")
# The metadata field that marks a stored message which only asks.
_QUESTION = "only_asks"
_PLACES_PER_QUESTION = 4
_SENTENCE = re.compile(r"[^.!?\n\u3002\uff01\uff1f]+.?")
_ASKS = re.compile(r"[?\uff1f]$|^\s*(?:what|who|where|which|how|why|when)\b(?!.*[.!]$)", re.IGNORECASE)
_by_handle: "WeakValueDictionary[str, GovernedChatMemory]" = WeakValueDictionary()


class GovernedChatMemory(BaseMemory):
    """Make one with `from_defaults`, and pass it as `memory=` to an agent's `run` or to a chat engine."""

    token_limit: int
    tokenizer_fn: Tokenizer = Field(exclude=True, repr=False)

    _session: Session = PrivateAttr()
    _handle: str = PrivateAttr()
    _extract: Any = PrivateAttr()
    _reconciles: bool = PrivateAttr()
    _static: list[ChatMessage] = PrivateAttr()
    _recall_k: int = PrivateAttr()
    _search_options: dict[str, Any] = PrivateAttr()

    @classmethod
    def class_name(cls) -> str:
        return "GovernedChatMemory"

    @classmethod
    def from_defaults(  # type: ignore[override]
        cls,
        memory: GovernedMemory,
        *,
        session_id: str | None = None,
        principal: PrincipalSource | None = None,
        chat_history: Sequence[ChatMessage] | None = None,
        token_limit: int = 30_000,
        tokenizer_fn: Tokenizer | None = None,
        extract: object = None,
        memory_blocks: Sequence[BaseMemoryBlock[Any]] | None = None,
        recall_k: int = 5,
        min_score: float | None = None,
        trusted_only: bool = False,
        hops: int = 1,
        reconcile: bool = False,
    ) -> Self:
        """Open a session, or start one.

        Args:
            session_id: The conversation's id. The default is a fresh one.
            chat_history: Replaces the session's history, as `set` does.
            token_limit: For all that `get` returns.
            extract: An LLM. The facts that it finds in each user message are remembered in its place.
            memory_blocks: `StaticMemoryBlock`s, shown as one system message.
            recall_k: How many records `get` recalls at most; 0 recalls none.
            min_score: As in `Conversation.search`, like `trusted_only` and `hops`.
            reconcile: With `extract`, new facts supersede and retract old ones, as in `remember`.
        """
        for name, value, least in (("token_limit", token_limit, 1), ("recall_k", recall_k, 0)):
            if type(value) is not int or value < least:
                raise InvalidInput(f"{name} must be a whole number, {least} or more.")
        if not isinstance(reconcile, bool) or (reconcile and extract is None):
            raise InvalidInput("reconcile must be True or False, and True needs a model as extract=.")
        self = cls(token_limit=token_limit, tokenizer_fn=tokenizer_fn or get_tokenizer())
        self._session = Session(memory, str(uuid.uuid4()) if session_id is None else session_id, principal)
        self._static = _static_messages(memory_blocks or ())
        self._extract, self._recall_k = extract, recall_k
        self._search_options = {"min_score": min_score, "trusted_only": trusted_only, "hops": hops}
        self._reconciles = reconcile
        self._handle = secrets.token_urlsafe()
        _by_handle[self._handle] = self
        connect(memory)
        watch_retrievers()
        if chat_history:
            self.set(list(chat_history))
        return self

    @property
    def session_id(self) -> str:
        return self._session.id

    def get(self, input: str | None = None, **kwargs: Any) -> list[ChatMessage]:
        """The latest whole turns, with what is recalled for `input`, or else for the last user message."""
        chat, tokenizer = self._conversation(), self.tokenizer_fn
        system, newest_first = History(chat.state).latest()
        budget = self.token_limit - kwargs.get("initial_token_count", 0)
        budget -= tokens_in([*self._static, *(message for _, message in system)], tokenizer)
        share = int(budget * _RECALL_SHARE) if self._recall_k else 0
        turns = latest_turns(newest_first, budget - share, tokenizer)
        room = budget - tokens_in((message for _, message in turns), tokenizer)
        messages = [message for _, message in sorted(system + turns, key=lambda each: each[0])]
        said = [message for message in messages if message.role == MessageRole.USER]
        if block := recall_block(self._recall(chat, input, said) if room > 0 else (), room, tokenizer):
            if said:
                # First, since agents wrap the last text block in their state prompt.
                said[-1].blocks.insert(0, block)
            else:
                messages.append(ChatMessage(role=MessageRole.USER, blocks=[block]))
        return [*(message.model_copy(deep=True) for message in self._static), *messages]

    def get_all(self) -> list[ChatMessage]:
        """Every stored message, untrimmed and with nothing recalled."""
        return History(self._conversation().state).all()

    def put(self, message: ChatMessage) -> None:
        self.put_messages([message])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Append to the history, and remember what the user said."""
        chat, messages, frame = self._conversation(), self._storable(messages), current_frame()
        history = History(chat.state)
        in_own_turn = frame is not None and frame.turn.session == self._session
        observed = [result.tool_id for result in frame.turn.results] if frame and in_own_turn else []
        # A ReAct agent's own reasoning quotes only results that its turn has observed.
        is_own_reasoning = frame is not None and in_own_turn and not isinstance(frame.event, ToolCall)
        said = []
        for position, message in enumerate(messages):
            is_new_result = is_tool_result(message) and call_id(message) not in observed
            is_observation = observed_tools(messages, position, _newest_first(history))
            if is_new_result or is_observation or (react_tools(message) and not is_own_reasoning):
                observe_result(chat, messages, position, _newest_first(history))
            elif message.role == MessageRole.USER:
                said.append(message.content)
        _observe_attachments(chat, messages)
        if texts := [text for text in said if text and text.strip()]:
            store = _store_as_facts if self._reconciles else _store_as_records
            store(self._session, chat, texts, self._extract)
        history.append(messages)

    def set(self, messages: list[ChatMessage]) -> None:
        """Replace the history. The conversation keeps its label, and nothing is remembered long-term."""
        chat, messages = self._conversation(), self._storable(messages)
        history = History(chat.state)
        known = {encoded(message) for message in history.all()}
        new = {at: message for at, message in enumerate(messages) if encoded(message) not in known}
        for position, message in new.items():
            if is_tool_result(message) or react_tools(message) or observed_tools(messages, position):
                observe_result(chat, messages, position)
        # Nothing says what the model had read when it wrote these.
        if any(message.role in _MODEL_ROLES for message in new.values()):
            chat.observe(UNGUARDED)
        _observe_attachments(chat, new.values())
        history.replace(messages)

    def reset(self) -> None:
        """Destroy the history, and with it the conversation's label. Long-term records stay."""
        self._conversation().state.clear()

    async def aget(self, input: str | None = None, **kwargs: Any) -> list[ChatMessage]:
        return await _in_thread(self.get, input, **kwargs)

    async def aput(self, message: ChatMessage) -> None:
        await _in_thread(self.put, message)

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        await _in_thread(self.put_messages, messages)

    async def aset(self, messages: list[ChatMessage]) -> None:
        await _in_thread(self.set, messages)

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        """Only an opaque handle, since an agent serialises its memory each time that a Context is reused."""
        return {"class_name": self.class_name(), "handle": self._handle}

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> Self:
        found = _by_handle.get(data.get("handle", ""))
        if not isinstance(found, cls):
            raise NotFound(
                "This Context's GovernedChatMemory is no longer in this process. Its history is stored: "
                "make one with the same session_id, and run with it and a new Context."
            )
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    def _conversation(self) -> Conversation:
        chat, frame = self._session.conversation(), current_frame()
        if frame and frame.turn.session == self._session:
            frame.turn.observe_unguarded_results(self._session.memory, chat)
        # Also outside a turn, since an engine that streams stores its answer after its call has returned.
        for id, text in list(self._session.retrieved.items()):
            ToolGuard(chat).on_unguarded_result("retriever", text)
            self._session.retrieved.pop(id, None)
        return chat

    def _storable(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        """The messages without the static block and the recalled records that `get` added."""
        return [kept for each in messages if each not in self._static and (kept := without_recall(each))]

    def _recall(self, chat: Conversation, input: str | None, said: Sequence[ChatMessage]) -> list[str]:
        query = input or (said[-1].content if said else None)
        if not (self._recall_k and query and query.strip()):
            return []
        shown = {message.content for message in said}

        def best(k: int, **options: Any) -> list[Hit]:
            # The messages in the prompt are records too, and must not crowd the others out.
            asked = min(k + (len(shown) if self._extract is None else 0), MAX_K)
            hits = chat.search(query, asked, **self._search_options | options) if k else []
            new = [hit for hit in hits if hit.record.text not in shown]
            return [hit for hit in new if not hit.via][:k] + [hit for hit in new if hit.via]

        hits = best(self._recall_k, filter={_QUESTION: {"$ne": True}})
        if self._extract is None:
            # Nothing is as like a question as an earlier one, but it seldom holds the answer.
            places = max(self._recall_k - len(hits), self._recall_k // _PLACES_PER_QUESTION)
            questions = [hit for hit in best(places, filter={_QUESTION: True}, hops=1) if not hit.critical]
            direct = [hit for hit in hits if not hit.via]
            hits = direct[: self._recall_k - len(questions)] + hits[len(direct) :] + questions
        return [record.text for record in chat.mask(hits)]


async def _in_thread(method: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    await catch_up()
    return await in_thread(method, *args, **kwargs)


def _newest_first(history: History) -> Iterator[ChatMessage]:
    """The stored messages, which are read only if one is asked for."""
    for _, message in history.latest()[1]:
        yield message


def _observe_attachments(chat: Conversation, messages: Iterable[ChatMessage]) -> None:
    """Whoever sent a file need not have written it, so it counts as the output of a tool, "attachment"."""
    blocks = [block for message in messages if message.role == MessageRole.USER for block in message.blocks]
    if attached := [block for block in blocks if block.block_type in _ATTACHMENT_BLOCKS]:
        ToolGuard(chat).on_unguarded_result("attachment", text_in(attached))


def _static_messages(blocks: Sequence[BaseMemoryBlock[Any]]) -> list[ChatMessage]:
    content = []
    for block in blocks:
        # A subclass may keep or fetch anything.
        if type(block) is not StaticMemoryBlock:
            raise InvalidInput(
                f"{type(block).__name__} would keep text where no gate or erasure reaches it; only "
                "StaticMemoryBlock is supported. Recall is built in, and extract=llm extracts facts."
            )
        content += block.static_content
    return [ChatMessage(role=MessageRole.SYSTEM, blocks=content)] if content else []


def _store_as_records(session: Session, chat: Conversation, texts: Sequence[str], llm: object) -> None:
    """Write what the user said as long-term records: the texts or, with `llm`, the facts in them."""
    if llm is not None:
        # Touch the conversation first, so that an erasure while the model runs stops the write.
        with chat.state.transaction():
            pass
        texts = extract_facts(llm, [{"role": "user", "content": text} for text in texts])
    items = [
        {"text": text, "metadata": {_QUESTION: True} if llm is None and _only_asks(text) else None}
        for text in texts
    ]
    if items and session.hears_the_user(chat.principal):
        chat.write_many(items, source="user", independent=True)
    elif items and chat.write_many(items, source=_relayed_source())[0].source == UNGUARDED:
        chat.observe(UNGUARDED)


def _only_asks(text: str) -> bool:
    """Whether it has a question, and no other sentence but the likes of "Hi!" and "Thanks a lot."."""
    sentences = _SENTENCE.findall(text)
    others = [each for each in sentences if not _ASKS.search(each)]
    return len(others) < len(sentences) and all(len(each.strip()) <= len("Thanks again.") for each in others)


def _store_as_facts(session: Session, chat: Conversation, texts: Sequence[str], llm: object) -> None:
    """Remember the facts in what the user said, superseding and retracting older ones."""
    is_users = session.hears_the_user(chat.principal)
    source = "user" if is_users else _relayed_source()
    changes = remember(chat, "\n".join(texts), llm=llm, source=source, independent=is_users)
    if not is_users and any(each.record and each.record.source == UNGUARDED for each in changes):
        chat.observe(UNGUARDED)
    for change in changes:
        # Raising keeps the message out of the history too.
        if change.decision is not None and change.decision.rule is Rule.SENSITIVE_DENIED:
            raise Denied(change.decision)


def _relayed_source() -> str | None:
    """The source of a "user" message that an outer agent wrote. None means the conversation's default.

    An outer agent with no governed session or guarded tool may have read anything.
    """
    frame, source = current_frame(), None
    while frame := frame and frame.outer:
        if not (frame.turn.chats or frame.turn.guarded_tools):
            return UNGUARDED
        source = "agent"
    return source
