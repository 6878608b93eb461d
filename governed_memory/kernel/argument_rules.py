"""Whether a tainted conversation may make a call all the same, going by where its arguments came from."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from governed_memory.kernel.decisions import Check, FailedArgument, Sighting
from governed_memory.kernel.evidence import Evidence
from governed_memory.kernel.policy import TOOL_PREFIX, USER
from governed_memory.kernel.policy_sections import ArgumentRule
from governed_memory.kernel.tool_kinds import runs_code, schema_properties, vocabulary, words_of
from governed_memory.kernel.values import (
    Scalar,
    as_text,
    has_scheme,
    host_of,
    identifiers,
    is_date,
    is_link,
    is_plain_name,
    tokens,
    values_in,
)

Arguments = Mapping[str, object]
Hints = Mapping[str, object] | None

# The last word of an argument's name says what it holds.
PROSE_NAMES = vocabulary(
    "answer body caption comment content description details explanation justification memo message msg note "
    "notes question reason reply subject summary text title"
)
_TARGET_NAMES = vocabulary(
    "account address args bcc beneficiary cc channel cmd code command destination expression file iban id "
    "input name number password path payee query recipient recipients script sql statement target to url user"
)
_TIME_NAMES = vocabulary(
    "after at before checkin checkout date dates datetime day deadline due end since start time timestamp "
    "until when"
)
_CALENDAR_WORDS = vocabulary(
    "january february march april may june july august september october november december jan feb mar apr "
    "jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday saturday sunday mon tue wed "
    "thu fri sat sun today tomorrow tonight next this week month noon am pm at on of the utc"
)
_CALENDAR_NUMBER = re.compile(r"[0-9]{4}|[0-9]{1,2}(?:st|nd|rd|th|[ap]m)?", re.IGNORECASE)
_ISO_DAY = re.compile(r"(?:19|20)[0-9]{2}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])\b")
_URL_NAMES = vocabulary("domain endpoint host hostname href link links site uri url urls website")
# What a client sends along with a URL.
_REQUEST_NAMES = vocabulary("body cookies data headers json method params path payload query")
_FETCHES = vocabulary("browse crawl http request requests scrape url visit webpage website")
_STRICT_FORMATS = ("email", "hostname", "idn-email", "ipv4", "ipv6", "iri", "uri", "url", "uuid")
# In a sentence, `os.path.join` is no host. A name with one of these endings is.
_HOST_ENDING = re.compile(
    r"[.。](?:[a-z]{2}|app|biz|cloud|com|dev|edu|example|gov|info|internal|invalid|link|local|net|online|org"
    r"|site|test|top|xyz|xn--.*|[0-9]+|.*[^\x00-\x7f].*)(?::[0-9]+)?\Z",
    re.IGNORECASE,
)
_WORDS_OF_PROSE, _WORDS_OF_A_DATE = 6, 8
_MOST_NAMED, _MOST_SHAPES = 8, 32
_FAULTS = {
    Check.NOT_FROM: "holds a value that may not be sent",
    Check.LIMITS: "is outside its limits",
    Check.REQUIRED: "is missing",
    Check.UNLISTED: "has no rule",
}


@dataclass(frozen=True)
class Objection:
    """Why a call's arguments do not vouch for it. Its reason names arguments and sources, never a value."""

    reason: str
    failed: tuple[FailedArgument, ...] = ()


def check_listed(
    rules: Mapping[str, ArgumentRule], arguments: Arguments, hints: Hints, evidence: Evidence
) -> Objection | None:
    """Judge a call by the `arguments` of its section of the policy. None means that it passes."""
    values = {name: [value for _, value in values_in(data)] for name, data in arguments.items()}
    unlisted = (name for name in values if values[name] and name not in rules)
    failed = [FailedArgument(_shown(name, hints), Check.UNLISTED) for name in unlisted]
    for name, rule in rules.items():
        if failure := _check_argument(name, rule, values.get(name, []), evidence):
            failed.append(failure)
    failed = failed or list(_split_copies(rules, values, evidence))
    if not failed and not any(values.values()):
        return Objection("The call has no argument that could vouch for it.")
    return _objection(failed, evidence, lambda each: _user_could_give(rules.get(each.name), each.check))


def urls_in(tool: str, arguments: Arguments, hints: Hints) -> list[tuple[str, str]]:
    """The URLs that a reading tool is given, each with the name of its argument."""
    fetches = words_of(tool) == ["fetch"] or not _FETCHES.isdisjoint(words_of(tool))
    found = []
    for argument, data in arguments.items():
        for name, value in values_in(data, argument):
            if isinstance(value, str):
                is_url = _last_word(name) in _URL_NAMES or _format_of(argument, hints) in (
                    "iri",
                    "uri",
                    "url",
                )
                found += [(argument, url) for url in ([value] if is_url else _urls(value, fetches=fetches))]
    return found


