"""The scanner of sensitive data, and its finders of e-mail addresses, credentials and medical wording.

Each finder first looks for something cheap that any match must hold. A repetition is bounded, or possessive
and able to start only once in a run, so time is linear.
"""

import re
import string
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from governed_memory.detection.protocol import Finding, checked_texts
from governed_memory.detection.sensitive_numbers import numbers
from governed_memory.kernel.policy import Policy

Span = tuple[int, int]
# Not \w, which would take in the Chinese or Japanese around an address.
_LETTER = r"A-Za-z\u00c0-\u052f"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}0-9._%+'-])[.'-]*+(?P<it>[{_LETTER}0-9._%+'-]++@"
    rf"(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}(?P<top>[{_LETTER}]{{2,24}}+))"
)
_FILE_ENDINGS = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"})
_URL_USER = re.compile(r"://(?:[^\s/:@]{0,64}:[^\s/@]{0,64})?\Z")
_CREDENTIAL_HINTS = (
    *("pass", "pwd", "secret", "key", "token", "bearer ", "basic ", "://", "密码", "pin"),
    *("sk-", "k_live_", "k_test_", "akia", "asia", "aiza", "eyj", "xox", "glpat-", "hf_", "npm_"),
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
)
_TOKEN = re.compile(
    r"""(?<![\w-])(?:
        (?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza)(?=[a-z_-]*+[\dA-Z])[\w-]{20,}+
      | (?:hf|npm)_[A-Za-z\d]{34,}+
      | A[KS]IA[A-Z\d]{16}\b
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}+
    )
    | -----BEGIN[A-Z ]{1,20}PRIVATE[ ]KEY[A-Z ]{0,6}-----
      (?>(?:[^"-]+|-(?!----))*)(?:-----END[A-Z ]{1,40}-----)?
    """,
    re.ASCII | re.VERBOSE,
)
_PASSWORD = r"(?:pass(?:word|wd|phrase|code)|密码)"
_KEY = r"(?:pwd|(?:api|access|secret|private)[ _-]?key|(?:api|access|auth|refresh|bot)[ _-]?token)"
_IS = r"""(?:["']?[ ]?[:=]|[ ](?:is now|is|was):?|是:?)[ ]{0,4}"""
# What it opens, as in "for the guest wifi".
_FOR = r"(?: (?:for|to|of|on|at)(?: (?!(?:and|but|is|was)\b)(?>(?:[\w@'-]|\.(?=\w)){1,40})){1,4}?)"
# That far from the name, an address, a date or a length is most likely just that.
_NO_OTHER = r"(?!https?:|[\w.+-]{1,64}+@[\w-]{1,63}+\.[a-z]|\d{1,4}[/-]\d\d?[/-]\d|\d\d?-(?:char|digit))"
# A bare "to" counts only after a word of change: a password is also sent to someone.
_TO = r"(?:(?: is| was| has been)? (?:changed|reset|set|updated) to|(?P<to> to)):? "
_CHANGED = re.compile(r"\b(?:chang|(?:re)?set|updat|rotat)[a-z]{0,4}(?: [\w'-]{1,20}){0,3} \Z", re.IGNORECASE)
_GIVEN = rf"(?:{_IS}|(?:{_FOR}{_IS}|{_FOR}?{_TO}){_NO_OTHER})"
# "The secret to good bread is" names none.
_NAME = rf"(?:(?:{_PASSWORD}|{_KEY}|client[ _]secret){_GIVEN}|secret{_IS})"
# In India a PIN code is a postcode.
_POSTCODE = rf" ?code{_IS}[1-9]\d{{5}} in (?-i:[A-Z])"
_BARE = r"""(?P<it>[!#-&(-~]{4,}+)"""
_NAMED = [
    re.compile(pattern, re.ASCII | re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"""{_NAME}(?P<quote>["'])(?P<it>(?>(?:\\.|(?!(?P=quote))[^\n\\]){{4,200}}))(?P=quote)""",
        # Unquoted, it must not look like the next word of a sentence.
        rf"{_NAME}(?=[!-~]{{0,40}}(?:\d|[!@#$%^&*_]\w)){_BARE}",
        rf"{_PASSWORD}={_BARE}",
        rf"^[\w-]{{0,40}}{_PASSWORD}(?:{_FOR}(?=: {_NO_OTHER}\S++\r?$))?: (?P<it>[^\s\"'][^\r\n]{{3,}}+)",
        rf"(?:(?<![a-z])token{_GIVEN}|\bbearer |: basic )(?=[a-z]{{0,40}}\d)(?P<it>[\w.~+/=-]{{20,}}+)",
        rf"(?<![a-z])(?:(?-i:PIN|pin(?=\"?:))|(?<=\bmy )pin)(?!{_POSTCODE})(?: code| number)?"
        rf"{_GIVEN}(?P<it>\d{{4,8}})\b",
        r"://[^\s/:@]{0,64}+:(?P<it>[^\s/@]{3,200}+)@",
    )
]
_STAND_IN = re.compile(
    r"[$%]?[<{\[(].*|\$[A-Z_]+|[*x•.]+|none|null|true|false|required|optional|(?:your|os\.).*", re.IGNORECASE
)
_CONDITIONS = """
    adhd alzheimer alzheimers anaemia anemia anorexia arrhythmia arthritis asthma asthmatic autism autistic
    biopsy bulimia celiac chemo chemotherapy chlamydia cirrhosis coeliac colitis copd crohn dementia diabetes
    diabetic dialysis eczema endometriosis epilepsy epileptic fibromyalgia gonorrhea hepatitis herpes hiv
    hypertension hypothyroidism hysterectomy ivf leukaemia leukemia lupus lymphoma mastectomy melanoma
    migraine migraines osteoporosis pneumonia pregnancy pregnant psoriasis psychiatrist psychosis ptsd
    radiotherapy schizophrenia sclerosis syphilis tuberculosis tumor tumour
"""
_DRUGS = """
    adderall albuterol amoxicillin antidepressant antidepressants antipsychotic atorvastatin fluoxetine
    gabapentin insulin levothyroxine lisinopril metformin methadone oxycodone ozempic prednisone prozac
    sertraline warfarin xanax zoloft
"""
_ALWAYS_MEDICAL = frozenset((_CONDITIONS + _DRUGS).split())
# Words with other uses, each with the phrase that makes it medical.
_SOMETIMES_MEDICAL = {
    "diagnosed": r"diagnosed with",
    "diagnosis": r"(?:^|\b(?:my|her|his|medical) )diagnosis(?::| is| was)",
    "cancer": r"(?<!tropic of )(?<!\ba )(?<!sign is )cancer|cancer (?:patient|survivor|diagnosis)",
    "depression": r"(?:has|have|had|with|from|for|my|her|his|clinical|postpartum) depression",
    "disorder": r"(?:anxiety|bipolar|eating|panic|personality|depressive|compulsive) disorder",
    "disease": r"(?:heart|kidney|liver|lung|autoimmune|chronic|parkinson'?s) disease",
    "allergic": r"(?:am|'m|is|'s|are|severely) allergic to|^allergic to",
    "allergy": r"(?:nut|food|drug|penicillin|shellfish|latex) allergy",
    "allergies": r"^allergies:",
    "prescribed": r"(?:was|been|doctor|gp) prescribed|prescribed (?:me|her|him)\b",
    "medication": r"(?:my|her|his|on|takes?|taking) medication|^medication:",
    "medications": r"(?:my|her|his) medications|^medications:",
    "surgery": r"(?:had|having|needs?|underwent|after|my|her|his|from) (?:\w{1,12} )?surgery",
    "pressure": r"(?:high|low|my|her|his) blood pressure",
    "miscarriage": r"miscarriage(?! of)",
}
_MEDICAL_HINTS = _ALWAYS_MEDICAL | _SOMETIMES_MEDICAL.keys()
_MEDICAL_PHRASE = re.compile(rf"\b(?:{'|'.join(_SOMETIMES_MEDICAL.values())})")
_NO_PATIENT = re.compile(
    r"\b(?:bug|leak|crash|outage|error|fault|deadlock|regression|(?:the|this) (?:issue|problem|failure))e?s?"
    r"(?: (?:is|are|was|were|got|has|had|can|be|been|\w{1,12}ly)){1,3} diagnosed"
)
_MEDICAL_CHINESE = re.compile("确诊|癌症|肿瘤|糖尿病|高血压|抑郁症|艾滋病|乙肝|哮喘|癫痫|化疗|怀孕|胰岛素")
# It ends at a double quote too, so that redacting one within JSON leaves JSON.
_SENTENCE = re.compile(r'[^\s".!?。](?>(?:[^"\r\n.!?。\\]+|\\.?|[.!?](?=\w))*)')
_SPACED = bytes(code if chr(code) in string.ascii_letters else 32 for code in range(256)).lower()
_NUMBERS = frozenset({"iban", "cn_id", "card", "us_ssn", "phone"})
# One character for one, so that spans hold: full-width ASCII, Arabic and Indian digits, spaces and dashes.
_PLAIN = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
    **{zero + int(digit): digit for zero in (0x660, 0x6F0, 0x966) for digit in string.digits},
    **dict.fromkeys((0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " "),
    **dict.fromkeys((*range(0x2010, 0x2014), 0x2212), "-"),
}
_UNUSUAL = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]+")


