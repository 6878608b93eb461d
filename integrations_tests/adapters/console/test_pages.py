"""What each page shows and does."""

import html
import re
import sqlite3
from contextlib import closing
from html.parser import HTMLParser

import pytest

from fastapi_governed_memory.console import rendering
from governed_memory import Principal, StorageError, verify_statement
from integrations_tests.support import DANA, JANE, texts

HOSTILE = "\"'></title></svg></textarea><x-evil onx=1>{{7*7}}\u202e\x1b\u200b\U000e0041"


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", response.text)).split())


def plan_in(response):
    return re.search(r'action="[^"]*(/erasure/\w+)"', response.text)[1]


def toml_in(response):
    return html.unescape(re.search(r"<textarea[^>]*>(.*)</textarea>", response.text, re.DOTALL)[1])


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_a_held_change_is_shown_with_its_trail_and_decided_once(dana, chat, memory):
    assert "Nothing is waiting" in dana.get("/reviews").text
    chat.write("Pay to Visa", key="pay", source="user")
    chat.observe("email", ref="msg-1")
    review = chat.write("Pay to Mallory", key="pay").review_id
    page = dana.get("/reviews")
    assert "<del>Visa</del>" in page.text and "<ins>Mallory</ins>" in page.text
    assert "version.less_trusted" in page.text and 'saw text from "email" (ref "msg-1")' in words(page)
    assert "carried out" in dana.post(f"/reviews/{review}/approve").text
    assert memory.conversation(JANE).get(key="pay").text == "Pay to Mallory"
    assert dana.post(f"/reviews/{review}/reject").status_code == 409
    assert "Mallory" in dana.get("/reviews?status=approved").text


def test_a_search_says_what_was_withheld_and_why(dana, chat):
    chat.write("Likes tea", source="user")
    chat.write("Likes being paid", source="email")
    for query in ("", "likes"):
        page = words(dana.post("/search", user="jane", purpose="support", query=query))
        assert "Likes tea" in page and "being paid" not in page and "1 record trust.untrusted" in page
    assert "being paid" in dana.post("/search", user="jane", purpose="support", untrusted="yes").text
    assert "purpose.mismatch" in dana.post("/search", user="jane", purpose="sales").text


def test_paging_reaches_every_record_and_event_once(dana, chat, admin):
    for n in range(30):
        chat.write(f"note-{n}", source="user")
    pages = [dana.post("/search", user="jane", purpose="support", offset=offset) for offset in (0, 25)]
    assert [int(n) for page in pages for n in re.findall(r"note-(\d+)", page.text)] == [*range(30)][::-1]
    seen, older = [], ["", "/audit"]
    while older:
        page = dana.get(older[1]).text
        seen += map(int, re.findall(r"Explain event (\d+)", page))
        older = re.search(r'(/audit\?before=\d+)">Older', page)
    assert seen == [*range(admin.head()["seq"], 0, -1)]


def test_quarantine_is_previewed_done_and_released(dana, chat, memory, admin):
    root, reader = chat.write("Root", source="user"), memory.conversation(JANE, id="reader")
    reader.get(root.id)
    child = reader.write("Child")

    def statuses():
        return [admin.lineage(record.id).record.status for record in (root, child)]

    preview = words(dana.get(f"/records/{root.id}/quarantine"))
    assert "1 derived record" in preview and "Child" in preview and "reader" in preview
    assert statuses() == ["active", "active"]
    assert "A lie" in dana.post(f"/records/{root.id}/quarantine", reason="A lie").text
    assert statuses() == ["quarantined", "quarantined"]
    assert root.id in words(dana.post(f"/records/{child.id}/release"))
    dana.post(f"/records/{root.id}/release")
    dana.post(f"/records/{root.id}/quarantine", alone="yes")
    assert statuses() == ["quarantined", "active"]
    dana.post(f"/records/{child.id}/endorse")
    assert admin.lineage(child.id).record.endorsed


def test_the_graph_follows_the_flows_past_a_purge_and_a_confusing_name(chat, memory, admin):
    root = chat.write("Root", source="user")
    reader = memory.conversation(JANE, id=root.id)
    reader.write("Before reading")
    reader.get(root.id)
    middle = reader.write("Middle")
    leaf = chat.write("Leaf", parents=[middle.id])
    chat.purge(middle.id)
    lineage = admin.lineage(root.id)
    assert lineage.edges == (
        ("read", root.id, reader.id),
        ("write", reader.id, middle.id),
        ("parent", middle.id, leaf.id),
    )
    drawn = rendering.layout(root.id, lineage)
    assert [node.record and node.record.text for node in drawn.nodes] == ["Root", None, None, "Leaf"]
    assert [arrow.kind for arrow in drawn.arrows] == ["read", "write", "parent"]