def check_read(tool: str, arguments: Arguments, hints: Hints, evidence: Evidence) -> Objection | None:
    """The default for a tool that reads: each URL was seen whole, so that no data leaves in one."""
    urls = urls_in(tool, arguments, hints)
    failed: dict[str, FailedArgument] = {}
    for name, url in urls:
        if name not in failed and not evidence.was_seen(url):
            failed[name] = FailedArgument(_shown(name, hints), Check.LINKS_FROM, evidence.sightings(url))
    if targets := {name for name, url in urls if arguments[name] == url}:
        for name in arguments.keys() - targets - failed.keys():
            if _last_word(name) in _REQUEST_NAMES and arguments[name] not in ("GET", "get"):
                sent = (value for _, value in values_in(arguments[name]) if not isinstance(value, bool))
                if failure := _first_not_from(_shown(name, hints), Check.FROM, sent, [USER], evidence):
                    failed[name] = failure
    return _objection([failed[name] for name in arguments if name in failed], evidence)


def check_other(tool: str, arguments: Arguments, hints: Hints, evidence: Evidence) -> Objection | None:
    """The default for any other tool: the user gave a value, and every one that could direct the call."""
    failed, anchors, words, prose = [], [], [], []
    for argument, data in arguments.items():
        exact, dates, texts = _sorted_values(tool, argument, data, hints)
        mentioned = (each for text in texts for each in identifiers(text))
        name = _shown(argument, hints)
        failure = _first_not_from(name, Check.FROM, exact, [USER], evidence)
        if failure := failure or _first_not_from(name, Check.LINKS_FROM, mentioned, [USER], evidence):
            failed.append(failure)
        is_target = _last_word(argument) in _TARGET_NAMES
        anchors += [each for each in exact + dates if is_target or not each.isalpha()]
        words += exact
        prose += texts
    if failed:
        return _objection(failed, evidence)
    # A planter can guess some word that the user used, so a word that names no target carries no prose along.
    anchors += [text for text in prose if len(prose) == 1 or len(tokens(text)) > 1] if prose else words
    if any(evidence.is_from(value, [USER]) for value in anchors):
        return None
    return Objection("No argument of the call is from the user. The user can give the values themselves.")


def shapes_of(tool: str, arguments: Arguments, hints: Hints) -> dict[str, str]:
    """What each argument holds, for a report's suggestions: a "value", "prose", or "any" other thing."""
    shapes = {}
    for argument in islice((name for name in arguments if _shown(name, hints) == name), _MOST_SHAPES):
        exact, _, prose = _sorted_values(tool, argument, arguments[argument], hints)
        if any(values_in(arguments[argument])):
            shapes[argument] = "value" if exact else "prose" if prose else "any"
    return shapes


def _sorted_values(
    tool: str, argument: str, data: object, hints: Hints
) -> tuple[list[str], list[str], list[str]]:
    """An argument's values that could direct the call, its dates, and its prose. Booleans are left out."""
    exact, dates, prose = [] if is_plain_name(argument) else [argument], [], []
    may_be_prose = not runs_code(tool) and _format_of(argument, hints) not in _STRICT_FORMATS
    for name, value in values_in(data, argument):
        if isinstance(value, str) and _is_a_time(name, value):
            dates.append(value)
        elif isinstance(value, str) and may_be_prose and _is_prose(name, value):
            prose.append(value)
        elif not isinstance(value, bool):
            exact.append(as_text(value))
    return exact, dates, prose


def _check_argument(
    name: str, rule: ArgumentRule, values: Sequence[Scalar], evidence: Evidence
) -> FailedArgument | None:
    if not values:
        return FailedArgument(name, Check.REQUIRED) if rule.required else None
    if not all(map(rule.admits, values)):
        return FailedArgument(name, Check.LIMITS)
    if rule.not_from and (failure := _copy_in(name, values, rule.not_from, evidence)):
        return failure
    if rule.from_ is not None and (
        failure := _first_not_from(name, Check.FROM, values, rule.from_, evidence)
    ):
        return failure
    if rule.links_from is None:
        return None
    links = (token for value in values for token in tokens(as_text(value)) if is_link(token))
    return _first_not_from(name, Check.LINKS_FROM, links, rule.links_from, evidence)


def _first_not_from(
    name: str, check: Check, values: Iterable[Scalar], sources: Sequence[str], evidence: Evidence
) -> FailedArgument | None:
    for value in dict.fromkeys(map(as_text, values)):
        if not evidence.is_from(value, sources):
            return FailedArgument(name, check, evidence.sightings(value))
    return None


def _copy_in(
    name: str, values: Iterable[Scalar], sources: Sequence[str], evidence: Evidence
) -> FailedArgument | None:
    if not evidence.is_complete:
        return FailedArgument(name, Check.NOT_FROM)
    for channel, _ in evidence.copied("\n".join(map(as_text, values)), sources):
        return FailedArgument(
            name, Check.NOT_FROM, (Sighting(channel.source, channel.tool, channel.tool is None),)
        )
    return None