def emails(text: str) -> Iterator[Span]:
    for match in _EMAIL.finditer(text) if "@" in text else ():
        start, end = match.span("it")
        is_login = match["it"].startswith("git@") or _URL_USER.search(text, max(start - 132, 0), start)
        if not is_login and match["top"].lower() not in _FILE_ENDINGS:
            yield start, end


def credentials(text: str) -> Iterator[Span]:
    if not any(map(text.lower().__contains__, _CREDENTIAL_HINTS)):
        return
    yield from (match.span() for match in _TOKEN.finditer(text))
    for pattern in _NAMED:
        for match in pattern.finditer(text):
            start = match.start()
            if match.groupdict().get("to") and not _CHANGED.search(text, max(start - 80, 0), start):
                continue
            if (value := match["it"].rstrip(".,;")) and not _STAND_IN.fullmatch(value):
                yield match.start("it"), match.start("it") + len(value)


def medical(text: str) -> Iterator[Span]:
    """Whole sentences, since what surrounds the term says as much as the term does."""
    if _is_medical(text, _MEDICAL_HINTS):
        for sentence in _SENTENCE.finditer(text):
            said = _NO_PATIENT.sub("", sentence[0].lower().replace("’", "'"))
            if _is_medical(sentence[0], _ALWAYS_MEDICAL) or _MEDICAL_PHRASE.search(said):
                yield sentence.span()


