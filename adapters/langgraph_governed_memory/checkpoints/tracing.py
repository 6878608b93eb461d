"""LangGraph saves a parallel task's writes from a future's callback, where the run's span is not current."""

from contextlib import AbstractContextManager, nullcontext

from langchain_core.runnables import RunnableConfig
from opentelemetry import trace

from langchain_governed_memory.runs import RUNTIME_KEY

_SPAN_KEY = "__governed_memory_span"


def remember_span(config: RunnableConfig) -> None:
    """A run starts by reading its checkpoint, and its later calls copy that call's `configurable`."""
    configurable, span = config.get("configurable", {}), trace.get_current_span()
    if RUNTIME_KEY in configurable and span.get_span_context().is_valid:
        configurable[_SPAN_KEY] = span


def in_span_of_run(config: RunnableConfig) -> AbstractContextManager[object]:
    span = config.get("configurable", {}).get(_SPAN_KEY)
    if span is None:
        return nullcontext()
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)
