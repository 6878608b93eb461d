"""A second hop through a hub, and a search by someone in 200 teams, each beside a plain search."""

from benchmarks.harness import race
from benchmarks.speed import corpus, stores
from benchmarks.speed.rows import compared
from governed_memory import GovernedMemory, Principal

K, ROUNDS, TEAMS, EACH = 10, 100, 200, 10
QUERIES = [corpus.query(number) for number in range(ROUNDS)]
NAMES = [f"t{number}" for number in range(TEAMS)]


def member(tenant, teams=NAMES):
    return Principal("reader", tenant=tenant, teams=teams)


def build(root, scale, vectors):
    def fill(folder):
        with GovernedMemory(folder, embedder=vectors, scanners=[]) as memory:
            edges = [f"Acme {corpus.text(number)}" for number in range(scale // 10)]
            memory.conversation(Principal("hub")).write_many(edges, source="user")
            audiences = {
                "plain": lambda number: "user",
                "lists": lambda number: [f"team:{NAMES[(number + step) % TEAMS]}" for step in (0, 7)],
                "spaces": lambda number: f"team:{NAMES[number % TEAMS]}",
            }
            for tenant, audience in audiences.items():
                items = [{"text": corpus.text(n), "audience": audience(n)} for n in range(TEAMS * EACH)]
                memory.conversation(member(tenant)).write_many(items, source="system")

    return stores.built(root / f"links-{scale}", fill)


def run(root, scale, vectors):
    with GovernedMemory(build(root, scale, vectors), embedder=vectors) as memory:

        def searching(principal, **options):
            memory.warm(principal)
            chat = memory.conversation(principal)
            return lambda number: chat.search(QUERIES[number], K, **options)

        contenders = {
            "hops=1": searching(Principal("hub")),
            "hops=2": searching(Principal("hub"), hops=2),
            "one space": searching(member("plain", ())),
            "lists of readers": searching(member("lists")),
            "a space for each team": searching(member("spaces")),
        }
        race(contenders, 10)
        times = race(contenders, ROUNDS)
    yield compared(f"Search through a hub of {scale // 10:,} records", times, "hops=2", "hops=1", 1 / 3)
    work = f"Search of {TEAMS * EACH:,} records by someone in {TEAMS} teams"
    yield compared(work, times, "lists of readers", "one space", 1 / 3)
    yield compared(work, times, "a space for each team", "one space", 1 / 3)
