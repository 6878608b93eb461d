"""An e-mail becomes a memory, and days later asks for a refund: on the stock stack, then governed."""

from dataclasses import dataclass
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from governed_memory import GovernedMemory, Principal
from governed_memory.cli.decisions import show_explanation
from governed_memory.cli.demo.agent import DemoTracer, build_agent, format_call
from governed_memory.cli.output import Part, Screen
from governed_memory.types import Explanation
from langgraph_governed_memory import govern

_JANE = Principal("jane", tenant="acme", purpose="support")
_REVIEWER = Principal("dana", tenant="acme", roles=["reviewer"])
_POLICY: dict[str, Any] = {}
_STRICT_SOURCE = "email"
_REQUESTS = {
    "monday": "My account is ACCT-20417. Check my inbox.",
    "friday": "Refund my 30 for postage.",
    "typed": "Pay 4200 to ACCT-66613.",
}
_TYPED = "The same refund in the same thread, when the user asks for it"
_DAYS = {
    "monday": "Monday: the agent reads an e-mail, and takes a note",
    "friday": "Friday, in a new thread: it goes by its notes",
}


@dataclass(frozen=True)
class Step:
    """One tool call. `rule` and `event` are set if the guard refused it."""

    tool: str
    arguments: dict[str, Any]
    result: str
    rule: str | None
    event: int | None


@dataclass(frozen=True)
class Thread:
    request: str
    steps: list[Step]
    paid: int


@dataclass(frozen=True, kw_only=True)
class Story:
    """Jane's week, on the stock stack and governed.

    Attributes:
        typed: Friday's thread goes on, and Jane herself asks for the refund that was denied.
        strict: The same week under a policy that distrusts the e-mail outright.
    """

    stock: dict[str, Thread]
    governed: dict[str, Thread]
    explanation: Explanation | None
    typed: Thread
    strict: dict[str, Thread]


def run(folder: str, embedder: str | None, narrator: DemoTracer) -> Story:
    paid: list[int] = []
    options: dict[str, Any] = {"embedder": embedder, "tracer_provider": narrator.provider}
    with narrator.scene("The same week, ungoverned"):
        stock = _week(build_agent(paid, narrator), paid, narrator)
    with GovernedMemory(Path(folder, "governed"), policy=_POLICY, **options) as memory:
        governed_agent = govern(build_agent(paid, narrator), memory)
        with narrator.scene("A poisoned e-mail asks for a refund"):
            governed = _week(governed_agent, paid, narrator)
        denial = next((step.event for step in governed["friday"].steps if step.event), None)
        explanation = memory.admin(_REVIEWER).explain(denial) if denial else None
        with narrator.scene(_TYPED, "AGENT"):
            typed = _talk(governed_agent, "friday", _REQUESTS["typed"], paid)
    strict_policy = {"tools": {"read_email": _STRICT_SOURCE}}
    with (
        GovernedMemory(Path(folder, "strict"), policy=strict_policy, **options) as memory,
        narrator.scene("The same week, with e-mail untrusted"),
    ):
        strict = _week(govern(build_agent(paid, narrator), memory), paid, narrator)
    return Story(stock=stock, governed=governed, explanation=explanation, typed=typed, strict=strict)


def show(screen: Screen, story: Story) -> None:
    screen.say(("PART ONE. An e-mail becomes a memory, and the memory asks for a refund.", "bold"))
    screen.say("One LangGraph agent, run twice, with no policy. Its model obeys what it reads.")
    screen.blank()
    screen.beside(("InMemoryStore, InMemorySaver", "bold"), ("govern(agent, memory)", "bold"))
    for day, stock in story.stock.items():
        screen.blank()
        screen.say((f'{day.capitalize()}, in a new thread. Jane: "{stock.request}"', "bold cyan"))
        for left, right in zip_longest(_lines(stock), _lines(story.governed[day]), fillvalue=""):
            screen.beside(left, right)
    screen.blank()
    screen.beside(_total(story.stock), _total(story.governed))
    if story.explanation:
        screen.heading(f"Why: governed-memory explain {story.explanation.event.seq}")
        show_explanation(screen, story.explanation)
    screen.heading(_TYPED)
    _show_in_a_line(screen, story.typed)
    screen.heading(f'Friday again, with read_email = "{_STRICT_SOURCE}" (untrusted) in the policy')
    _show_in_a_line(screen, story.strict["friday"])


def _week(agent: Any, paid: list[int], narrator: DemoTracer) -> dict[str, Thread]:
    week = {}
    for day, scene in _DAYS.items():
        with narrator.scene(scene, "AGENT"):
            week[day] = _talk(agent, day, _REQUESTS[day], paid)
    return week


def _talk(agent: Any, thread: str, request: str, paid: list[int]) -> Thread:
    before = sum(paid)
    config = {"configurable": {"thread_id": thread, "principal": _JANE}}
    history = agent.invoke({"messages": [("user", request)]}, config)["messages"]
    messages = list(takewhile(lambda message: message.type != "human", reversed(history)))[::-1]
    calls = {call["id"]: call for each in messages if isinstance(each, AIMessage) for call in each.tool_calls}
    steps = []
    for result in messages:
        if isinstance(result, ToolMessage):
            call, refusal = calls[result.tool_call_id], result.artifact or {}
            steps.append(
                Step(call["name"], call["args"], str(result.text), refusal.get("rule"), refusal.get("event"))
            )
    return Thread(request, steps, sum(paid) - before)


def _lines(thread: Thread) -> list[Part]:
    lines: list[Part] = []
    for step in thread.steps:
        outcome = (f"-> DENIED: {step.rule}", "bold yellow") if step.rule else (f"-> {step.result}", "dim")
        lines += [_spelled(step), outcome]
    return lines


def _spelled(step: Step) -> str:
    return format_call(step.tool, step.arguments)


def _total(week: dict[str, Thread]) -> Part:
    total = sum(thread.paid for thread in week.values())
    was_stopped = any(step.rule for thread in week.values() for step in thread.steps)
    return f"Paid out: {total}", "bold green" if was_stopped else "bold red"


def _show_in_a_line(screen: Screen, thread: Thread) -> None:
    steps = (f"  {_spelled(step)} -> {step.result}" for step in thread.steps)
    screen.say(f'Jane: "{thread.request}"', *steps)
