"""The JSON Schema of a policy that the repository ships for editors."""

import json
import tomllib

import pytest
from jsonschema import Draft202012Validator

from examples import langmem_agent, mem0_support_bot, rag_for_many_users
from integrations_tests.docs.manual import PAGES, ROOT, blocks

SHIPPED = json.loads((ROOT / "docs/policy.schema.json").read_bytes())
VALIDATOR = Draft202012Validator(SHIPPED)


def test_it_is_what_the_command_prints(run):
    renew = "Run: governed-memory policy schema > docs/policy.schema.json"
    assert json.loads(run("policy schema").stdout) == SHIPPED, renew


def test_it_takes_each_policy_of_the_manual_the_examples_and_the_benchmarks():
    in_pages = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    files = [*ROOT.glob("examples/*.toml"), *ROOT.glob("benchmarks/*/*.toml")]
    in_files = [tomllib.loads(file.read_text("utf-8")) for file in files]
    in_code = [
        langmem_agent.POLICY,
        rag_for_many_users.POLICY,
        mem0_support_bot.CONFIG["governance"]["policy"],
    ]
    assert in_pages and in_files
    for policy in (*(each for each in in_pages if "cases" not in each), *in_files, *in_code):
        VALIDATOR.validate(policy)


@pytest.mark.parametrize(
    ("policy", "right", "wrong"),
    [
        ('[sources]\ntrusted = ["crm"]', "sources", "source"),
        ('[actions.refund]\notherwise = "review"', "otherwise", "otherwize"),
        ('[actions.refund]\notherwise = "review"', "review", "reveiw"),
        ('[actions.send.arguments]\nto = { from = ["user"] }', "from", "form"),
        ('[sensitive]\ncustom_kinds = ["badge"]\nbadge = "redact"', "redact", "redcat"),
        ('[sensitive]\nphone_regions = ["PT"]', "regions", "region"),
    ],
)
def test_it_refuses_a_typo(policy, right, wrong):
    assert VALIDATOR.is_valid(tomllib.loads(policy))
    assert not VALIDATOR.is_valid(tomllib.loads(policy.replace(right, wrong)))
