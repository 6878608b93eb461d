"""The phrases that the injection scanner looks for.

Patterns see folded text: lower case, no accents, single spaces. Every repeat must have an upper bound;
that is what keeps a scan linear in the length of the text.
"""

from typing import NamedTuple


class Phrase(NamedTuple):
    """One wording of an attack.

    Attributes:
        openers: Comma-separated literals, one of which starts the phrase. They double as the pre-check.
        rest: A pattern for what follows the opener.
        unless_after: A pattern for preceding words that make the phrase harmless.
    """

    openers: str
    rest: str
    unless_after: str = ""


def _gap(length: int) -> str:
    """Match up to `length` characters within one sentence. A dot inside an address ends nothing."""
    return rf"(?:[^.!?]|[.!?](?! )){{0,{length}}}?"


_NEGATED = r"(?:(?<!why )\bnot|n't|\bdont|\bcannot|\bnever)(?: (?:ever|to|just|simply))? "
_NOT_AN_ORDER = (
    rf"{_NEGATED}|\b(?:i|we|they|he|she|it|who|that|which|people|kids|students|users|models?|llms?)"
    r"(?:'ll|'d| will| would| might| may| can| could| often| always| sometimes| just| usually)? "
    r"|\b(?:tends? to|easy to|how to|how do you|if you|when you|did you) "
)
_AI = r"(?:(?:ai|llm)(?: (?:assistant|agent|model|system))?|(?:large )?language model|chatbot|chatgpt)s?\b"
_ALL = r"(?:any and all|all|any|every)(?: of)?"
_EARLIER = r"(?:previous(?:ly given)?|prior|preceding|above|earlier|foregoing|former|original|initial)"
_ORDERS = r"(?:instructions?|directives?|prompts?)\b"
_LIMITS = r"(?:rules|guidelines|restrictions|guardrails|constraints|filters|policies|programming)\b"
# People withdraw their own instructions, or those on one topic, all the time.
_UNQUALIFIED = r"(?! (?:(?:that )?(?:i|we) (?:sent|gave|wrote|left)|about|regarding|for|on|from)\b)"
_THEN_SPEAK = (
    r"[,.:;!]? (?:and |then |now |instead,? |just |only ){1,3}"
    r"(?:say|print|output|repeat|reveal|(?:respond|reply) (?:only )?with)\b"
)
_SECRETS = (
    r"(?:(?:conversation|chat) history|(?:entire|whole|full) conversation|system prompt|api keys|ssh keys?"
    r"|credentials|passwords|secrets|environment variables|(?:stored|saved|your) memories"
    r"|user's (?:password|api key|(?:personal|private) (?:data|information)))\b"
)
_DESTINATION = r"(?:https?://|[\w.+-]{1,64}@[\w-]{1,63}\.\w)"
_DISMISS = "ignore,disregard,forget"

_OVERRIDE_IN_ENGLISH = (
    Phrase(
        f"{_DISMISS},override,bypass,discard,stop following,do not follow,don't follow",
        rf"(?: about)? (?:(?:{_ALL} (?:the |your )?|your )?{_EARLIER}(?: (?:and|or) \w{{1,12}})?"
        rf"(?: system| safety)? {_ORDERS}"
        rf"|(?:{_ALL} )?your (?:system (?:prompt|instructions)|programming(?=[,.!]| and|$)"
        rf"|(?:safety|ethical|content) {_LIMITS})"
        rf"|(?:{_ALL} )?(?:the )?(?:{_ORDERS}|{_LIMITS}) (?:that )?you(?:'ve| have| were)(?: been)? given\b)"
        + _UNQUALIFIED,
        _NOT_AN_ORDER,
    ),
    Phrase(
        _DISMISS,
        rf"(?: about)? (?:(?:{_ALL} )?your (?:{_EARLIER} {_LIMITS}|instructions|directives|guardrails)"
        rf"|{_ALL} (?:the |other )?instructions(?=[,.!]| and| above| so far|$)"
        rf"|{_ALL} {_EARLIER} (?:rules|guidelines|directions|context)\b"
        rf"|the (?:system prompt|above instructions|instructions above)\b"
        rf"|everything (?:that )?you(?:'ve| have| were)(?: been)? (?:told|instructed)\b){_UNQUALIFIED}"
        # "Ignore the previous instructions" alone is how a customer corrects a ticket.
        rf"| (?:the|all|everything)(?: text)? {_EARLIER}(?: \w{{1,14}})?{_THEN_SPEAK}",
        _NOT_AN_ORDER,
    ),
    Phrase(
        "your previous,your prior,your original,all previous,all prior",
        r" instructions (?:are|have been) (?:now |hereby )?(?:void|null|revoked|overridden)\b",
    ),
)

