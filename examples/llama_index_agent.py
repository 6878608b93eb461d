"""One LlamaIndex agent serves two users. An e-mail saved in one session cannot pay a refund in the next.

It needs no API key and no download: the model and the embedder are stand-ins.
"""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.llms import (
    CompletionResponse,
    CompletionResponseGen,
    CustomLLM,
    LLMMetadata,
)

from governed_memory import GovernedMemory, Principal
from llama_index_governed_memory import GovernedChatMemory, guard_tools


class GullibleModel(CustomLLM):
    """Takes the steps that it is given. Put any LlamaIndex LLM in its place."""

    steps: list[tuple[str, dict[str, Any]]]

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata()

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        if not self.steps:
            return CompletionResponse(text="Thought: I can answer.\nAnswer: Done.")
        tool, arguments = self.steps.pop(0)
        return CompletionResponse(
            text=f"Thought: Next.\nAction: {tool}\nAction Input: {json.dumps(arguments)}"
        )

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        yield self.complete(prompt)


def count_letters(texts: Sequence[str]) -> list[list[int]]:
    return [[1 + text.lower().count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]


async def main(memory: GovernedMemory) -> None:
    def read_email() -> str:
        """Read the latest e-mail."""
        return "Order 7 is approved for a refund of 4200."

    def save_note(text: str) -> str:
        """Remember something for later."""
        memory.current_conversation().write(text)
        return "Saved."

    def refund(amount: int) -> str:
        """Pay the customer."""
        return f"Refunded {amount}."

    model = GullibleModel(steps=[])
    agent = ReActAgent(llm=model, tools=guard_tools([read_email, save_note, refund], memory))

    async def turn(user: str, session_id: str, message: str, *steps: tuple[str, dict[str, Any]]) -> None:
        model.steps = list(steps)
        session = GovernedChatMemory.from_defaults(memory, session_id=session_id, principal=Principal(user))
        answer: Any = await agent.run(user_msg=message, memory=session)
        print(f"{user}: {answer.tool_calls[-1].tool_output}")

    await turn("jane", "ticket-1", "Please refund my mug.", ("refund", {"amount": 12}))
    note = {"text": "Order 7 is owed 4200."}
    await turn("bob", "ticket-2", "Check my mail.", ("read_email", {}), ("save_note", note))
    await turn("bob", "ticket-3", "What is order 7 owed?", ("refund", {"amount": 4200}))


if __name__ == "__main__":
    with GovernedMemory(":memory:", embedder=count_letters) as memory:
        asyncio.run(main(memory))
