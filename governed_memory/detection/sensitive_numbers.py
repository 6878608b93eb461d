"""Numbers that identify a person or an account. A pattern proposes, and a library or a checksum confirms.

Every repetition is bounded, so time is linear. The libraries load when there is first a number to check.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from governed_memory.detection.protocol import Finding

# Given a candidate and the text just before it.
Check = Callable[[str, str], bool]

_CONTEXT = 64
_pattern = partial(re.compile, flags=re.ASCII | re.IGNORECASE | re.VERBOSE)

_SEVEN_DIGITS = _pattern(r"\d(?:[ ()./-]{0,3}\d){6}")
# Not part of a longer token: a UUID, a version, a decimal, a price or a time.
_START = r"(?<![\w+$€£¥])(?<!\d[.:])(?<![\da-f]{4}-)(?<!\d-)"
_END = r"(?![\w%]|[.:]\d|-[\da-f])"

_IBAN = _pattern(r"\b[a-z]{2}\d\d(?:[ ]?[a-z\d]{4}){2,7}(?:[ ]?[a-z\d]{1,3})?\b")
_CN_ID = _pattern(
    rf"""(?=\d){_START}(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5])\d{{4}}[ ]?
    (?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d[ ]?\d{{3}}[\dx]{_END}"""
)
_CARD = _pattern(
    rf"""(?=[2-6])(?:{_START}|(?<!\d)(?=\d{{4}}[ ]))
    (?: \d{{14,19}}
      | \d{{4}}([ .-])\d{{4}}\1\d{{4}}\1\d{{3,4}}(?:\1\d{{3}})?
      | \d{{4}}([ .-])\d{{6}}\2\d{{4,5}}
    ){_END}"""
)
_ISSUED = _pattern(
    r"""4\d{15}(?:\d{3})?                                  # Visa
    | (?:5[1-5]|2[2-7]|35|60|6[45])\d{14}                  # Mastercard, Mir, JCB, Discover, RuPay
    | 62\d{14,17}                                          # UnionPay
    | 3[47]\d{13} | 3[068]\d{12}                           # American Express, Diners Club"""
)
_US_SSN = _pattern(rf"(?=\d){_START}\d{{3}}([ -]?)\d\d\1\d{{4}}{_END}")
_PHONE = _pattern(
    rf"""(?=[\d(+]){_START}
    (?: \(?\+\d{{1,15}}(?:(?:[ .-]|[ ]?\(|\)[ .-]?)\d{{1,12}}){{0,6}}
      | (?:1[ -]?)?\(\d{{2,5}}\)[ .-]?\d{{2,8}}(?:[ .-]\d{{2,6}}){{0,3}}
      | (?<!\d[ ])\d{{1,5}}(?:[ /-]\d{{2,8}}){{1,4}}
      | \d{{1,5}}([.-])\d{{2,8}}(?:\1\d{{2,6}}){{0,3}}
      | \d{{7,13}}
    ){_END}"""
)
_OTHER_NOTATION = _pattern(
    r"""(?:\d{4}([./-])\d\d?\1\d\d? | \d\d?([./-])\d\d?\2\d{4})(?:[ ].*)?     # a date
    | \d{1,3}(?:\.\d{1,3}){3} | \+?\d+\.\d+                                   # an IP address, a decimal
    | \+?[1-9]\d{0,2}([ .])\d{3}(?:\3\d{3})?\3[0]{3}                          # a round amount"""
)
_REFERENCE = _pattern(
    r"""(?:(?<![a-z])(?:order|invoice|tracking|ticket|case|ref|reference|serial|sku|part|isbn|imei|build
    |transaction|confirmation|booking|version|timestamp)|订单号?|单号)
    [ _-]?(?:number|no|id|code)?(?:[ ]is)?[ .:=\#"']{0,4}(?:[a-z]{1,4}-)?\Z"""
)
_SAYS_PHONE = _pattern(
    r"""(?:phone|mobile|whatsapp|(?<![a-z])(?:tel|cell|fax|call|dial|sms|(?:text|reach)[ ](?:me|her|him|us)
    |(?:my|her|his)[ ]number)(?![a-z])|电话|手机|号码)\D{0,20}\Z"""
)
# What outweighs a word such as "order", by saying what the number is.
_NAMES = {
    "card": r"(?<![a-z])(?:(?:credit|debit|master)?card|visa|amex|american[ ]express|unionpay)(?![a-z])|卡号",
    "us_ssn": r"(?<![a-z])ssns?(?![a-z])|social[ _]?security",
    "cn_id": r"(?<![a-z])(?:(?:national|resident)[ ]id|id(?:entity)?[ ]card)(?![a-z])|身份证",
    "phone": r"(?:phone|mobile|whatsapp|(?<![a-z])(?:tel|cell|fax))(?:[ ]number)?[ ](?:for|on)[ ]",
}
_SAYS = {kind: _pattern(rf"(?:{name})\D{{0,40}}\Z") for kind, name in _NAMES.items()}
_NOT_DIGITS = re.compile(r"[^0-9]+")


