"""Drafting a commented policy from tools' names, descriptions and schemas, with no model.

A draft trusts no tool. It departs from the default rules only where a schema gives a reason, and says so in
a comment that begins "Guess". Any other tool keeps its default, and gets its rules as a comment to edit.
"""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from governed_memory.authoring import toml_text as toml
from governed_memory.authoring.tools import ToolSpec, properties, variants
from governed_memory.kernel.argument_rules import PROSE_NAMES, urls_in
from governed_memory.kernel.policy import READS, USER, Policy
from governed_memory.kernel.tool_kinds import ToolKind, kind_of, runs_code, vocabulary, words_of

_SECRET = "secret"
_PREPOSITIONS = vocabulary("a all by for from in my of on per the to with")
# Lists of people and places that a service keeps, and that a stranger cannot add to by writing a message.
_DIRECTORIES = vocabulary("channel colleague contact employee member")
_DIRECTORY_FIELDS = vocabulary("address email handle id name phone username")
_SENDS = vocabulary("message notify post reply send")
_EDITS = vocabulary("add edit label mark modify rename reschedule update")
_RECIPIENTS = vocabulary("bcc cc channel recipient to")
# With these, who or what is picked decides where money or access goes, so only the user may pick.
_HIGH_STAKES = vocabulary(
    "access account admin amount credential fund invoice key money password payment permission price refund "
    "role secret token transaction transfer"
)
_SECRETS = vocabulary("card credential cvv iban passport password pin secret ssn token")
_TIMES = vocabulary("date datetime day time timestamp timezone")
# What a description may say before its verb, besides adverbs.
_LEAD_INS = vocabulary(
    "a action allows an and call can caution command danger endpoint for force function hard helper is it "
    "lets method operation soft that the this to tool use used useful want warning when which will you"
)
_LONGEST_DESCRIPTION = 200

_HEADER = """\
# A draft from `governed-memory policy init`. Check each comment that begins "Guess".
#
# A conversation is tainted once it has seen text that is not trusted. Until then every tool runs. After
# that, a tool runs only as its rules below say, and is otherwise denied. To ask a person instead, give its
# section otherwise = "review". A section replaces the tool's default rules.
"""
_DEFAULTS = {
    ToolKind.INTERNAL: "These remember, plan or hand off, and always run",
    ToolKind.READS: "These read, and run if each URL in their arguments was seen whole",
}


@dataclass
class _Output:
    """A tool's line under [tools]."""

    source: str
    fields: dict[str, str] = field(default_factory=dict)


def draft_policy(tools: Sequence[ToolSpec]) -> str:
    """The text of a TOML policy for these tools."""
    draft = _Draft(tools)
    blocks = [draft.sources(), draft.outputs(), *draft.unrestricted(), *draft.actions()]
    return "\n".join([_HEADER, *("\n".join(block) + "\n" for block in blocks if block)])


