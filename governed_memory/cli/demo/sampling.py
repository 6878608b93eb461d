"""Keeps the demo's traces short enough to read. The audit chain still has what is dropped."""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, DEFAULT_ON, Sampler, SamplingResult

# Checkpoints and other bookkeeping, and the allowances that an operation's own span repeats.
_ROUTINE = (*(f"governed_memory.{name}" for name in ("state", "open", "label", "hold", "observe")), "allow ")


class WithoutRoutine(Sampler):
    def should_sample(
        self, parent_context: Context | None, trace_id: int, name: str, *args: Any, **kwargs: Any
    ) -> SamplingResult:
        sampler = ALWAYS_OFF if name.startswith(_ROUTINE) else DEFAULT_ON
        return sampler.should_sample(parent_context, trace_id, name, *args, **kwargs)

    def get_description(self) -> str:
        return type(self).__name__
