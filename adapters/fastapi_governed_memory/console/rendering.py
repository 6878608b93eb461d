"""Rendering the console's pages, so that stored text stays visible text."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Letters and marks by category, yet drawn as nothing. U+FE0F is left out, since so many emoji have it.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0\U000e0000-\U000e0fff]"
)
_WORDS = re.compile(r"\S+\s*|\s+")
_NAMED_RECORD = re.compile(r"(\b[Rr]ecord )([0-9a-f]{8}-[0-9a-f-]{27})")
# Comparing is quadratic at worst.
_MOST_COMPARED = 2_000


def spell_out_invisible(text: str, spelling: Callable[[int], str], *, keep: str = "") -> str:
    """Replace each control, bidi and invisible character, which could hide or reorder stored text."""
    unseen = (each for each in set(text) if unicodedata.category(each) in _UNSEEN or _BLANK.match(each))
    return text.translate({ord(each): spelling(ord(each)) for each in unseen if each not in keep})


def visible(value: object) -> object:
    """Spell out invisible characters. Jinja applies this to every expression, so none is missed."""
    return value if isinstance(value, Markup) else spell_out_invisible(str(value), "[U+{:04X}]".format)


def passage(text: str) -> Markup:
    """Text as HTML, with its lines and tabs. Invisible characters become marks, which it cannot fake."""
    escaped = str(escape(text.replace("\r\n", "\n")))
    return Markup(spell_out_invisible(escaped, '<mark class="unseen">U+{:04X}</mark>'.format, keep="\n\t"))


def compared(old: str, new: str) -> tuple[Markup, Markup]:
    """Both passages, with the words that differ marked."""
    if max(len(old), len(new)) > _MOST_COMPARED:
        return passage(old), passage(new)
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    left, right = Markup(), Markup()
    for change, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        gone, come = passage("".join(before[start:end])), passage("".join(after[new_start:new_end]))
        left += Markup("<del>{}</del>").format(gone) if gone and change != "equal" else gone
        right += Markup("<ins>{}</ins>").format(come) if come and change != "equal" else come
    return left, right


def with_record_links(step: str, base: str) -> Markup:
    """A step of a trail, with each record that it names as a link."""
    link = rf'\1<a href="{base}/records/\2"><code>\2</code></a>'
    return Markup(_NAMED_RECORD.sub(link, str(passage(step))))


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def pretty(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def mount_prefix(request: Request) -> str:
    """The prefix that the console is mounted under."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    page = _templates().get_template(f"{template}.html")
    return HTMLResponse(
        page.render({"base": mount_prefix(request), "ctx": None, "error": None} | values), status
    )


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(mount_prefix(request) + path, 303)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    for each in (passage, compared, with_record_links, clipped, pretty, counted):
        templates.filters[each.__name__] = each
    templates.filters["moment"] = _moment
    return templates


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
