"""Requests made from the OpenAPI document, valid and not, sent to the app in this process."""

import pytest

from fastapi_governed_memory import create_app
from governed_memory import GovernedMemory
from integrations_tests.support import DANA, JANE, hashed_words

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("tag", ["conversation", "admin"])
def test_no_request_gets_a_500_and_every_answer_fits_the_document(tag):
    import schemathesis
    from hypothesis import HealthCheck, Phase, given, settings
    from hypothesis import strategies as st
    from schemathesis.checks import not_a_server_error
    from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

    with GovernedMemory(":memory:", embedder=hashed_words) as memory:
        memory.conversation(JANE).write("Green tea", key="drink", purposes="*")
        anything = {"purposes": ["*"], "sources": ["*"], "independent": True, "include_untrusted": True}
        key = memory.admin(DANA).create_key(any_user=True, roles=["admin"], **anything)
        headers = {"Authorization": f"Bearer {key.secret}"}
        # Or most requests would end at the credential's gate.
        headers |= {"X-Memory-User": "jane", "X-Memory-Purpose": "support", "X-Memory-Conversation": "t"}
        schema = schemathesis.openapi.from_asgi("/openapi.json", create_app(memory, console=False))
        checks, statuses = [not_a_server_error, response_schema_conformance, status_code_conformance], set()

        @settings(
            max_examples=10,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate],
        )
        @given(data=st.data())
        def send(cases, data):
            statuses.add(data.draw(cases).call_and_validate(headers=headers, checks=checks).status_code)

        for operation in (each.ok() for each in schema.include(tag=tag).get_all_operations()):
            send(operation.as_strategy())
            if operation.body:
                send(operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE))
        assert {200, 422} <= statuses
        assert memory.admin(DANA).verify().ok
