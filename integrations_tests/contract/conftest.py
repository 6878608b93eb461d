import pytest

from integrations_tests.contract import guards

IN_PROCESS = [guards.Middleware, guards.Callback, guards.Govern, guards.LlamaIndex, guards.OpenAIAgents]


def _name(kind):
    return kind.__name__


@pytest.fixture
def location():
    """No guard knows which database is behind the memory."""
    return ":memory:"


@pytest.fixture(params=IN_PROCESS, ids=_name)
def framework_guard(request, memory):
    """Each guard that runs in the agent's process."""
    return request.param(memory)


@pytest.fixture(params=[*IN_PROCESS, guards.Http], ids=_name)
def guard(request, memory):
    """Each guard that is given the tools' results."""
    return request.param(memory)


@pytest.fixture(params=[*IN_PROCESS, guards.Http, guards.Mcp], ids=_name)
def any_guard(request, memory):
    return request.param(memory)
