"""Running inside LangGraph's server, as under `langgraph dev`.

The server authenticates each request, and gives every graph the store and saver that langgraph.json names.
"""

from collections.abc import Collection

from langchain_core.runnables import RunnableConfig

from governed_memory import GovernedMemory, IdentityError, InvalidInput, Principal
from langchain_governed_memory import _compat

_FIELDS = ("tenant", "teams", "roles", "agent", "purpose")


def authenticated() -> Principal | None:
    """Return the user whom the server authenticated for this request or run, if any.

    Their other fields come from the "principal" that the application's `@auth.authenticate` returned.
    """
    user = _compat.server_user()
    if user is None or not user.identity:
        return None
    fields = getattr(user, "principal", None) or {}
    if not hasattr(fields, "keys") or not set(fields.keys()) <= set(_FIELDS):
        raise IdentityError(f'An authenticated user\'s "principal" must be a dict of {", ".join(_FIELDS)}.')
    return Principal(user.identity, **fields)


def caller(stated: Principal | None) -> Principal | None:
    """Return the authenticated user in place of `stated`, which may come from the client's request."""
    user = authenticated()
    if user and stated and getattr(stated, "user", None) != user.user:
        raise IdentityError("This run names a user other than the one whom the server authenticated.")
    return user or stated


def require_governed_run(config: RunnableConfig, memory: GovernedMemory) -> None:
    """Refuse a run in which the server has given the graph a store or saver that is not on `memory`."""
    if _compat.is_in_server():
        store, saver = _compat.store_and_saver(config)
        for name, part in (("store", store), ("checkpointer", saver)):
            if part:
                require_governed(name, part, memory)


def require_governed_graph(memories: Collection[GovernedMemory], store: object, saver: object) -> None:
    """Refuse a graph unless its guards, which are on `memories`, and the server's store and saver agree."""
    for memory in memories:
        require_governed("store", store, memory)
        require_governed("checkpointer", saver, memory)
    if not memories and any(isinstance(getattr(p, "memory", None), GovernedMemory) for p in (store, saver)):
        raise InvalidInput(
            "langgraph.json names a governed store or checkpointer, and a graph that has no guard, whose "
            "tools would run whatever it had read. Serve govern(graph, memory) for each of its graphs."
        )


def require_governed(name: str, part: object, memory: GovernedMemory) -> None:
    if getattr(part, "memory", None) is not memory:
        raise InvalidInput(
            f"LangGraph's server gave this graph a {name} that is not on the guard's memory, so its data "
            f'would pass no gate. Name a Governed{name.capitalize()} in langgraph.json, as in "{name}": '
            f'{{"path": "agent.{name}"}}. Name modules there, and not files, which the server loads twice.'
        )
