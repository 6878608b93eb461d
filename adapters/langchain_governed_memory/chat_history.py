"""`GovernedChatHistory`: a chat's messages, kept in the conversation that has the session's id."""

import uuid
from collections.abc import Sequence

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langchain_core.runnables import RunnableConfig

from governed_memory import Conversation, GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource, dump_message, in_thread, load_message
from langchain_governed_memory.retrievers import ADAPTER
from langchain_governed_memory.runs import configs_around, connect

# A stored format: one entry for each message, as the JSON of LangChain's `message_to_dict`.
_MESSAGES = ("langchain", "messages")


class GovernedChatHistory(BaseChatMessageHistory):
    """A session belongs to one user and purpose, and shares a label with each run that reads or adds to it.

    Args:
        principal: Who calls when neither `with chat:` nor the run's config says.
    """

    def __init__(
        self, memory: GovernedMemory, session_id: str, *, principal: PrincipalSource | None = None
    ) -> None:
        connect(memory)
        self.memory = memory
        self.session_id = str(session_id)
        self._principal = principal

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        rows = self._session().state.items(namespace=_MESSAGES)
        return messages_from_dict([load_message(row) for row in rows.values()])

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        rows = {uuid.uuid4().hex: dump_message(message_to_dict(message)) for message in messages}
        session = self._session()
        if not self._is_in_conversation() and any(message.type != "human" for message in messages):
            # Nothing says what the model had read when it wrote these.
            session.observe("unguarded")
        with session.state.transaction() as state:
            state.put_many(rows, namespace=_MESSAGES)

    def clear(self) -> None:
        """Destroy the session and its key. Inside a run or `with chat:`, delete only its messages.

        There the label stays, since a chain that trims or summarises its history adds the text back.
        """
        session = self._session()
        if self._is_in_conversation():
            with session.state.transaction() as state:
                state.delete(*state.keys(namespace=_MESSAGES), namespace=_MESSAGES)
        else:
            session.state.clear()

    async def aget_messages(self) -> list[BaseMessage]:
        return await in_thread(lambda: self.messages)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await in_thread(self.add_messages, messages)

    async def aclear(self) -> None:
        await in_thread(self.clear)

    def _session(self) -> Conversation:
        return self.memory.current_conversation(self._principal, thread=self.session_id, adapter=ADAPTER)

    def _is_in_conversation(self) -> bool:
        return self.memory.running_conversation(self._principal, adapter=ADAPTER) is not None


def require_governed_history(config: RunnableConfig, memory: GovernedMemory) -> None:
    """Refuse a run inside a `RunnableWithMessageHistory` whose history is not on `memory`."""
    for each in configs_around(config):
        history = each.get("configurable", {}).get("message_history")
        if isinstance(history, BaseChatMessageHistory) and getattr(history, "memory", None) is not memory:
            raise InvalidInput(
                f"This run's {type(history).__name__} is not on the guard's memory, so an e-mail read in one "
                "turn would be trusted in the next. Use GovernedChatHistory(memory, session_id)."
            )
