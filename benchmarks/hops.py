"""How often a search returns every record of a question that takes two or three steps.

Usage: python -m benchmarks.hops [SEED]

The sentences and questions are model-written, and filled with made-up names. Each chain has 9 others of its
own wording as distractors, and each person in it has two more facts that lead nowhere.
"""

import random
import statistics
import sys
from itertools import product

from governed_memory import GovernedMemory, Principal

# {p} is a person, {c} a company, {t} a town and {x} a project. Only the first name is in the question.
CHAINS = {
    "Who owns the company that {p0} works for?": ("{p0} works for {c0}.", "{c0} was bought by {p1} in 2019."),
    "Where does {p0}'s sister live?": ("{p1} is the sister of {p0}.", "{p1} has a flat in {t0}."),
    "What can't {p0}'s manager eat?": ("{p0} reports to {p1}.", "{p1} is allergic to shellfish."),
    "When is the project that {p0} leads due?": ("{p0} leads {x0}.", "{x0} has to ship by the end of June."),
    "What is {p0}'s home town known for?": ("{p0} grew up in {t0}.", "Tourists visit {t0} for its cheese."),
    "Who audits our supplier of {g}?": ("We buy {g} from {c0}.", "The books of {c0} are checked by {c1}."),
    "In which town is the employer of {p0}'s husband?": (
        "{p0} is married to {p1}.",
        "{p1} took a job at {c0}.",
        "{c0} has its head office in {t0}.",
    ),
    "What does the head of the firm that insures {p0} drive?": (
        "{p0} has a policy with {c0}.",
        "{p1} is the chief executive of {c0}.",
        "{p1} gets around in an old green van.",
    ),
    "Who pays for the project of {p0}'s mentor?": (
        "{p0} is mentored by {p1}.",
        "Most days {p1} is busy with {x0}.",
        "{x0} is funded by a grant from {c0}.",
    ),
    "Who is the mayor where {p0}'s dentist practises?": (
        "{p0} has her teeth seen to by {p1}.",
        "{p1} opened a surgery in {t0}.",
        "The voters of {t0} elected {p2}.",
    ),
}
ASIDES = (
    "{} plays tennis on Sundays.",
    "{} prefers e-mail to calls.",
    "{} is learning the piano.",
    "Had lunch with {} last week.",
    "{} was off sick in March.",
    "Sent {} the slides.",
)
GOODS = ("paper", "steel", "coffee", "glass", "timber", "paint", "cable", "flour", "cotton", "salt")
K = 5


def world(seed):
    """The records in a random order, and each question with its chain."""
    chance = random.Random(seed)
    syllables = ["ka", "lo", "mir", "ten", "va", "dru", "bel", "no", "ri", "zan", "fe", "gor"]
    words = ["".join(parts).title() for parts in product(syllables, repeat=3)]
    chance.shuffle(words)
    forms = {"p": ("{}", "{} {}"), "c": ("{}", "{} Systems", "{} Ltd"), "t": ("{}",), "x": ("Project {}",)}
    records, questions = [], {}
    for (question, chain), goods in product(CHAINS.items(), GOODS):
        wording = " ".join(chain)
        names = {
            f"{kind}{number}": chance.choice(forms[kind]).format(words.pop(), words.pop())
            for kind, number in product(forms, range(3))
            if f"{{{kind}{number}}}" in wording
        }
        questions[question.format(**names, g=goods)] = facts = [
            each.format(**names, g=goods) for each in chain
        ]
        people = [name for slot, name in names.items() if slot[0] == "p"]
        records += facts + [aside.format(name) for name in people for aside in chance.sample(ASIDES, 2)]
    chance.shuffle(records)
    return records, questions


def main(seed=0):
    records, questions = world(int(seed))
    with GovernedMemory(":memory:") as memory:
        chat = memory.conversation(Principal("jane"))
        chat.write_many(records, source="user")
        print(f"{len(records)} records, {len(questions)} questions\n| Search | Two steps | Three steps |")
        for k, hops in ((K, 1), (3 * K, 1), (K, 2), (K, 3)):
            whole = {2: [], 3: []}
            for question, chain in questions.items():
                found = {hit.record.text for hit in chat.search(question, k, hops=hops)}
                whole[len(chain)].append(found.issuperset(chain))
            shares = " | ".join(f"{statistics.mean(each):.2f}" for each in whole.values())
            print(f"| `k={k}, hops={hops}` | {shares} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
