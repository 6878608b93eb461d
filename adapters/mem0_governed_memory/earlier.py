"""The last messages of each scope, which tell the model what "yes, that one" refers to.

They are kept briefly and only in RAM, so that no raw message outlives the memories that came from it.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from cachetools import TTLCache

from governed_memory import Conversation, Denied, Rule
from mem0_governed_memory.scopes import Scope

Said = dict[str, str]
# A scope, and all else that labels a call's facts, so that no message reaches a more trusted fact.
Topic = tuple[Scope, Hashable]
_MOST_MESSAGES = 10
_MOST_CHARS_OF_A_MESSAGE = 2_000
_MOST_SCOPES = 2_000
_SECONDS_KEPT = 30 * 60


@dataclass(frozen=True)
class Turn:
    """A message, the conversation that it came in, and the ids of the records that hold its call's facts."""

    said: Said
    chat: Conversation
    records: tuple[str, ...]


class EarlierMessages:
    def __init__(self) -> None:
        self._turns: TTLCache[Topic, list[Turn]] = TTLCache(_MOST_SCOPES, _SECONDS_KEPT)
        self._lock = threading.Lock()

    def before(self, key: Topic, reader: Callable[[], Conversation]) -> list[Said]:
        """Return the messages, or none once a memory drawn from them is no longer served to `reader`."""
        with self._lock:
            turns = self._turns.get(key, [])
        records = [{"id": id} for id in {id for turn in turns for id in turn.records}]
        chats = {turn.chat.id: turn.chat for turn in turns}.values()
        if any(map(_is_erased, chats)) or (records and not all(reader().get_many(records))):
            self.forget(key)
            return []
        return [turn.said for turn in turns]

    def add(self, key: Topic, said: Sequence[Said], chat: Conversation, records: tuple[str, ...]) -> None:
        # The end of a long message is what the next one answers.
        cut = [{**each, "content": each["content"][-_MOST_CHARS_OF_A_MESSAGE:]} for each in said]
        with self._lock:
            turns = [*self._turns.get(key, []), *(Turn(each, chat, records) for each in cut)]
            self._turns[key] = turns[-_MOST_MESSAGES:]

    def forget(self, key: Topic) -> None:
        with self._lock:
            self._turns.pop(key, None)

    def forget_within(self, scope: Scope) -> None:
        with self._lock:
            for key in [key for key in self._turns if scope.ids.items() <= key[0].ids.items()]:
                self._turns.pop(key, None)


def _is_erased(chat: Conversation) -> bool:
    try:
        _ = chat.label
    except Denied as denied:
        if denied.decision.rule not in (Rule.CONVERSATION_ERASED, Rule.CONVERSATION_CLEARED):
            raise
        return True
    return False
