"""A model for `remember` that says what the test tells it to."""

import json

from governed_memory.facts import remember


def state(name, text, **more):
    return {"kind": "state", "name": name, "text": text, **more}


def member(name, text, **more):
    return {"kind": "member", "name": name, "text": text, **more}


def event(text, **more):
    return {"kind": "event", "text": text, **more}


class Model:
    """Proposes `facts`, and ties each to the known fact whose text is in `links`, with that relation."""

    def __init__(self, *facts, links=None, meanwhile=None):
        self.facts, self.links, self.meanwhile = facts, links or {}, meanwhile
        self.asked, self.shown = [], []

    def __call__(self, messages):
        data = json.loads(messages[-1]["content"])
        self.asked.append(data)
        if "new" not in data:
            return json.dumps({"facts": self.facts})
        if self.meanwhile:
            interfere, self.meanwhile = self.meanwhile, None
            interfere()
        pairs = [(new, known) for new in data["new"] for known in new["known"]]
        self.shown += [known["text"] for _, known in pairs]
        matches = [
            {"new": new["id"], "known": known["id"], "relation": self.links[known["text"]]}
            for new, known in pairs
            if known["text"] in self.links
        ]
        return json.dumps({"matches": matches})


def tell(chat, *facts, links=None, message="a message", source="user", **options):
    return remember(chat, message, llm=Model(*facts, links=links), source=source, **options)


def outcomes(changes):
    return [change.outcome for change in changes]


def current(memory, principal):
    """As a conversation with no held changes of its own sees it."""
    return sorted(record.text for record in memory.conversation(principal).list())