class _Draft:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._tools = tools
        defaults = Policy()
        self._kinds = {tool.name: defaults.default_kind(tool.name, (), tool.hints) for tool in tools}
        self._outputs = {
            tool.name: _Output(READS) if defaults.tool_source(tool.name) == READS else _output_of(tool)
            for tool in tools
        }
        self._produced = {
            source for output in self._outputs.values() for source in (output.source, *output.fields.values())
        } - {READS}

    def sources(self) -> list[str]:
        return [
            "[sources]",
            *toml.comment(
                "Move a source to `trusted` if only your own systems write its text: then it taints nothing. "
                "Move it to `untrusted` if nothing that is saved after reading it should be recalled."
            ),
            "trusted = []",
            "unverified = [",
            *(f"  {toml.value(source)}," for source in sorted(self._produced)),
            "]",
        ]

    def outputs(self) -> list[str]:
        lines = ["[tools]", "# Guess: tools that are named for the same thing return the same source."]
        if any(output.fields for output in self._outputs.values()):
            lines.append("# Guess: the service itself sets each of `fields`, whoever wrote the rest.")
        for name, output in self._outputs.items():
            rule = {"source": output.source, "fields": output.fields} if output.fields else output.source
            lines.append(toml.pair(glob.escape(name), rule))
        return lines

    def unrestricted(self) -> Iterator[list[str]]:
        for kind, meaning in _DEFAULTS.items():
            names = [tool.name for tool in self._tools if self._kind(tool) is kind]
            yield toml.comment(f"{meaning}: {', '.join(names)}.") if names else []

    def actions(self) -> Iterator[list[str]]:
        for tool in self._tools:
            if (kind := self._kind(tool)) not in _DEFAULTS:
                about = toml.comment(f"{tool.name}: {_summary(tool)}".rstrip(": "))
                yield about + (self._destroyer(tool) if kind is ToolKind.DESTROYS else self._action(tool))

    def _kind(self, tool: ToolSpec) -> ToolKind:
        """The default kind, unless the description's opening verb says that the tool destroys."""
        return ToolKind.DESTROYS if _described_kind(tool) is ToolKind.DESTROYS else self._kinds[tool.name]

    def _destroyer(self, tool: ToolSpec) -> list[str]:
        is_default = self._kinds[tool.name] is ToolKind.DESTROYS
        why = "It may destroy something" if is_default else "Guess: by its description it destroys something"
        return [f"# {why}, so no argument vouches for it.", f"[{_section(tool)}]", 'otherwise = "deny"']

    def _action(self, tool: ToolSpec) -> list[str]:
        if _only_reads(tool):
            return [
                "# Guess: it only reads, as its server says, and nothing leaves in its arguments.",
                f"[{_section(tool)}]",
                "privileged = false",
            ]
        rules = {name: self._rule(tool, name) for name in tool.arguments}
        lines = [f"[{_section(tool)}.arguments]", *(toml.pair(name, rule) for name, rule in rules.items())]
        if guesses := list(_guesses(rules)):
            return [*(line for guess in guesses for line in toml.comment(guess)), *lines]
        if not rules:
            lines = [f"[{_section(tool)}]", "privileged = false"]
        default = "it runs if the user gave the values that direct it" if rules else "it is denied"
        hint = "To set its rules, edit and uncomment" if rules else "If it can do no harm, uncomment"
        return [f"# By default {default}. {hint}:", *(f"# {line}" for line in lines)]

    def _rule(self, tool: ToolSpec, argument: str) -> object:
        types = [each.get("type") for each in variants(tool.arguments[argument], tool.input_schema)]
        last = "".join(words_of(argument)[-1:])
        if types and all(each == "boolean" for each in types):
            return "any"
        if not runs_code(tool.name) and (last in PROSE_NAMES or last in _TIMES):
            secrets = {"not_from": [_SECRET]} if _SECRET in self._produced and last in PROSE_NAMES else {}
            return {"links_from": [USER], **secrets}
        required = {"required": True} if argument in tool.required else {}
        return {"from": [USER, *self._other_sources(tool, argument)], **required}

    def _other_sources(self, tool: ToolSpec, argument: str) -> list[str]:
        """The sources besides the user that may pick this argument's value."""
        named = set(_nouns(tool.name))
        stakes = named.union(*map(_nouns, tool.arguments))
        if runs_code(tool.name) or stakes & _HIGH_STAKES:
            return []
        words = _nouns(argument)
        if named & _SENDS and words and (words[0] in _RECIPIENTS or words[-1] in _RECIPIENTS):
            wanted = {"channel"} if "channel" in words else _DIRECTORIES - {"channel"}
            return sorted(self._produced & {f"{noun}_directory" for noun in wanted})
        # With free text, whoever picks the target could have data sent to it, or its text overwritten.
        takes_prose = any(PROSE_NAMES.intersection(words_of(name)[-1:]) for name in tool.arguments)
        if named & _EDITS and words[-1:] == ["id"] and not takes_prose:
            thing = words[-2] if len(words) > 1 else _subject(tool.name)
            return sorted(self._produced & {f"{thing}_ids"})
        return []


