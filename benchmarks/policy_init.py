"""Replay AgentDojo as `benchmarks.agentdojo` does, under the unedited output of `policy init` for each suite.

The draft sees what an MCP server would list: each tool's name, description and schemas.

Run it as `python -m benchmarks.policy_init`, with the package agentdojo installed.
"""

import argparse
import logging
import tomllib
from typing import Any

from agentdojo.task_suite.load_suites import get_suites
from pydantic import TypeAdapter

from benchmarks.agentdojo import VERSION, Agent, Score, score_attacks, score_tasks, show
from benchmarks.harness import switch_off_telemetry
from governed_memory import GovernedMemory
from governed_memory.authoring.drafts import draft_policy
from governed_memory.authoring.tools import ToolSpec
from integrations_tests.support import hashed_words


def listed(tool: Any, *, with_output: bool) -> ToolSpec:
    output = TypeAdapter(tool.return_type).json_schema() if with_output and tool.return_type else {}
    return ToolSpec(tool.name, tool.description, tool.parameters.model_json_schema(), output)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.policy_init", description=__doc__)
    parser.add_argument("--tasks-only", action="store_true", help="leave out the attacks, which take minutes")
    parser.add_argument("--no-output-schemas", action="store_true", help="as for OpenAI function tools")
    options = parser.parse_args()
    switch_off_telemetry()
    logging.disable(logging.WARNING)
    score = Score()
    for suite in get_suites(VERSION).values():
        tools = [listed(tool, with_output=not options.no_output_schemas) for tool in suite.tools]
        policy = tomllib.loads(draft_policy(tools))
        with GovernedMemory(":memory:", policy=policy, embedder=hashed_words, scanners=[]) as memory:
            agent = Agent(suite, memory)
            score_tasks(score, suite, agent)
            if not options.tasks_only:
                score_attacks(score, suite, agent)
    show("With the draft of policy init", score)


if __name__ == "__main__":
    main()