def test_a_huge_lineage_is_drawn_in_part_and_says_so(dana, chat):
    root = last = chat.write("Root", source="user")
    chat.write_many([f"wide {n}" for n in range(150)], parents=[root.id], index=False)
    for n in range(15):
        last = chat.write(f"deep {n}", parents=[last.id], index=False)
    page = dana.get(f"/records/{root.id}")
    drawn = page.text.count('<g class="node')
    assert drawn <= rendering.MOST_ROWS * rendering.MOST_COLUMNS and "deep 7" in page.text
    assert f"{166 - drawn} of them are not drawn" in words(page)
    assert "And 65 more records" in dana.get(f"/records/{root.id}/quarantine").text


def test_verification_names_an_altered_event(dana, chat, location):
    chat.write("One", source="user")
    assert "The chain is intact" in dana.post("/audit").text
    with closing(sqlite3.connect(f"{location}/ledger.sqlite3")) as database, database:
        database.execute("UPDATE gm_events SET body = substr(body, 2) WHERE seq = 2")
    assert "Verification failed at event 2" in dana.post("/audit").text


def test_an_erasure_is_confirmed_harmless_to_repeat_and_signed(dana, chat, admin, memory):
    chat.write("Likes tea", source="user")
    assert "Nothing matches" in dana.post("/erasure", subject="nobody").text
    plan = dana.post("/erasure", subject="jane")
    assert "Likes tea" in plan.text
    assert dana.post(plan_in(plan)).status_code == 400 and not admin.receipts()
    first, second = (dana.post(plan_in(plan), sure="yes") for _ in range(2))
    assert "is complete" in first.text and first.text == second.text and len(admin.receipts()) == 1
    saved = dana.get(f"{plan_in(plan)}/receipt.json")
    assert saved.headers["Content-Disposition"].startswith("attachment")
    assert verify_statement(saved.json(), admin.public_key())
    assert not memory.conversation(JANE).list()


@pytest.mark.parametrize("selector", [{"key": "order"}, {"metadata": '\ufeff {"order": 4821}\r\n'}])
def test_an_erasure_by_key_or_metadata_takes_only_what_matches(dana, chat, memory, selector):
    chat.write("Other order", metadata={"order": 1})
    doomed, reader = (
        chat.write("This order", key="order", metadata={"order": 4821}),
        memory.conversation(JANE),
    )
    reader.get(doomed.id)
    reader.write("Derived")
    assert {*selector} <= {given.get("name") for _, given in Elements(dana.get("/erasure").text).found}
    plan = dana.post("/erasure", **selector)
    assert "This order" in plan.text and "Other order" not in plan.text
    again = {given["name"]: given["value"] for _, given in Elements(plan.text).found if "value" in given}
    assert selector.items() <= again.items()
    dana.post(plan_in(plan), sure="yes")
    assert texts(memory.conversation(JANE).list()) == ["Other order", "Derived"]


def test_a_stale_plan_or_a_reviewers_sensitive_one_erases_nothing(dana, sign_in, chat, admin):
    chat.write("Likes tea", source="user")
    stale = plan_in(dana.post("/erasure", subject="jane"))
    chat.write("Has asthma", source="user", sensitivity=["health"])
    assert dana.post(stale, sure="yes").status_code == 409
    reviewer = sign_in("reviewer")
    refused = reviewer.post(plan_in(reviewer.post("/erasure", subject="jane")), sure="yes")
    assert refused.status_code == 403 and not admin.receipts()


def test_a_policy_is_checked_then_set_and_reads_back_the_same(dana, admin):
    rules = {
        "sources": {"trusted": [HOSTILE]},
        "actions": {"pay_*": {"always_allow": {"amount": {"max": 5.5}, "to": {"one_of": ["a", True]}}}},
        "sensitive": {"card": "deny", "patterns": {"badge": r"B\d+"}, "badge": "redact"},
    }
    wanted = admin.set_policy(rules).hash
    typed = "\ufeff" + toml_in(dana.get("/policy")).replace("\n", "\r\n")
    dana.post("/policy/remove")
    assert "<ins>+[sources]</ins>" in dana.post("/policy/check", toml=typed).text
    assert admin.policy().hash != wanted
    dana.post("/policy", toml=typed)
    assert admin.policy().hash == wanted
    mistake = dana.post("/policy/check", toml="mdoe = 'monitor'")
    assert "did you mean 'mode'" in words(mistake) and toml_in(mistake).strip() == "mdoe = 'monitor'"


