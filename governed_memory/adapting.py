"""What an adapter needs beyond the everyday API. See docs/writing-an-adapter.md."""

from governed_memory.agents.guard import ToolCall, ToolGuard, running_tool
from governed_memory.agents.messages import Refusal, refusal_message
from governed_memory.agents.results import provider_results
from governed_memory.agents.stored_messages import dump_message, load_message
from governed_memory.authoring.changes import policy_changes
from governed_memory.authoring.checks import policy_warnings
from governed_memory.detection.protocol import strings_in
from governed_memory.engine.actions import ParallelCalls
from governed_memory.engine.inputs import checked_json
from governed_memory.guard import Guard
from governed_memory.identity import CallSite, PrincipalSource, Run
from governed_memory.kernel.credentials import may_vouch
from governed_memory.limits import MAX_K, MAX_NESTING, MAX_TEXT_CHARS
from governed_memory.memory import checked_memory, derived_key
from governed_memory.policies import parse_policy
from governed_memory.servers import KeySessions, users_named_like
from governed_memory.workers import async_twin, in_thread

__all__ = [
    "MAX_K",
    "MAX_NESTING",
    "MAX_TEXT_CHARS",
    "CallSite",
    "Guard",
    "KeySessions",
    "ParallelCalls",
    "PrincipalSource",
    "Refusal",
    "Run",
    "ToolCall",
    "ToolGuard",
    "async_twin",
    "checked_json",
    "checked_memory",
    "derived_key",
    "dump_message",
    "in_thread",
    "load_message",
    "may_vouch",
    "parse_policy",
    "policy_changes",
    "policy_warnings",
    "provider_results",
    "refusal_message",
    "running_tool",
    "strings_in",
    "users_named_like",
]