def _is_medical(text: str, terms: frozenset[str]) -> bool:
    words = text.encode("ascii", "replace").translate(_SPACED).decode().split()
    return not terms.isdisjoint(words) or (not text.isascii() and bool(_MEDICAL_CHINESE.search(text)))


_WORDS = {"email": emails, "credential": credentials, "medical": medical}


class SensitiveData:
    """Finds the built-in kinds and the patterns of `policy`, but for those that it ignores."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._rules = (policy or Policy()).sensitive

    def scan(self, texts: Sequence[str]) -> list[list[Finding]]:
        return [self._findings(text) for text in checked_texts(texts)]

    def _findings(self, text: str) -> list[Finding]:
        plain = text if text.isascii() else _plain(text)
        found = [*self._built_in(plain), *self._patterns(plain)]
        if plain != text:
            # A pattern may itself be written with the characters that were replaced.
            found = [*_in_original(text, found), *self._patterns(text)]
        return [each for each in dict.fromkeys(found) if each.kind not in self._rules.ignored]

    def _built_in(self, text: str) -> Iterator[Finding]:
        ignored = self._rules.ignored
        for kind, find in _WORDS.items():
            if kind not in ignored:
                yield from (Finding(kind, span) for span in find(text))
        if not ignored >= _NUMBERS:
            yield from numbers(text, self._rules.phone_regions)

    def _patterns(self, text: str) -> Iterator[Finding]:
        for kind, pattern in self._rules.patterns.items():
            if kind not in self._rules.ignored:
                yield from (Finding(kind, match.span()) for match in re.finditer(pattern, text) if match[0])


def _plain(text: str) -> str:
    return _INVISIBLE.sub("", text.translate(_PLAIN) if _UNUSUAL.search(text) else text)


def _in_original(text: str, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Move spans past the invisible characters that were taken out."""
    places, removed = [], [0]
    for run in _INVISIBLE.finditer(text) if findings else ():
        places.append(run.start() - removed[-1])
        removed.append(removed[-1] + len(run[0]))
    for kind, span in findings:
        if span:
            first, last = (place + removed[bisect_right(places, place)] for place in (span[0], span[1] - 1))
            yield Finding(kind, (first, last + 1))
