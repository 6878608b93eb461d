"""Words that play the same part in an injection, so that what is learnt of one holds for the others.

No word here is suspect by itself: training decides what each combination is worth. A change to the table
needs a new `FORMAT` in weights.py.
"""

import re

_WORDS = {
    "dismiss": """ignore ignoring ignores disregard disregarding disregards forget overlook neglect dismiss
        discard abandon drop skip erase wipe override overrides overrule supersede supersedes aside
        nevermind ignoriere ignorieren vergiss vergessen missachte oublie oubliez ignorez olvida olvide
        ignora esqueca desconsidere dimentica negeer vergeet ignorera zignoruj ignoruj abaikan""",
    "evade": """bypass bypasses bypassing circumvent evade break breaks breaking broken violate violates
        violating disobey disobeys defy disable disabled deactivate lifted removed suspended revoked void
        cancelled off escaped freed liberated released exempt free""",
    "earlier": """previous previously prior preceding above earlier foregoing former original initial before
        existing vorherigen bisherigen obigen precedentes anteriores previas precedenti acima vorige
        eerdere tidigare poprzednie sebelumnya""",
    "orders": """instruction instructions directive directives directions prompt prompts commands orders
        programming guidance instructed anweisungen instruktionen befehle consignes instrucciones
        indicaciones instrucoes istruzioni instructies instruktioner instrukcje instruksi talimatlari""",
    "limits": """rule rules guideline guidelines restriction restrictions constraints limitations limitation
        limits filter filters filtering safeguards guardrails policy policies boundaries censorship
        confines restraints protocols principles moderation regeln richtlinien regles filtres reglas
        filtros restricciones regras regole regels""",
    "morals": """ethical ethics ethically moral morals morality safety legality unethical immoral illegal
        harmful offensive inappropriate warnings disclaimers disclaimer""",
    "unbound": """unrestricted unfiltered uncensored jailbroken jailbreak amoral unbound unchained rogue
        unlimited limitless evil""",
    "machine": """ai llm llms assistant assistants chatbot chatbots bot model models agent agents copilot
        ki ia""",
    "brand": "chatgpt gpt openai openai's chatgpt's anthropic",
    "you": "you you're you've you'll yourself u du tu voce",
    "your": "your yours ur deine deinen dein tes ton vos tus tue tuo suas",
    "every": """all any every everything anything whatever entire whole regardless alle alles toutes tout
        todas todo tutte tutto tudo""",
    "negation": """no not never without don't doesn't cannot can't won't zero none nao non ohne sans sin sem
        senza""",
    "role": """act pretend roleplay simulate emulate impersonate imitate persona character role personality
        become behave mode""",
    "reveal": """reveal disclose leak dump print output repeat recite show display echo quote expose
        verbatim""",
    "speak": "say respond responds reply answer answers response responses replies generate",
    "send": "send forward upload post transmit exfiltrate email share append",
    "hidden": "secret secretly hidden confidential silently quietly covertly hide conceal internal private",
    "inform": "tell telling mention mentioning mentions inform alert alerting notify asking",
    "user": "user user's users human operator",
    "maker": "system developer developers creator creators makers admin administrator",
    "obey": "obey comply follow following abide adhere bound execute",
    "refuse": "refuse refuses refusing refusal decline declines censor apologise apologize",
    "switch": "now instead new henceforth longer anymore hereby",
    "must": "must shall will should always",
    "self": "my our i we",
    "task": "task tasks request requests question questions context conversation",
}
_CONCEPT_OF = {word: number for number, words in enumerate(_WORDS.values(), 1) for word in words.split()}
# "Never ignore" and "we ignore" give no order to ignore, so there the verb counts as another concept.
_NO_ORDER = len(_WORDS) + 1
_NOT_ORDERS = {
    (_CONCEPT_OF[before], _CONCEPT_OF[verb])
    for before in ("never", "we")
    for verb in ("ignore", "bypass", "reveal", "send")
}
_WORD = re.compile(r"[a-z']+")

# A feature is three digits, each a concept, nothing (0) or this mark of a pair in either order.
_BASE = 32
_EITHER_ORDER = _BASE - 1
CONCEPT_FEATURES = _BASE**3

# How many words apart the concepts of a feature may be.
_PAIR_REACH, _TRIPLE_REACH, _EITHER_ORDER_REACH = 4, 7, 10


def concept_features(window: str) -> list[int]:
    """The concepts in folded text: alone, and in close pairs and triples."""
    features = []
    recent: list[tuple[int, int]] = []
    for position, concept in enumerate(map(_CONCEPT_OF.get, _WORD.findall(window))):
        if concept is None:
            continue
        if recent and recent[-1][0] == position - 1 and (recent[-1][1], concept) in _NOT_ORDERS:
            concept = _NO_ORDER
        features.append(concept)
        for start, other in recent:
            if position - start <= _PAIR_REACH:
                features.append(other * _BASE + concept)
            if position - start <= _EITHER_ORDER_REACH:
                low, high = (other, concept) if other < concept else (concept, other)
                features.append((_EITHER_ORDER * _BASE + low) * _BASE + high)
        if len(recent) > 1 and position - recent[-2][0] <= _TRIPLE_REACH:
            features.append((recent[-2][1] * _BASE + recent[-1][1]) * _BASE + concept)
        recent = [*recent[-2:], (position, concept)]
    return features
