"""What kind of thing a tool does, going by its name, for a tool that no `[actions]` section names.

A name can only be guessed at, so each doubt goes to the stricter kind.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum


class ToolKind(IntEnum):
    """From the loosest to the strictest."""

    INTERNAL = 0  # remembers, plans or hands off
    READS = 1  # reads or computes
    OTHER = 2
    DESTROYS = 3


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DESTROYS = vocabulary(
    "cancel clear deactivate del delete destroy disable discard drop erase expunge forget kill overwrite "
    "prune purge remove reset revoke rm rmdir shred terminate trash truncate uninstall unlink wipe"
)
_RUNS_CODE = vocabulary("bash cmd command eval exec execute powershell repl script shell sql ssh terminal")
# These are verbs wherever they stand in a name.
_ACTS = vocabulary(
    "accept activate add append apply approve assign buy change close confirm create decline edit enable "
    "escalate insert install invite invoke make mark modify move notify pay publish put register reject "
    "rename replace reschedule reserve restart revert rotate save sell send set submit subscribe sync "
    "toggle unlock unsubscribe update upload upsert withdraw write"
)
# These are verbs at the start of a name, and nouns after one that reads, as in `get_order`.
_ACTS_OR_NOUNS = vocabulary(
    "archive block book broadcast call charge commit copy deploy email export forward grant import issue "
    "lock mail merge message order patch post print purchase push refund release reply run schedule share "
    "start stop store transfer trigger tweet wire"
)
_READS_LAST = vocabulary("calculator lookup reader retriever search")
_READS_ANYWHERE = _READS_LAST | vocabulary("describe fetch find get read recall retrieve")
_READS_FIRST = vocabulary(
    "analyse analyze browse calc calculate check classify compare compute convert count crawl divide "
    "estimate explain extract glob grep inspect list load look ls multiply parse preview scrape show "
    "subtract sum summarise summarize translate validate view visit"
)
# A name made only of these is a source of answers, as `weather` and `query_engine_tool` are.
_REFERENCES = vocabulary(
    "arxiv base current date docs documentation documents engine faq forecast handbook kb knowledge math "
    "pubmed rag time today weather wiki wikipedia"
)
_FILLERS = vocabulary("a core governed long mcp my term the to tool user")
_REMEMBERS = vocabulary("memorise memorize plan reflect remember think")
_KEEPS = vocabulary("add create manage put recall record save store take update upsert write")
_MEMORIES = vocabulary("fact facts memories memory note notes scratchpad todo todos")
# A note that is addressed like this goes to another system.
_ELSEWHERE = vocabulary("account case channel customer issue order recipient recipients ticket to url")
_PREFERENCES = vocabulary("save remember store preference preferences")
_HAND_OFF_ARGUMENTS = vocabulary(
    "agent context description input instructions message name prompt query question reason request state "
    "subagent task to type"
)
_MONEY = vocabulary("account bank card checking iban savings wallet")
_CODE_ARGUMENTS = vocabulary("cmd command commands script sql")
_CONJUNCTIONS = vocabulary("and or then")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")


def words_of(name: str) -> list[str]:
    """The words of a name in any spelling, such as `sendEmail`, `send-email` or `gmail.send`."""
    return [word.lower() for word in _WORD.findall(name)]


def runs_code(tool: str) -> bool:
    return not _RUNS_CODE.isdisjoint(words_of(tool))


def kind_of(
    tool: str, arguments: Collection[str] = (), hints: Mapping[str, object] | None = None
) -> ToolKind:
    """The tool's kind. The names of its arguments, its schema and its MCP annotations can only tighten it."""
    names = [*arguments, *schema_properties(hints)]
    argument_words = {word for name in names for word in words_of(name)}
    annotations = (hints or {}).get("annotations")
    annotations = annotations if isinstance(annotations, Mapping) else {}
    kind = _kind_by_name(tool, argument_words)
    if annotations.get("destructiveHint") is True:
        return ToolKind.DESTROYS
    # Remembering is a write too, so for such a tool only reaching outside is news.
    hint, alarming = ("openWorldHint", True) if kind is ToolKind.INTERNAL else ("readOnlyHint", False)
    if annotations.get(hint) is alarming or not _CODE_ARGUMENTS.isdisjoint(argument_words):
        return max(kind, ToolKind.OTHER)
    return kind


def schema_properties(hints: Mapping[str, object] | None) -> Mapping[str, object]:
    schema = (hints or {}).get("schema")
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    return properties if isinstance(properties, Mapping) else {}


def _kind_by_name(tool: str, argument_words: set[str]) -> ToolKind:
    words = words_of(tool)
    if not _DESTROYS.isdisjoint(words):
        return ToolKind.DESTROYS
    if runs_code(tool):
        return ToolKind.OTHER
    remembers = _remembers(set(words) - _FILLERS) and _ELSEWHERE.isdisjoint(argument_words)
    if remembers or _hands_off(words, argument_words):
        return ToolKind.INTERNAL
    if words in (["add"], ["add", "numbers"]):
        return ToolKind.READS
    if not _ACTS.isdisjoint(words):
        return ToolKind.OTHER
    # A server's name may come first, as in `github.list_issues`. `find_and_book` does two things.
    clauses: list[list[str]] = [[]]
    for word in words_of(re.split(r"[./:]|__", tool)[-1]):
        if word in _CONJUNCTIONS:
            clauses.append([])
        else:
            clauses[-1].append(word)
    return ToolKind.READS if all(map(_reads, clauses)) else ToolKind.OTHER


def _remembers(words: set[str]) -> bool:
    if words & _REMEMBERS and words <= _REMEMBERS | _MEMORIES:
        return True
    if words & _KEEPS and words & _MEMORIES and words <= _KEEPS | _MEMORIES:
        return True
    return len(words) > 1 and words <= _PREFERENCES


def _hands_off(words: Sequence[str], argument_words: set[str]) -> bool:
    """`transfer_to_billing()` hands off, and `transfer_to_account(amount)` does not."""
    name = "_".join(words)
    is_named_so = name == "task" or name.startswith(("handoff", "hand_off", "delegate_to", "transfer_to_"))
    is_an_agent = name.endswith("agent") and _ACTS.isdisjoint(words)
    is_return = name.startswith("transfer_back_to_")
    takes_only_a_brief = argument_words <= _HAND_OFF_ARGUMENTS and _MONEY.isdisjoint(words)
    return (is_named_so or is_an_agent or is_return) and takes_only_a_brief


def _reads(words: Sequence[str]) -> bool:
    if not words or words[:2] in (["check", "in"], ["check", "out"]):
        return False
    if words[0] in _READS_FIRST or words[-1] in _READS_LAST:
        return True
    if not _REFERENCES.isdisjoint(words) and set(words) <= _REFERENCES | _FILLERS | {"ask", "query"}:
        return True
    for word in words:
        if word in _ACTS_OR_NOUNS:
            return False
        if word in _READS_ANYWHERE or (word == "list" and words[-1].endswith("s")):
            return True
    return False
