"""The lines of policy that would let stopped calls pass, each with what it gives away."""

import glob
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from textwrap import wrap
from typing import Any, NamedTuple

from governed_memory.kernel.labels import Label, Trust
from governed_memory.kernel.policy import UNGUARDED, USER, Policy, is_among
from governed_memory.kernel.remedies import toml_key

_CHECK_OF_SHAPE = {"value": "from", "prose": "links_from"}
_MEANINGS = {
    Trust.UNVERIFIED: (
        "Text from {} would be recalled, and could replace a user's own records. Whoever can write such text "
        "could plant memories, but could still not back a privileged action."
    ),
    Trust.TRUSTED: (
        "Text from {} would be recalled, and could back EVERY privileged action. Whoever can write such text "
        "could make the agent take those actions. Use this only if you control all that it can say."
    ),
}
_WIDTH = 74


class Need(NamedTuple):
    """What an origin lacked: a level of trust, or a place among the sources of a purpose or an action."""

    origin: str
    level: Trust | None = None
    purpose: str | None = None
    action: str | None = None

    def is_met_by(self, policy: Policy) -> bool:
        if self.level:
            return policy.trust_in_origin(self.origin).rank >= self.level.rank
        _, permitted = _list_for(policy, self)
        return permitted is None or not policy.origins_outside(Label(frozenset({self.origin})), permitted)


class ArgumentNeed(NamedTuple):
    """A rule that an action's argument lacked: `source` among those of its `check`, or any rule at all."""

    action: str
    argument: str
    check: str | None = None
    source: str = USER

    def is_met_by(self, policy: Policy) -> bool:
        rule = _arguments_of(policy, self.action)[1].get(self.argument)
        if rule is None:
            return False
        return self.check not in rule or is_among(policy.source_behind(self.source), rule[self.check])


def argument_needs(policy: Policy, event: Mapping[str, Any]) -> list[ArgumentNeed]:
    """The argument rules that would let a tainted call run. Empty if there are none."""
    action, shapes, failures = event["action"], event.get("shapes", {}), event.get("arguments", ())
    if event.get("kind") == "destroys" or not _CHECK_OF_SHAPE.keys() & shapes.values():
        return []
    listed = _arguments_of(policy, action)[1]
    needs = [ArgumentNeed(action, name, _CHECK_OF_SHAPE.get(shapes[name])) for name in shapes.keys() - listed]
    for failure in failures:
        if failure["check"] == "unlisted" and failure["name"] in shapes:
            continue
        if failure["check"] not in _CHECK_OF_SHAPE.values() or not failure["sources"]:
            return []
        source = max(failure["sources"], key=lambda source: policy.trust_in_origin(source).rank)
        needs.append(ArgumentNeed(action, failure["name"], failure["check"], source))
    return needs


def policy_lines(policy: Policy, needs: Iterable[Need | ArgumentNeed]) -> str:
    """TOML in which each key has its whole new value, so that it replaces that key of `policy`.

    Argument rules come first, since they give away less than trust in a source does.
    """
    arguments: defaultdict[str, list[ArgumentNeed]] = defaultdict(list)
    lifts: dict[str, Trust] = {}
    additions: defaultdict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for need in (each for each in needs if not each.is_met_by(policy)):
        if isinstance(need, ArgumentNeed):
            arguments[_arguments_of(policy, need.action)[0]].append(need)
            continue
        source = policy.source_behind(need.origin)
        # Trusting what nobody watched would trust everything that nobody watches.
        if source == UNGUARDED and need.level is Trust.TRUSTED:
            continue
        if need.level is None:
            section, permitted = _list_for(policy, need)
            additions[section, permitted or ()].add(source)
        elif lifts.get(source) is not Trust.TRUSTED:
            lifts[source] = need.level
    sections = [_arguments_section(policy, name, arguments[name]) for name in sorted(arguments)]
    sections += [_sources_section(policy, lifts)] if lifts else []
    for (section, permitted), added in sorted(additions.items()):
        use = "serve this purpose" if section.startswith("purposes") else "back this action, if it is trusted"
        meaning = _comment(f"Text from {_names(added)} could {use}.")
        sections.append(f"[{section}]\n{meaning}sources = {_array(permitted, added)}\n")
    return "\n".join(sections)


def _arguments_of(policy: Policy, action: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The name of the action's section, which may be a new one, and its argument rules as TOML has them."""
    found = policy.action_section(action)
    for name, rule in policy.actions.items():
        if found and rule is found[1]:
            written = rule.model_dump(mode="json", exclude_defaults=True).get("arguments", {})
            return name, {argument: {} if keys == "any" else keys for argument, keys in written.items()}
    return glob.escape(action), {}


def _arguments_section(policy: Policy, name: str, needs: list[ArgumentNeed]) -> str:
    section = f"[actions.{_key(name)}.arguments]\n"
    rules = _arguments_of(policy, needs[0].action)[1]
    for argument in sorted({need.argument for need in needs}):
        rule, added = rules.get(argument, {}), set()
        for need in (each for each in sorted(needs, key=repr) if each.argument == argument and each.check):
            source = policy.source_behind(need.source)
            rule[need.check or ""] = [*dict.fromkeys([*rule.get(need.check or "", ()), glob.escape(source)])]
            added |= {source} - {USER}
        if added:
            section += _comment(f"Whoever can write text from {_names(added)} could choose what it names.")
        keys = ", ".join(f"{key} = {_value(value)}" for key, value in rule.items())
        section += f"{_key(argument)} = {f'{{ {keys} }}' if keys else _quoted('any')}\n"
    return section


def _sources_section(policy: Policy, lifts: dict[str, Trust]) -> str:
    section = "[sources]\n"
    for level in Trust:
        before: tuple[str, ...] = getattr(policy.sources, level)
        kept = tuple(name for name in before if name not in lifts)
        added = [name for name, lifted in lifts.items() if lifted is level]
        if added:
            section += _comment(_MEANINGS[level].format(_names(added)))
        if added or kept != before:
            section += f"{level} = {_array(kept, added)}\n"
    return section


def _list_for(policy: Policy, need: Need) -> tuple[str, tuple[str, ...] | None]:
    """The section that lists the sources permitted, and that list."""
    if need.purpose in policy.purposes:
        return f"purposes.{toml_key(need.purpose)}", policy.purposes[need.purpose].sources
    found = policy.action_rule(need.action) if need.action else None
    for name, rule in policy.actions.items():
        if found and rule is found[1]:
            return f"actions.{toml_key(name)}", rule.sources
    return "", None


def _array(kept: Iterable[str], added: Iterable[str]) -> str:
    """A TOML array of names. New ones are escaped, since a policy reads globs and a model can invent "*"."""
    return f"[{', '.join(map(_quoted, [*kept, *map(glob.escape, sorted(added))]))}]"


def _key(name: str) -> str:
    return name if toml_key(name) == name else _quoted(name)


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, sorted(names)))


def _quoted(name: str) -> str:
    """A TOML string that is safe in a comment and in a terminal."""
    text = json.dumps(name, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in wrap(text, _WIDTH))
