"""Whom a client's calls are made as, and in which conversation. No tool argument reaches this."""

from contextvars import Context, copy_context
from dataclasses import dataclass, field

from governed_memory import Conversation, GovernedMemory, Principal
from governed_memory.adapting import CallSite, Run


@dataclass(frozen=True)
class Client:
    """One MCP client: whom its calls are made as, and in which conversation. No tool argument changes it.

    Attributes:
        source: Stands for all in the model's context that did not come through this server.
        is_remote: A key named the caller, so no `with chat:` or run around the server may rename them.
    """

    memory: GovernedMemory
    principal: Principal
    conversation: str
    source: str
    is_remote: bool = False
    run: Run = field(default_factory=Run)

    def reader(self) -> Conversation:
        """The conversation in which the client reads, and in which its actions are checked."""
        return self._open(self.conversation)

    def writer(self) -> Conversation:
        """The conversation in which the client writes. It continues the reader, with all its taint.

        A conversation may recall its own untrusted and held writes. The reader outlasts any one chat,
        so it must not be their author, or an injection would come back in the next.
        """
        writer = self._open(f"{self.conversation}:writes")
        _ = writer.label  # Raises if the conversation was erased. The next line would create it again.
        self.memory.conversation(writer.principal, writer.id, continues=self.reader())
        return writer

    def _open(self, name: str) -> Conversation:
        site = CallSite(run=self.run, thread=name)
        surroundings = Context() if self.is_remote else copy_context()
        return surroundings.run(
            self.memory.current_conversation,
            self.principal,
            site=site,
            user=self.principal.user,
            thread=name,
            adapter="mcp",
        )
