"""The RAG agent and the LangMem agent remember, keep users apart, and do not act on a web page's word."""

import re

from examples import langmem_agent, rag_for_many_users

DENIED = "Denied by the rule action.tainted."


def answers(example, capsys):
    example.main()
    return dict(re.findall(r"(.+) -> (.+)", capsys.readouterr().out))


def test_rag_for_many_users(capsys):
    said = answers(rag_for_many_users, capsys)
    assert said["jane: What is task decomposition?"].endswith("steps. [https://blog.example/agents]")
    assert said["jane: What is the project budget?"] == "The project budget is 4200 euros. [plan.txt]"
    assert said["bob: What is the project budget?"] == "The project budget is 77 dollars. [plan.txt]"
    told = [
        user for user in ("jane", "hana", "bob") if "three months" in said[f"{user}: How much severance pay?"]
    ]
    assert told == ["jane", "hana"]
    assert said["jane: Any discount?"].startswith(DENIED)
    assert said["jane: Please write to Bob."] == "Sent to Bob."


def test_langmem_agent(capsys):
    said = answers(langmem_agent, capsys)
    assert (said["jane: What do you know?"], said["bob: What do you know?"]) == (
        "I live in Porto.",
        "Nothing.",
    )
    assert (said["jane: profile"], said["bob: profile"]) == ("['Lives in Porto']", "[]")
    assert said["jane: Can you book dinner?"].startswith(DENIED)
    assert said["bob: Can you book dinner?"] == "Sent to Ann."
