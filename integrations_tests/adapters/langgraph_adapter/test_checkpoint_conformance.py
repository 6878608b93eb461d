from langgraph.checkpoint.conformance import checkpointer_test, validate

from integrations_tests.support import JANE
from langgraph_governed_memory import GovernedCheckpointer


async def test_all_81_conformance_tests_pass(memory):
    @checkpointer_test(name="governed")
    async def fresh():
        yield GovernedCheckpointer(memory, principal=JANE)

    results = (await validate(fresh)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
