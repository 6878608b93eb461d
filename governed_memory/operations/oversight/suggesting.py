"""The lines of policy that would let stopped traffic pass, each with what it gives away."""

import glob
import json
from collections import defaultdict
from collections.abc import Iterable
from textwrap import wrap
from typing import NamedTuple

from governed_memory.kernel.gates.remedies import toml_key
from governed_memory.kernel.labels import Label, Trust
from governed_memory.kernel.policy import UNGUARDED, Policy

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


def policy_lines(policy: Policy, needs: Iterable[Need]) -> str:
    """TOML in which each key has its whole new value, so that it replaces that key of `policy`."""
    lifts: dict[str, Trust] = {}
    additions: defaultdict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for need in needs:
        source = policy.source_behind(need.origin)
        # Trusting what nobody watched would trust everything that nobody watches.
        if need.is_met_by(policy) or (source == UNGUARDED and need.level is Trust.TRUSTED):
            continue
        if need.level is None:
            section, permitted = _list_for(policy, need)
            additions[section, permitted or ()].add(source)
        elif lifts.get(source) is not Trust.TRUSTED:
            lifts[source] = need.level
    sections = [_sources_section(policy, lifts)] if lifts else []
    for (section, permitted), added in sorted(additions.items()):
        use = "serve this purpose" if section.startswith("purposes") else "back this action, if it is trusted"
        meaning = _comment(f"Text from {_names(added)} could {use}.")
        sections.append(f"[{section}]\n{meaning}sources = {_array(permitted, added)}\n")
    return "\n".join(sections)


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
    """A policy reads names as globs, and a model can make up a tool called "*"."""
    return f"[{', '.join(map(_quoted, [*kept, *map(glob.escape, sorted(added))]))}]"


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, sorted(names)))


def _quoted(name: str) -> str:
    """A TOML string that is safe in a comment and in a terminal."""
    text = json.dumps(name, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in wrap(text, _WIDTH))
