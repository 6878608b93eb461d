"""`remember`: keep the facts of a message current."""

from functools import partial
from typing import Unpack

from governed_memory.conversation import Conversation
from governed_memory.engine.inputs import FactOptions
from governed_memory.errors import InvalidInput
from governed_memory.facts.asking import match, propose
from governed_memory.facts.models import asker
from governed_memory.facts.reconciling import reconcile, today
from governed_memory.facts.results import Change
from governed_memory.facts.shelf import Shelf
from governed_memory.kernel.decisions import Rule
from governed_memory.kernel.policy import READS
from governed_memory.limits import MAX_TEXT_CHARS
from governed_memory.workers import async_twin


def remember(
    chat: Conversation,
    text: str,
    *,
    llm: object,
    instructions: str | None = None,
    **options: Unpack[FactOptions],
) -> list[Change]:
    """Add, supersede or retract the facts that `text` states, and say for each what happened and why.

    Args:
        llm: As for `extract_facts`. It proposes; code and the gates decide.
        instructions: The application's own guidance, added to the prompt.
        options: Those of a write, such as `source=`, for every fact. The namespace is "facts" unless given.

    Raises:
        ExtractionError: The model failed, or its reply cannot be read. No record was changed.
        Denied: The caller may write nothing there. A refusal of one fact is reported instead.
    """
    ask, shelf = asker(llm), Shelf(chat, options)
    if not isinstance(text, str) or len(text) > MAX_TEXT_CHARS:
        raise InvalidInput(f"text must be a string of at most {MAX_TEXT_CHARS:,} characters.")
    if not text.strip():
        return []
    # Bad options and a closed space are found before the model is paid.
    shelf.trust()
    # This source adds no origin, so only the scanner's flag counts. A paraphrase must keep it.
    if Rule.TRUST_FLAGGED in chat.guard.screen([text], source=READS)[0].causes:
        chat.observe(READS, text=text)
        shelf.options.pop("independent", None)
    said = propose(ask, text, shelf.policy, today(), instructions)
    return reconcile(shelf, text, said, partial(match, ask, chat, text))


aremember = async_twin(remember)
