"""What a record carries of where its values came from, so that they keep their source through memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from governed_memory.kernel.evidence import UNKNOWN, Channel, Evidence, Note, Way
from governed_memory.kernel.labels import Standing, Status, Trust
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.values import BOUNDARY, as_text, identifiers, phrase, values_in

MAX_PAIRS = 64


@dataclass(frozen=True)
class Pair:
    """A value in a record, and the source where the record's writer saw it. Stored under these field names.

    Attributes:
        value: Empty for the secrets of `source` that could not be kept.
        secret: It is kept for `not_from`, and vouches for nothing.
    """

    value: str
    source: str
    secret: bool = False


def pairs_for(
    policy: Policy, evidence: Evidence, parts: object, earlier: Iterable[Pair] = ()
) -> tuple[Pair, ...]:
    """The pairs of a record: its secrets first, then its identifiers from trusted sources, then the rest.

    Args:
        parts: All that the record says, as JSON data.
        earlier: Those that it inherits, or has already if the write is a repeat.
    """
    found = dict.fromkeys(earlier)
    if not evidence.is_blank:
        text = "\n".join(as_text(value) for _, value in values_in(parts))
        found |= dict.fromkeys(_secrets(policy, evidence, text))
        found |= {
            Pair(each, source): None for each in identifiers(text) for source in evidence.sources_of(each)
        }
    secrets = [pair for pair in found if pair.secret]
    if len(secrets) > MAX_PAIRS:
        secrets = list(dict.fromkeys(Pair("", each.source, secret=True) for each in secrets))
    vouching = [pair for pair in found if not pair.secret]
    vouching.sort(key=lambda pair: policy.trust_in_origin(pair.source) is not Trust.TRUSTED)
    return (*secrets, *vouching[: max(0, MAX_PAIRS - len(secrets))])


def pairs_of_parent(pairs: Iterable[Pair], *, restores_own: bool) -> tuple[Pair, ...]:
    """A record inherits its parents' secrets. A user's rollback of their own version inherits every pair."""
    return tuple(pair for pair in pairs if pair.secret or restores_own)


def pairs_for_reader(pairs: Iterable[Pair], standing: Standing, *, is_own: bool, expired: bool) -> list[Pair]:
    """Secrets reach every reader. The rest vouch only to their writer's user, while the record is current."""
    is_current = standing.status is Status.ACTIVE and not (expired or standing.quarantines)
    return [pair for pair in pairs if pair.secret or (is_own and is_current)]


def notes_of_pairs(pairs: Iterable[Pair]) -> list[Note]:
    found: dict[Channel, set[bytes]] = defaultdict(set)
    for pair in pairs:
        channel = Channel(Way.UNVOUCHED if pair.secret else Way.RECALLED, pair.source)
        found[channel].add(phrase(pair.value) if pair.value else UNKNOWN)
    return [Note(channel, tuple(sorted(phrases))) for channel, phrases in found.items()]


def _secrets(policy: Policy, evidence: Evidence, text: str) -> Iterator[Pair]:
    if not evidence.is_complete:
        yield from (Pair("", source, secret=True) for source in policy.secret_sources)
    for channel, value in evidence.copied(text, policy.secret_sources):
        yield Pair(value.replace(BOUNDARY, b"").decode(errors="replace"), channel.source, secret=True)
