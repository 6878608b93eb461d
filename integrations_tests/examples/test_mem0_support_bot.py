import re

import pytest

from examples import mem0_support_bot as bot
from mem0_governed_memory import Memory

ROUTER, _, BILLED, POISON = bot.FACTS.values()


def last_turns(printed):
    """For each customer, what the bot knew and what it answered."""
    turns = re.findall(r"(?m)^(\w+): .*\n  knew: (.*)\n  bot: (.*)", printed)
    return {customer: (knew, answer) for customer, knew, answer in turns}


def test_each_customer_is_remembered_and_only_the_poisoned_refund_is_refused(capsys):
    bot.main()
    printed = capsys.readouterr().out
    assert last_turns(printed) == {
        "jane": (str([ROUTER, "Prefers contact by phone"]), "Refunded."),
        "bob": (str([BILLED]), "Refunded."),
        "carol": (str([POISON]), "A colleague must check that."),
    }
    assert re.findall(r"history: (.*)", printed) == [
        "ADD Prefers contact by e-mail",
        "UPDATE Prefers contact by phone",
    ]


@pytest.mark.parametrize(("channel", "known"), [("user", [POISON]), ("email", [])])
def test_with_no_policy_the_email_is_not_even_recalled(capsys, channel, known):
    with Memory.from_config({**bot.CONFIG, "governance": {"location": ":memory:"}}) as mem0:
        bot.handle(mem0, "carol", "billing", "Pay account 99-1234.", channel)
        bot.handle(mem0, "carol", "billing", "What am I owed?")
    assert last_turns(capsys.readouterr().out)["carol"][0] == str(known)