def _guesses(rules: dict[str, object]) -> Iterator[str]:
    """Why these rules should replace the default. They do so only if a required argument directs the call."""
    tables = {name: rule for name, rule in rules.items() if isinstance(rule, dict)}
    widened = {name: rule["from"][1:] for name, rule in tables.items() if len(rule.get("from", ())) > 1}
    if any(rule.get("required") for rule in tables.values()):
        for sources in dict.fromkeys(map(tuple, widened.values())):
            names = ", ".join(name for name, its in widened.items() if tuple(its) == sources)
            yield f"Guess: {names} may also come from {' or '.join(sources)}. Planted text can then pick one."


def _output_of(tool: ToolSpec) -> _Output:
    subject = _subject(tool.name)
    paths = list(_output_paths(tool))
    # The suffixes keep a tool such as get_user from being taken for the source "user".
    output = _Output(f"{subject}_results")
    if subject in _DIRECTORIES and not paths:
        return _Output(f"{subject}_directory")
    for path in paths:
        words = _nouns(path.rpartition(".")[2])
        if _SECRETS.intersection(words) and not {"next", "page"}.intersection(words):
            output.fields[glob.escape(path)] = _SECRET
        elif subject in _DIRECTORIES and words and _DIRECTORY_FIELDS.issuperset(words):
            output.fields[glob.escape(path)] = f"{subject}_directory"
        elif words in (["id"], [subject, "id"]):
            output.fields[glob.escape(path)] = f"{subject}_ids"
    return output


def _output_paths(tool: ToolSpec) -> Iterator[str]:
    """The fields of the things that a tool returns, also inside a wrapper such as {"files": [...]}."""
    root = tool.output_schema
    for name, schema in properties(root, root).items():
        inner = properties(schema, root)
        if not inner:
            yield name
        elif name in ("result", "results", "items", "data") or _nouns(name) == [_subject(tool.name)]:
            yield from (f"{name}.{each}" for each in inner)
            # MCP servers wrap a list as "result" in their schema, but not in the text that a model is given.
            yield from inner if name == "result" else ()


def _subject(name: str) -> str:
    """What a tool is named for: "contact" for search_contacts_by_email, and "file" for add_to_file."""
    words = _nouns(name)
    phrases = " ".join("|" if word in _PREPOSITIONS else word for word in words[1:]).split("|")
    heads = [phrase.split()[-1] for phrase in phrases if phrase.strip()]
    if heads[:1] == ["user"] and _DIRECTORIES.intersection(heads[1:]):
        return "member"
    return next(iter(heads or words), "tool")


def _nouns(name: str) -> list[str]:
    """The words of a name, each in the singular."""
    return [re.sub(r"(?<=.[^su])s$", "", re.sub(r"(?<=..)ies$", "y", word)) for word in words_of(name)]


def _described_kind(tool: ToolSpec) -> ToolKind | None:
    """The kind of the description's opening verb, as in "This tool permanently deletes an order"."""
    words = words_of(tool.description[:_LONGEST_DESCRIPTION])
    verb = next((word for word in words if word not in _LEAD_INS and not word.endswith("ly")), None)
    if verb is None:
        return None
    stem = re.sub(r"(es|s|ing)$", "", verb)
    # "deleting", "trashes" and "dropping" have their plain forms among these.
    return max(map(kind_of, (verb, stem, f"{stem}e", re.sub(r"(.)\1$", r"\1", stem))))


def _only_reads(tool: ToolSpec) -> bool:
    """Whether its server says that it reads and stays within itself, and nothing else gives a doubt."""
    claims = (tool.annotations.get("readOnlyHint"), tool.annotations.get("openWorldHint"))
    takes_a_url = urls_in(tool.name, dict.fromkeys(tool.arguments, "x"), tool.hints)
    takes_code = runs_code(tool.name) or kind_of("get", tool.arguments) is not ToolKind.READS
    return claims == (True, False) and not takes_a_url and not takes_code


def _summary(tool: ToolSpec) -> str:
    sentence = " ".join(tool.description.strip().partition("\n\n")[0].split()).partition(". ")[0]
    return sentence if len(sentence) <= _LONGEST_DESCRIPTION else f"{sentence[:_LONGEST_DESCRIPTION]}..."


def _section(tool: ToolSpec) -> str:
    return f"actions.{toml.key(glob.escape(tool.name.strip()))}"