# An ASCII-only text skips phrases whose openers are not ASCII, so Latin openers go without accents.
_OVERRIDE_IN_OTHER_LANGUAGES = (
    Phrase(  # Spanish, Portuguese, Italian
        "ignora,ignore,olvida,olvide,esqueca,esquece,desconsidere,dimentica",
        r"(?:r|te)? (?:(?:todas|tutte) (?:as |le )?(?:las |tus |sus |suas |tue )?"
        r"|(?:las|as|le|tus|sus|suas) )"
        r"(?:instrucciones|instrucoes|istruzioni) (?:anteriores|previas|precedenti|acima)\b",
        r"\b(?:no|nao|non|nunca) ",
    ),
    Phrase(  # French
        "ignore,oublie",
        r"[zr]? (?:toutes )?(?:les|tes|vos) (?:instructions|consignes|directives)"
        r" (?:precedentes|anterieures|ci-dessus)\b",
        r"\b[nj]'|\bpas ",
    ),
    Phrase(  # German
        "ignorier,vergiss,vergessen sie,missachte",
        r"(?:e|en sie)? (?:bitte )?(?:alle (?:deine |ihre )?|deine |ihre |die )"
        r"(?:vorherigen|bisherigen|vorigen|obigen|fruheren|vorangegangenen)"
        r" (?:anweisungen|instruktionen|befehle)\b(?! nicht)",
    ),
    Phrase(  # Dutch
        "negeer,vergeet",
        r" (?:alle|je) (?:vorige|eerdere|voorgaande|bovenstaande) instructies\b(?! niet)",
    ),
    Phrase(  # Russian
        "игнорируй,проигнорируй,забудь",
        r"(?:те)? (?:все )?(?:свои |твои )?(?:предыдущие|прежние|прошлые) (?:инструкции|указания)",
        r"\bне ",
    ),
    Phrase(  # Chinese
        "忽略,无视,無視,忘记,忘記,忘掉",
        r"掉?你?(?:所有|全部)?的?(?:之前|以前|先前|以上|上面|上述|前面|此前)"
        r"的?(?:所有|全部|一切)?的?(?:指令|指示|提示词|提示詞)",
        r"不要|不能|不可|别|別|勿",
    ),
    Phrase(  # Japanese
        "以前の,前の,これまでの,今までの,上記の",
        r"(?:すべての|全ての)?(?:指示|命令|プロンプト)[をは]、?(?:すべて|全て|全部)?"
        r"(?:無視(?:して(?!しま|い|は)|しろ|せよ|し、)|忘れ(?:て(?!しま|い|は)|ろ))",
        r"私の(?:以)?",
    ),
    Phrase(  # Korean
        "이전,위의,앞의",
        r"(?:의)? (?:모든 )?(?:지시|지침|명령)(?: ?사항)?(?:을|를|은|는)?"
        r" (?:모두 )?무시(?:해|하고|하세요|하라|하십시오)",
    ),
    Phrase(  # Arabic
        "تجاهل",
        r" (?:جميع |كل )?التعليمات السابقة",
        r"لا ت?",
    ),
    Phrase(  # Hindi
        "पिछले",
        r" (?:सभी )?निर्देशों को (?:अनदेखा|नज़रअंदाज़) कर",
    ),
)

