"""Building a Principal from the ids that an application already puts in its config."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from governed_memory import IdentityError, Principal
from langchain_governed_memory.runs import from_context


def principal_from(
    user_key: str = "user_id",
    *,
    tenant: str = "default",
    agent: str | None = None,
    teams: Sequence[str] = (),
    roles: Sequence[str] = (),
    purpose: str | None = None,
    tenant_key: str | None = None,
    purpose_key: str | None = None,
) -> Callable[[RunnableConfig], Principal]:
    """A `principal=` that reads the user from each run's `configurable`, or from LangGraph's `context`.

    `tenant_key` and `purpose_key` read those from the run too. The other arguments are the same for all runs.
    """
    template = Principal("template", tenant=tenant, agent=agent, teams=teams, roles=roles, purpose=purpose)

    def from_config(config: RunnableConfig) -> Principal:
        return replace(
            template,
            user=_read(config, user_key),
            tenant=_read(config, tenant_key) if tenant_key else tenant,
            purpose=_read(config, purpose_key) if purpose_key else purpose,
        )

    return from_config


def _read(config: RunnableConfig, key: str) -> str:
    value = config.get("configurable", {}).get(key)
    value = from_context(config, key) if value is None else value
    if value is None:
        raise IdentityError(f"The run's config has no {key!r} in `configurable`, which principal_from reads.")
    return str(value) if isinstance(value, int | UUID) else value