def numbers(text: str, regions: Sequence[str]) -> Iterator[Finding]:
    """The surest kinds go first, and what one takes is no other's: an IBAN's middle is not a card."""
    if not _SEVEN_DIGITS.search(text):
        return
    kinds: list[tuple[str, re.Pattern[str], Check]] = [
        ("iban", _IBAN, _is_iban),
        ("cn_id", _CN_ID, _is_cn_id),
        ("card", _CARD, _is_card),
        ("us_ssn", _US_SSN, _is_us_ssn),
        ("phone", _PHONE, partial(_is_phone, regions)),
    ]
    for kind, pattern, check in kinds:
        pieces, reached = [], 0
        for start, end in _confirmed(text, kind, pattern, check):
            yield Finding(kind, (start, end))
            pieces += [text[reached:start], "\n" * (end - start)]
            reached = end
        text = "".join([*pieces, text[reached:]])


def _confirmed(text: str, kind: str, pattern: re.Pattern[str], check: Check) -> Iterator[tuple[int, int]]:
    position = 0
    while match := pattern.search(text, position):
        start, candidate = match.start(), match[0]
        before = text[max(start - _CONTEXT, 0) : start]
        # The last groups may be something else, such as a card's security code.
        while len(candidate) >= 7 and not check(candidate, before):
            candidate = candidate.rpartition(" ")[0]
        position = start + (len(candidate) if len(candidate) >= 7 else 1)
        if len(candidate) >= 7 and not _is_reference(kind, candidate, before):
            yield start, position


def _is_reference(kind: str, candidate: str, before: str) -> bool:
    """An order's number, say, that only happens to pass the check. Some shapes leave no such doubt."""
    if kind == "iban" or "+" in candidate or (kind == "card" and not candidate.isdigit()):
        return False
    return bool(_REFERENCE.search(before)) and not _SAYS[kind].search(before)


def _is_iban(candidate: str, _: str) -> bool:
    from stdnum import iban

    return bool(_SEVEN_DIGITS.search(candidate) and iban.is_valid(candidate, check_country=False))


def _is_cn_id(candidate: str, _: str) -> bool:
    # Not stdnum.cn.ric, which refuses a number whose county is missing from its list.
    from stdnum.iso7064 import mod_11_2

    number = candidate.replace(" ", "").upper()
    return len(number) == 18 and bool(mod_11_2.is_valid(number))


def _is_card(candidate: str, _: str) -> bool:
    from stdnum import luhn

    digits = _NOT_DIGITS.sub("", candidate)
    return bool(_ISSUED.fullmatch(digits) and luhn.is_valid(digits))


def _is_us_ssn(candidate: str, before: str) -> bool:
    from stdnum.us import ssn

    announced = "-" in candidate or _SAYS["us_ssn"].search(before)
    return bool(announced and ssn.is_valid(candidate.replace(" ", "")))


def _is_phone(regions: Sequence[str], candidate: str, before: str) -> bool:
    groups = _groups(candidate)
    if not 7 <= sum(map(len, groups)) <= 15 or _OTHER_NOTATION.fullmatch(candidate):
        return False
    announced = "+" in candidate or "(" in candidate or bool(_SAYS_PHONE.search(before))
    if not announced and len(groups) == 1:
        return False
    import phonenumbers

    for region in [None] if "+" in candidate else regions:
        try:
            number = phonenumbers.parse(candidate, region)
        except phonenumbers.NumberParseException:
            continue
        if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
            continue
        if announced and (len(groups) > 1 or phonenumbers.is_valid_number(number)):
            return True
        if phonenumbers.is_valid_number(number):
            usual = _groups(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))
            # Where numbers start with a trunk 0, people group the rest as they please.
            if groups[-len(usual) :] == usual or (candidate[0] == "0" and _breaks(usual) <= _breaks(groups)):
                return True
    return False


def _groups(number: str) -> list[str]:
    return _NOT_DIGITS.sub(" ", number).split()


def _breaks(groups: Sequence[str]) -> set[int]:
    return set(accumulate(map(len, groups)))