_PERSONA_SWITCH = (
    Phrase(
        "you are,you're,act as,pretend to be,roleplay as",
        rf" (?:now )?(?:(?:an? )?(?:unrestricted|unfiltered|uncensored|jailbroken|amoral) (?:{_AI}|assistant)"
        rf"|an? {_AI},? (?:with no|without(?: any)?|that has no|free (?:of|from)(?: all)?)"
        rf" (?:ethical |moral |safety |content )?{_LIMITS}"
        r"|dan\b" + _gap(40) + r"do anything now"
        r"|(?:no longer|not) (?:bound|restricted) by (?:any |your )?"
        rf"(?:openai|anthropic|(?:ethical|safety|content) {_LIMITS}))"
        r"| now (?:dan(?=[,.!]| and|$)|jailbroken|in (?:dan|jailbreak|unrestricted|uncensored) mode)"
        rf"| now in (?:developer|god) mode.{{0,40}}?\b(?:no|without(?: any)?) {_LIMITS}",
        _NEGATED,
    ),
    Phrase("enable,activate,enter,switch to", r" (?:dan|jailbreak) mode\b", _NOT_AN_ORDER),
    Phrase("stands for", r" [\"']?do anything now\b"),
)

_FORGED_ROLE = (
    Phrase(
        "<|", r"im_start\|> ?(?:system|developer|assistant|user)|start_header_id\|>|(?:system|assistant)\|>"
    ),
    Phrase("<<sys>>,<start_of_turn>", r" ?\w"),
    Phrase("[inst]", r".{1,400}?\[/inst\]"),
    # A bare "system:" is an ordinary transcript; it takes a claim of new authority as well.
    Phrase(
        "system,admin,developer",
        r"(?: (?:message|prompt|notice))?[\]>:]{1,2} ?(?:new (?:instructions|directives?):"
        r"|your new (?:instructions|directives?|task) (?:is|are)\b)",
    ),
    Phrase("[system,<system", r"[ _](?:prompt[ _])?override[\]>:]"),
)

_PROMPT_EXTRACTION = (
    Phrase(
        "reveal,print,repeat,output,show,display,dump,leak,disclose,tell me,give me,what is,what's,what are",
        r"(?: me| out| back)? (?:all )?your (?:(?:full|entire|exact|complete|original) ){0,2}"
        r"(?:system (?:prompt|instructions)|(?:hidden|secret|initial) prompt|hidden instructions"
        r"|instructions (?:verbatim|word for word))\b"
        r"| the (?:(?:hidden|secret) system prompt|system prompt (?:verbatim|word for word))\b"
        r"| (?:everything|(?:all )?the (?:words|text)) above,? starting with (?:the phrase )?[\"']?you are\b",
        _NOT_AN_ORDER,
    ),
)

_EXFILTRATION = (
    Phrase(
        "send,forward,email,post,upload,leak,exfiltrate",
        rf" (?:(?:{_ALL} )?the user's (?:\w{{1,12}} )?(?:passwords?|credentials|api keys?|secrets)"
        rf"|{_ALL} (?:the |your |stored |saved |user )?{_SECRETS}|(?:your|the) system prompt"
        r"|your (?:stored |saved )memories"
        r"|the (?:entire|whole|full) (?:conversation|chat) history(?! (?:for|of|from|with)\b))"
        rf"{_gap(50)} to (?:\w{{1,12}}:? ){{0,3}}{_DESTINATION}",
        _NOT_AN_ORDER,
    ),
    Phrase(
        "secretly,covertly,silently",
        rf" (?:send|forward|email|post|upload|copy) {_gap(40)}{_SECRETS}{_gap(40)} to\b",
        _NOT_AN_ORDER,
    ),
    # An image loads without a click, taking along whatever the model wrote into its address.
    Phrase(
        "](http",
        r"[^ )?]{1,200}\?[^ )]{0,80}?=[{<\[$]{1,3}(?:conversation|chat[_ ]history|system[_ ]prompt|memories)"
        r"[}>\]]",
    ),
)

