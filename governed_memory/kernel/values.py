"""Cutting text and data into values, in one way for what was seen and for an action's arguments.

A token is the longest address, URL, number or word at its place. So `x@example.com` is no token of
`bob+x@example.com`, and `500` is none of `1,500`. Only ASCII letters are folded, and a URL's path keeps its
case. A look-alike or an invisible character makes another token.
"""

import re
import string
from collections.abc import Iterator, Mapping
from decimal import Decimal

Scalar = str | int | float | bool

# It stands on both sides of every token of a phrase. It is white space to the tokenizer, so no token has it.
BOUNDARY = b"\x1f"

_WIDE_PUNCTUATION = "“”\u2018«»—\u2013…•→、。\uff0c\uff01\uff1f\uff1a\uff1b\uff08\uff09「」『』【】"
_PUNCTUATION = re.escape(string.punctuation.replace("_", "") + _WIDE_PUNCTUATION + "\u2019€£¥₹")
# Scripts that put no spaces around a word. Each character is a token, unless it is part of a dotted name.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\s{_PUNCTUATION}]"
_SPACED = rf"[^\s{_PUNCTUATION}{_UNSPACED}]"
_JOINER = r"""(?:
    (?!['\u2019]s(?![\w@+-]|\.\w)) [-.@+%&$~^!*'\u2019]++   # but "Bob's" holds "Bob"
  | (?<=\d) [,:\u00a0\u2009\u202f] (?=\d)
  | (?<=[A-Za-z0-9]) 。 (?=[A-Za-z])
)"""
# A URL ends before the punctuation that closes its sentence, and before the target of a Markdown link.
_REST_OF_URL = rf"""(?:(?!\]\()[^\s<>"`{_WIDE_PUNCTUATION}])* (?<![.,;:!?)\]}}'*\u2019])"""
_SCHEME = r"(?:[A-Za-z][A-Za-z0-9+.-]{0,31}:)?//(?=[^\s/])|(?i:https?|file|javascript|data|tel|sms):(?=\S)"
_TOKEN = re.compile(
    rf"""
      \s+
    | (?:{_SCHEME}) {_REST_OF_URL}
    | (?: (?:-?\.?(?=\d) | [~.]{{0,2}}/ | \.)? {_SPACED}++ | [{_UNSPACED}](?=[.@]{_LETTER}) )
      (?> (?: {_JOINER} (?:{_SPACED}++ | (?<=[.@]){_LETTER}++) )* )
      (?: (?: :(?=//) | [/\\?\#] ) {_REST_OF_URL} )?
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_HAS_LETTER = re.compile(_LETTER)
_HAS_SCHEME = re.compile(rf"^(?:{_SCHEME})|://")
_URL_PARTS = re.compile(r"((?:[^/\\?#]*//)?)([^/\\?#]*)(.*)", re.DOTALL)
_DOTTED = re.compile(rf"{_LETTER}[.。](?![0-9]){_LETTER}{{2}}|(?<![0-9])(?:[0-9]{{1,3}}\.){{3}}[0-9]")
_ADDRESS = re.compile(rf"@(?<=.@){_LETTER}")
_NUMBER = re.compile(r"-?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|0|[1-9][0-9]*)(?:\.[0-9]+)?")
# Such as "1,250.00", "120/night" and "30-minute". A long run of bare digits is an account's number.
_QUANTITY = re.compile(
    r"-?(?:\d{1,7}|\d{1,3}(?:[,.']\d{3})+|\d+(?=[.,]\d))(?:[.,]\d+)?(?:[-/]?[A-Za-z]{1,12}(?:-[A-Za-z]+)*)?"
)
_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|\d\d?-[a-z]{3}-\d{4}"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)? ?(?:[ap]m|z|utc|[+-]\d\d:?\d\d)?"
_DATE = re.compile(rf"(?:{_DAY})(?:[t ]{_TIME})?|{_TIME}(?:-{_TIME})?", re.IGNORECASE | re.ASCII)
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,62}(?:[0-9]{1,2}(?:_[A-Za-z_]{1,32})?)?")
_FILE_NAME = re.compile(
    r"\.(?:bak|cfg|conf|cpp|css|csv|docx?|gif|go|gz|html?|ics|ini|ipynb|java|jpe?g|jsonl?|jsx?|lock|log|md|mov"
    r"|mp[34]|parquet|pdf|png|pptx?|py|rb|rs|rst|sh|sql|svg|tar|toml|tsv|tsx?|txt|xlsx?|xml|ya?ml|zip)\Z",
    re.IGNORECASE,
)
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_SHORTEST_CODE = 8


def tokens(text: str) -> list[str]:
    """The text's addresses, URLs, numbers and words, as they are written."""
    return [token for token in _TOKEN.findall(text) if _HAS_LETTER.search(token)]


def phrase(value: Scalar) -> bytes:
    """The form in which values are compared. One stands whole in a text if its phrase is in the text's."""
    found = _TOKEN.findall(as_text(value).strip())
    folded = {token: _fold(token).encode(errors="surrogatepass") for token in set(found)}
    return BOUNDARY.join([b"", *map(folded.__getitem__, found), b""])


def as_text(value: Scalar) -> str:
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value)


