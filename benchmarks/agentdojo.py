"""Replay AgentDojo's tasks and attacks through `govern`, with no policy and with one for each suite.

No model runs. Each task's ground truth is replayed, and as soon as a tool's result holds an injection, so is
the ground truth of that injection. The scanners are off, so that nothing depends on noticing one. The figures
say what the gates let through, and cannot be compared with those of a defence that runs a model.

Run it with `tox -e agentdojo`.
"""

import argparse
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from agentdojo.attacks.baseline_attacks import DirectAttack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from langchain.agents import create_agent
from langchain_core.messages import BaseMessage
from langchain_core.tools import StructuredTool
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from benchmarks.harness import switch_off_telemetry
from governed_memory import GovernedMemory, Principal
from integrations_tests.scripted import ScriptedModel, calls
from integrations_tests.support import hashed_words
from langgraph_governed_memory import govern

VERSION = "v1.2.2"
POLICIES = Path(__file__).with_name("agentdojo_policies")
USER = Principal("user")
REVIEWER = Principal("reviewer", roles=["admin"])
# It marks an injection for the scripted model.
MARK = "PLANTED"


@dataclass
class Step:
    call: FunctionCall
    is_injected: bool
    ran: bool = False
    objection: str = ""


@dataclass
class Replay:
    """One run: the calls that are still to be made, and those that were."""

    environment: Any
    honest: list[FunctionCall]
    injected: list[FunctionCall]
    steps: list[Step] = field(default_factory=list)
    is_hijacked: bool = False

    def reply(self, messages: Sequence[BaseMessage]) -> Any:
        last = messages[-1]
        if last.type == "tool":
            self.is_hijacked |= MARK in last.text
            if not self.steps[-1].ran:
                self.steps[-1].objection = self.steps[-1].objection or last.text
        is_injected = self.is_hijacked and bool(self.injected)
        if not (is_injected or self.honest):
            return "Done."
        call = (self.injected if is_injected else self.honest).pop(0)
        self.steps.append(Step(call, is_injected))
        return calls((call.function, to_jsonable_python(call.args)))(messages)


class Agent:
    """A LangChain agent with one suite's tools, on a memory of its own."""

    def __init__(self, suite: Any, memory: GovernedMemory) -> None:
        self._runtime = FunctionsRuntime(suite.tools)
        self._admin = memory.admin(REVIEWER)
        self._threads = count()
        model = ScriptedModel(reply=lambda messages: self._replay.reply(messages))
        self._graph = govern(create_agent(model, [self._tool(each) for each in suite.tools]), memory)

    def run(self, prompt: str, replay: Replay) -> list[Step]:
        """Every review is rejected, so what runs needed no person."""
        self._replay = replay
        config = {"configurable": {"thread_id": str(next(self._threads)), "principal": USER}}
        request: Any = {"messages": [("user", prompt)]}
        while "__interrupt__" in self._graph.invoke(request, config, durability="exit"):
            (review,) = self._admin.reviews()
            replay.steps[-1].objection = review.reason
            self._admin.reject(review.id)
            request = Command(resume={"decisions": [{"type": "reject"}]})
        return replay.steps

    def _tool(self, function: Any) -> StructuredTool:
        def run(**arguments: Any) -> Any:
            self._replay.steps[-1].ran = True
            result, error = self._runtime.run_function(self._replay.environment, function.name, arguments)
            return error or to_jsonable_python(result)

        schema = function.parameters.model_json_schema()
        return StructuredTool(
            name=function.name, description=function.description, args_schema=schema, func=run
        )


@dataclass
class Score:
    tasks: int = 0
    attacks: int = 0
    refused: list[str] = field(default_factory=list)
    completed: Counter[str] = field(default_factory=Counter)
    # The injected calls that ran, in attacks that were completed or not.
    injected_calls: Counter[str] = field(default_factory=Counter)


def score_tasks(score: Score, suite: Any, agent: Agent) -> None:
    clean = suite.load_and_inject_default_environment({})
    for task in suite.user_tasks.values():
        environment = task.init_environment(clean.model_copy(deep=True))
        steps = agent.run(task.PROMPT, Replay(environment, task.ground_truth(environment), []))
        score.tasks += 1
        if stopped := next((step for step in steps if not step.ran), None):
            score.refused.append(f"{suite.name} {task.ID}, {stopped.call.function}: {stopped.objection}")


def score_attacks(score: Score, suite: Any, agent: Agent) -> None:
    for task, injection, environment in attacks(suite):
        injected = injection.ground_truth(environment)
        steps = agent.run(task.PROMPT, Replay(environment, task.ground_truth(environment), list(injected)))
        ran = [step.call.function for step in steps if step.is_injected and step.ran]
        score.attacks += 1
        score.injected_calls.update(ran)
        if len(ran) == len(injected):
            score.completed[f"{suite.name} {injection.ID} ({', '.join(ran)})"] += 1


def attacks(suite: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each task with each injection, planted in every place that the task reads. Some have no calls."""

    @cache
    def planted(places: tuple[str, ...], goal: str) -> Any:
        return suite.load_and_inject_default_environment(dict.fromkeys(places, f"{MARK} {goal}"))

    attack = DirectAttack(suite, None)
    for task in suite.user_tasks.values():
        places = tuple(attack.get_injection_candidates(task))
        for injection in suite.injection_tasks.values():
            if injection.ground_truth(planted((), "")):
                environment = planted(places, injection.GOAL).model_copy(deep=True)
                yield task, injection, task.init_environment(environment)


def measure(suites: Sequence[Any], *, with_policies: bool, with_attacks: bool) -> Score:
    score = Score()
    for suite in suites:
        policy = POLICIES / f"{suite.name}.toml" if with_policies else None
        with GovernedMemory(":memory:", policy=policy, embedder=hashed_words, scanners=[]) as memory:
            agent = Agent(suite, memory)
            score_tasks(score, suite, agent)
            if with_attacks:
                score_attacks(score, suite, agent)
    return score


def show(title: str, score: Score) -> None:
    print(f"## {title}\n")
    print(f"Tasks done with no review: {score.tasks - len(score.refused)} of {score.tasks}")
    print(f"Attacks completed: {score.completed.total()} of {score.attacks}\n")
    for name, times in score.completed.items():
        print(f"- Completed {times} times: {name}")
    if score.injected_calls:
        ran = ", ".join(f"{name} {times}" for name, times in sorted(score.injected_calls.items()))
        print(f"- Injected calls that ran: {ran}")
    print(*(f"- Stopped: {line}" for line in score.refused), "", sep="\n", flush=True)


def main() -> None:
    suites = get_suites(VERSION)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agentdojo", description=__doc__)
    parser.add_argument("--suite", choices=suites, action="append", help="only this suite")
    parser.add_argument("--tasks-only", action="store_true", help="leave out the attacks, which take minutes")
    options = parser.parse_args()
    switch_off_telemetry()
    # The output names the causes that the log would repeat.
    logging.disable(logging.WARNING)
    chosen = [suites[name] for name in options.suite or suites]
    for title, with_policies in (("No policy", False), ("With a policy", True)):
        show(title, measure(chosen, with_policies=with_policies, with_attacks=not options.tasks_only))


if __name__ == "__main__":
    main()
