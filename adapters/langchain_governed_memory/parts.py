"""Finding the objects that a compiled graph is built from, such as its middleware and their backends."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable

from langchain_governed_memory._compat import require

_HOLDERS = (Runnable, AgentMiddleware, BaseCallbackManager, require("langgraph.pregel._read", "PregelNode"))


def parts_of(graph: object) -> Iterator[object]:
    """Yield what a graph's config, nodes, tools and middleware hold. A function's globals are left out."""
    seen, waiting = {id(graph): graph}, [graph]
    while waiting:
        yield (part := waiting.pop())
        new = {id(each): each for each in _held_by(part) if id(each) not in seen}
        seen |= new
        waiting += new.values()


def _held_by(part: object) -> Iterable[object]:
    if isinstance(part, dict):
        return list(part.values())
    if isinstance(part, list | tuple):
        return part
    if isinstance(part, MethodType):
        return [part.__self__]
    if isinstance(part, partial):
        return [part.func, part.args, part.keywords]
    if isinstance(part, FunctionType):
        return _closed_over(part)
    is_of_deepagents = type(part).__module__.startswith("deepagents.")
    return (
        list(getattr(part, "__dict__", {}).values()) if is_of_deepagents or isinstance(part, _HOLDERS) else ()
    )


def _closed_over(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        # A variable that has no value yet.
        with suppress(ValueError):
            yield cell.cell_contents