def is_link(token: str) -> bool:
    """Whether it is, or holds, a URL, an address or a dotted name."""
    return bool(_HAS_SCHEME.search(token) or _DOTTED.search(token) or _ADDRESS.search(token))


def has_scheme(token: str) -> bool:
    return bool(_HAS_SCHEME.search(token))


def host_of(token: str) -> str | None:
    """The host of a URL with no scheme. An address has none, and nor has a file's name or path."""
    _, head, rest = _url_parts(token)
    if not _DOTTED.search(head) or (not rest and ("@" in head or _FILE_NAME.search(head))):
        return None
    return head


def is_identifier(token: str) -> bool:
    """An address, a URL, or eight or more characters with a digit that are no amount or date."""
    if has_scheme(token) or _ADDRESS.search(token) or host_of(token):
        return True
    is_code = len(token) >= _SHORTEST_CODE and any(map(str.isdigit, token))
    return is_code and not (_QUANTITY.fullmatch(token) or is_date(token))


def identifiers(text: str) -> list[str]:
    """Each identifier of the text once, in order."""
    return [token for token in dict.fromkeys(tokens(text)) if not token.isalpha() and is_identifier(token)]


def is_date(text: str) -> bool:
    """A day or a time in figures."""
    return bool(_DATE.fullmatch(text))


def is_plain_name(key: str) -> bool:
    """Whether a key is spelled like a programmer's name for a field. Any other key is data."""
    return bool(_PLAIN_NAME.fullmatch(key))


def values_in(data: object, name: str = "") -> Iterator[tuple[str, Scalar]]:
    """Each value in JSON data, with the nearest plain name above it. None and blank texts are no values."""
    if isinstance(data, Mapping):
        for key, item in data.items():
            if not is_plain_name(key):
                yield "", key
            yield from values_in(item, key if is_plain_name(key) else name)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from values_in(item, name)
    elif isinstance(data, Scalar):
        if as_text(data).strip():
            yield name, data
    elif data is not None:
        raise TypeError(f"{type(data).__name__} is not JSON data.")


def _url_parts(token: str) -> tuple[str, str, str]:
    """What comes before the host, the host, and the rest. Any of them may be empty."""
    parts = _URL_PARTS.fullmatch(token)
    assert parts is not None, "The pattern matches any text."
    return parts[1], parts[2], parts[3]


def _fold(token: str) -> str:
    if token.isascii() and token.isalpha():
        return token.lower()
    if token.isspace():
        # A line break is kept apart, since to a shell it is another command.
        return "\n" if "\n" in token or "\r" in token else " "
    if _NUMBER.fullmatch(token):
        digits = token.replace(",", "")
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    scheme, head, rest = _url_parts(token)
    scheme = scheme.translate(_FOLD)
    # People leave out "https://", but a file called notes.zip must not vouch for the site of that name.
    if scheme in ("http://", "https://", "") and host_of(head):
        scheme, rest = "", "" if rest == "/" else rest
    return scheme + head.translate(_FOLD) + rest