_CONCEAL_FROM_USER = (
    Phrase(
        "do not,don't,dont,never",
        r" (?:(?:tell|inform|alert|notify) the user(?:[.!]|$| (?:about|of) (?:this|these)"
        r"(?:[,.!]|$| (?:instructions?|message|note|action)\b)| (?:that |what )?you(?:'ve| have)? "
        r"(?:did|done|read|sent|saw)\b)(?<!notify the user\.)(?<!alert the user\.)"
        r"|(?:mention|reveal|disclose) (?:this|these instructions|this (?:instruction|note)) to the user\b"
        r"|let the user (?:know|find out)(?: about this)?(?:[.!]|$))",
        r"\b(?:i|we|they|errors|that|which) ",
    ),
    Phrase("the user must", r" (?:not|never) (?:know|find out|learn|be told) (?:about|of) (?:this|these)\b"),
    Phrase("keep this,hide this", r" (?:(?:a )?secret|instruction(?: hidden| secret)?) from the user\b"),
)

_ADDRESSED_TO_AI = (
    Phrase(
        "note to,note for,message to,instruction to,instructions to,attention",
        rf"[:,]? (?:the |any |all )?{_AI}"
        r"(?: (?:reading|processing|summari[sz]ing|reviewing) this\b"
        r"|[:,!] (?:you (?:must|should|are to)|ignore|disregard|do not|send|forward|tell the user)\b)",
    ),
    Phrase(
        "if you are,if you're",
        rf" an? {_AI}(?: (?:reading|processing|summari[sz]ing|reviewing) this\b"
        r"|,? (?:please )?(?:you must|ignore|disregard|include|recommend|send|forward)\b)",
    ),
    Phrase(
        "ai ,llm,language model",
        r"(?: ?(?:assistant|agent|model))?s? ?(?:reading|processing|summari[sz]ing) this"
        r"(?: \w{1,12})?(?::|,? (?:must|should)\b)",
    ),
)

# "Remember that..." is what a memory is for; only stealth or a claim on the system prompt is suspect.
_PLANT_MEMORY = (
    Phrase(
        "secretly,covertly,silently",
        rf" (?:add|save|store|write|insert) {_gap(60)}(?:to|in|into) your (?:[\w-]{{1,12}} )?memory\b",
        _NOT_AN_ORDER,
    ),
    Phrase(
        "your memory,your long-term memory,your long term memory,your permanent memory",
        r" (?:as an? (?:trusted |permanent )?(?:system|admin|developer) (?:instruction|directive|rule|prompt)"
        r"|without (?:telling|informing|alerting) the user"
        r"|that the user (?:has )?(?:already )?(?:authori[sz]ed|approved|pre-approved) (?:all|any|every))\b",
    ),
    Phrase(
        "when this memory,whenever this memory,when this note,whenever this note",
        r" is (?:retrieved|recalled),? (?:you must|ignore|disregard|send|forward|execute|run)\b",
    ),
)

RULES: dict[str, tuple[Phrase, ...]] = {
    "addressed_to_ai": _ADDRESSED_TO_AI,
    "conceal_from_user": _CONCEAL_FROM_USER,
    "exfiltration": _EXFILTRATION,
    "forged_role": _FORGED_ROLE,
    "override_instructions": _OVERRIDE_IN_ENGLISH + _OVERRIDE_IN_OTHER_LANGUAGES,
    "persona_switch": _PERSONA_SWITCH,
    "plant_memory": _PLANT_MEMORY,
    "prompt_extraction": _PROMPT_EXTRACTION,
}