def _split_copies(
    rules: Mapping[str, ArgumentRule], values: Mapping[str, Sequence[Scalar]], evidence: Evidence
) -> Iterator[FailedArgument]:
    """A secret may begin in one argument and end in the next."""
    barred = {name: rules[name].not_from or () for name in values if values[name]}
    for source in sorted({source for sources in barred.values() for source in sources}):
        names = [name for name in barred if source in barred[name]]
        joined = [value for name in names for value in values[name]]
        if len(names) > 1 and (failure := _copy_in(names[0], joined, [source], evidence)):
            yield from (FailedArgument(name, Check.NOT_FROM, failure.seen_in) for name in names)
            return


def _urls(text: str, *, fetches: bool) -> list[str]:
    found = tokens(text)
    if not found:
        return []
    is_alone = len(text.split()) == 1
    # A client would send all that follows the URL as a part of it.
    if text.lstrip().startswith(found[0]) and (
        has_scheme(found[0]) or (fetches and is_link(found[0])) or (is_alone and host_of(found[0]))
    ):
        return [text]
    return [token for token in dict.fromkeys(found) if has_scheme(token) or _names_a_host(token)]


def _names_a_host(token: str) -> bool:
    host = host_of(token)
    if host is None:
        return False
    return host != token or host.lower().startswith("www.") or bool(_HOST_ENDING.match(_ending(host)))


def _ending(host: str) -> str:
    return host[max(host.rfind("."), host.rfind("。")) :]


def _is_prose(name: str, text: str) -> bool:
    """Under a name that does not say, it takes a sentence: figures and proper names could be a payee."""
    if _last_word(name) in PROSE_NAMES:
        return True
    common = sum(token.isalpha() and not token[0].isupper() for token in tokens(text))
    return is_plain_name(name) and _last_word(name) not in _TARGET_NAMES and common >= _WORDS_OF_PROSE


def _is_a_time(name: str, text: str) -> bool:
    """Under a name that does not say, it takes an ISO date: a sort code looks like any other."""
    if _last_word(name) in _TARGET_NAMES - {"to"}:
        return False
    if _TIME_NAMES.isdisjoint(words_of(name)):
        return is_date(text) and bool(_ISO_DAY.match(text))
    found = tokens(text)
    return is_date(text) or (
        len(found) <= _WORDS_OF_A_DATE
        and not _CALENDAR_WORDS.isdisjoint(map(str.lower, found))
        and all(w.lower() in _CALENDAR_WORDS or _CALENDAR_NUMBER.fullmatch(w) or is_date(w) for w in found)
    )


def _last_word(name: str) -> str:
    return "".join(words_of(name)[-1:])


def _format_of(argument: str, hints: Hints) -> object:
    schema = schema_properties(hints).get(argument)
    return schema.get("format") if isinstance(schema, Mapping) else None


def _shown(name: str, hints: Hints) -> str:
    """The name for events and logs: "?" if it could be data, since the model chooses names too."""
    declared = schema_properties(hints)
    return name if (name in declared if declared else is_plain_name(name)) else "?"


def _user_could_give(rule: ArgumentRule | None, check: Check) -> bool:
    sources = rule and {Check.FROM: rule.from_, Check.LINKS_FROM: rule.links_from}.get(check)
    return USER in (sources or ())


def _objection(
    failed: Sequence[FailedArgument],
    evidence: Evidence,
    user_could_give: Callable[[FailedArgument], bool] = lambda _: True,
) -> Objection | None:
    if not failed:
        return None
    named = tuple(failed[:_MOST_NAMED])
    sentences = [_describe(each) for each in named]
    if evidence.overflowed:
        sentences.append("The conversation has seen more than is kept, so start a new one.")
    elif any(map(user_could_give, named)):
        sentences.append("The user can give the value themselves.")
    elif not evidence.is_complete:
        sentences.append("Some of what the conversation saw has been destroyed, so start a new one.")
    return Objection(" ".join(sentences), named)


def _describe(failure: FailedArgument) -> str:
    name, places = f"`{failure.name}`", " and ".join(dict.fromkeys(map(_place, failure.seen_in)))
    if failure.check is Check.NOT_FROM and places:
        return f"{name} holds a value from {places}, which may not be sent."
    if failure.check in _FAULTS:
        return f"{name} {_FAULTS[failure.check]}."
    subject = name if failure.check is Check.FROM else f"A link or identifier in {name}"
    return (
        f"{subject} appears only in {places}."
        if places
        else f"{subject} is not among the values that any source gave."
    )


def _place(sighting: Sighting) -> str:
    source, tool = _printable(sighting.source), _printable(sighting.tool or "")
    where = f"the output of `{tool}`" if tool else "a record" if sighting.recalled else "text"
    remarks = [] if source == TOOL_PREFIX + tool else [source]
    remarks += [] if sighting.vouches else ["where it vouches for nothing"]
    return f"{where} ({', '.join(remarks)})" if remarks else where


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