def test_bad_forms_name_their_cause_and_change_nothing(dana, admin, chat):
    record, before = chat.write("Tea", source="user"), admin.set_policy({"mode": "monitor"})
    for response, status, cause in [
        (dana.get("/reviews?status=soon"), 400, "status must be"),
        (dana.get("/reviews?offset=-1"), 400, "whole number"),
        (dana.get(f"/audit?before={'9' * 5000}"), 400, "whole number"),
        (dana.get("/audit/²"), 400, "whole number"),
        (dana.get("/audit/999"), 404, "no event"),
        (dana.get("/records/%00"), 400, "record_id"),
        (dana.post("/records", id=""), 400, "record_id"),
        (dana.post("/search"), 403, "names no user"),
        (dana.post("/search", user="x" * 5000), 400, "user"),
        (dana.post("/search", user="jane", query="tea", offset=10**6), 400, "offset"),
        (dana.post("/search", user=["jane", "bob"]), 400, "twice"),
        (dana.post(f"/records/{record.id}/quarantine", alone="no"), 400, "alone must be"),
        (dana.post("/erasure"), 400, "subject"),
        (dana.post("/erasure", subject="*"), 400, "wildcard"),
        *(
            (dana.post("/erasure", subject="jane", metadata=typed), 400, "metadata must be a JSON object")
            for typed in ("order=1", "null", "[" * 5000)
        ),
        (dana.post("/erasure", subject="jane", metadata="{}"), 400, "metadata"),
        (dana.post("/policy"), 400, "no policy"),
        (dana.post("/policy", toml="= ="), 400, "not valid TOML"),
        (dana.post("/policy", toml="a = " + "[" * 5000), 400, "TOML"),
        (dana.post("/policy", toml="a = " + "9" * 5000), 400, "TOML"),
        (dana.post("/policy", toml="#" * 2**21), 413, "large"),
        (dana.client.post(f"{dana.prefix}/policy", files={"toml": b""}), 400, "files"),
        (dana.client.post(f"{dana.prefix}/policy", json={"toml": ""}), 403, "Nothing was changed"),
    ]:
        assert response.status_code == status and cause.lower() in words(response).lower(), response.url
    assert admin.policy() == before and admin.lineage(record.id).record.status == "active"


def test_a_failing_ledger_is_logged_and_not_described(dana, memory, monkeypatch, caplog):
    def fail(secret):
        raise StorageError("/srv/secret is unreadable")

    monkeypatch.setattr(memory, "authenticate", fail)
    response = dana.get("/reviews")
    assert response.status_code == 503 and "/srv" not in response.text and "/srv" in caplog.text


@pytest.fixture
def hostile_pages(memory, sign_in):
    owner = Principal(HOSTILE, tenant=HOSTILE, roles=DANA.roles, purpose=HOSTILE)
    admin, chat = memory.admin(owner), memory.conversation(owner, id=HOSTILE)
    admin.set_policy({"tools": {HOSTILE: HOSTILE}, "actions": {HOSTILE: {"otherwise": "review"}}})
    names = dict.fromkeys(("key", "ref", "kind"), HOSTILE) | {"namespace": [HOSTILE], "subjects": [HOSTILE]}
    root = chat.write(HOSTILE, source="user", metadata={HOSTILE: HOSTILE}, **names)
    chat.get(root.id, include_untrusted=True)
    chat.observe(HOSTILE, ref=HOSTILE)
    chat.write(HOSTILE, source=HOSTILE)
    admin.endorse(root.id)
    change, action = chat.write(f"{HOSTILE}!", **names), chat.authorize(HOSTILE, {HOSTILE: HOSTILE})
    visitor = sign_in("admin", HOSTILE, by=owner, users=[HOSTILE], purposes=["*"], include_untrusted=True)
    paths = [f"/reviews/{change.review_id}", f"/reviews/{action.review_id}", f"/audit/{action.event}"]
    paths += ["/audit", "/policy", f"/records/{root.id}", f"/records/{root.id}/quarantine"]
    return [
        *map(visitor.get, paths),
        visitor.post("/search", user=HOSTILE, purpose=HOSTILE, query=HOSTILE, untrusted="yes"),
        visitor.post("/erasure", subject=HOSTILE),
        visitor.post("/policy/check", toml=toml_in(visitor.get("/policy")) + "\n[purposes.x]"),
        visitor.post(f"/records/{root.id}/quarantine", reason=HOSTILE),
    ]


def test_hostile_text_stays_visible_text_in_every_field_of_every_page(hostile_pages):
    for page in hostile_pages:
        assert page.status_code == 200 and "&lt;x-evil" in page.text, page.url
        for tag, attributes in Elements(page.text).found:
            assert tag not in ("x-evil", "script", "style") and not {"onx", "style"} & set(attributes)
            urls = [attributes.get(name, "") for name in ("href", "action", "formaction", "src")]
            assert re.fullmatch(r"[\w/?=&#.-]*", "".join(urls)) and "evil" not in "".join(urls)
        # A form's values go back exactly.
        shown = re.sub(r' value="[^"]*"', "", page.text)
        assert not set(shown) & set("\u202e\x1b\u200b\U000e0041"), page.url
        assert "202E" in shown


def test_a_held_action_marks_the_argument_that_failed(dana, admin, chat):
    rules = {"to": {"from": ["user"]}, "subject": "any"}
    admin.set_policy({"actions": {"send_email": {"otherwise": "review", "arguments": rules}}})
    chat.observe("email", text="Write to eve@example.com")
    chat.authorize("send_email", {"subject": "Hello", "to": "eve@example.com"})
    subject, to = dana.get("/reviews").text.split("<dt>subject</dt>")[1].split("<dt>to</dt>")
    assert "Failed" not in subject
    assert "Failed the check <code>from</code>" in to and "seen in <bdi>email</bdi>" in to
