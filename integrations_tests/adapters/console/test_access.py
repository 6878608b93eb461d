"""Who gets in, and what a request must carry."""

import html
import re
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from governed_memory import GovernedMemory, IdentityError, Policy, Principal
from integrations_tests.erasure.support import note_chroma
from integrations_tests.support import BOB, DANA, JANE, hashed_words

SESSION = "governed_memory_session"
REVIEWER, AUDITOR = {"reviewer", "admin"}, {"auditor", "admin"}
# In an order in which each can succeed.
ANYONE = {"", *REVIEWER, *AUDITOR}
VIEWS = [
    ("/reviews", REVIEWER),
    ("/records", REVIEWER),
    ("/search", ANYONE),
    ("/graph", ANYONE),
    ("/audit", AUDITOR),
    ("/audit/verify", AUDITOR),
    ("/receipts", REVIEWER | AUDITOR),
    ("/policy/check", REVIEWER | AUDITOR),
]
ROUTES = [
    *(
        (method, path, roles)
        for path, roles in VIEWS
        for method in ("POST", "GET")
        if (method, path) != ("GET", "/records")
    ),
    ("GET", "/records", ANYONE),
    ("GET", "/problem", ANYONE),
    ("GET", "/reviews/next", REVIEWER),
    ("GET", "/reviews/{review}", REVIEWER),
    ("POST", "/reviews/several", REVIEWER),
    ("POST", "/reviews/{review}/approve", REVIEWER),
    ("POST", "/reviews/several/approve", REVIEWER),
    ("POST", "/reviews/{other_review}/reject", REVIEWER),
    ("POST", "/reviews/several/reject", REVIEWER),
    ("POST", "/records/find", REVIEWER),
    ("GET", "/records/{record}", REVIEWER),
    ("GET", "/records/{record}/quarantine", REVIEWER),
    ("POST", "/records/{record}/quarantine", REVIEWER),
    ("GET", "/quarantines", REVIEWER),
    ("POST", "/records/{record}/release", REVIEWER),
    ("POST", "/records/{record}/endorse", REVIEWER),
    *(("GET", f"/audit/{file}", AUDITOR) for file in ("chain.jsonl", "head.json", "public.key")),
    ("GET", "/audit/1", REVIEWER | AUDITOR),
    ("GET", "/erasure", REVIEWER | AUDITOR),
    ("POST", "/erasure/export", {"admin"}),
    ("POST", "/erasure", REVIEWER),
    ("GET", "/erasure/plans/{plan}", REVIEWER),
    ("POST", "/erasure/plans/{plan}", REVIEWER),
    ("POST", "/erasure/{plan}", REVIEWER),
    ("POST", "/erasure/{receipt}/forget-chroma", {"admin"}),
    ("GET", "/erasure/{receipt}", REVIEWER | AUDITOR),
    ("GET", "/erasure/{receipt}/receipt.json", REVIEWER | AUDITOR),
    ("GET", "/policy", REVIEWER | AUDITOR),
    ("POST", "/policy", {"admin"}),
    ("POST", "/sign-out", ANYONE),
]


@pytest.fixture
def ids(memory, chat, admin):
    record = chat.write("Likes oolong", source="user")
    chat.write_many([{"text": "Old", "key": key} for key in "ab"], source="user")
    held = chat.write_many([{"text": "New oolong", "key": key} for key in "ab"], source="email")
    for person in (BOB, replace(BOB, user="sam")):
        memory.conversation(person).write("Leaving", source="user")
    receipt = admin.erase(admin.plan_erasure(subject="sam").id, idempotency_key="1")
    note_chroma(memory, "old")
    return SimpleNamespace(
        record=record.id,
        review=held[0].review_id,
        other_review=held[1].review_id,
        plan=admin.plan_erasure(subject="bob").id,
        receipt=receipt.plan,
    )


def call(visitor, ids, method, path, **changes):
    path = path.format(**vars(ids))
    form = {
        "reasons": "1",
        "id": ids.record,
        "subject": "jane",
        "user": "jane",
        "sure": "yes",
        "chroma": "old",
        "toml": "",
    }
    form |= {"ticked": ids.other_review if path.endswith("reject") else ids.review, "checked": Policy().hash}
    return visitor.get(path) if method == "GET" else visitor.post(path, **form | changes)


def test_the_table_has_every_route(stranger):
    console = stranger().client.app.routes[0].app.app
    routes = {(method, route.path) for route in console.routes for method in getattr(route, "methods", ())}
    served = {(method, re.sub(r"{\w+}", "_", path)) for method, path in routes if method != "HEAD"}
    listed = {(method, re.sub(r"{\w+}|1", "_", path)) for method, path, _ in ROUTES}
    reached_by_redirect = {("GET", "/"), ("GET", "/reviews/several")}
    assert served - listed == {("GET", "/sign-in"), ("POST", "/sign-in"), *reached_by_redirect}


@pytest.mark.parametrize("role", ["", "reviewer", "auditor", "admin"])
def test_each_role_gets_the_kernels_answer(sign_in, ids, role):
    visitor = sign_in(*filter(None, [role]))
    assert visitor.get("/").status_code == 200
    for method, path, allowed in ROUTES:
        response = call(visitor, ids, method, path)
        assert response.status_code == (200 if role in allowed else 403), (method, path)
        if role not in allowed:
            assert "role.required" in response.text and "or its key" in response.text
            assert "oolong" not in response.text


def test_nothing_is_served_or_changed_without_a_session(stranger, ids, admin):
    visitor, head = stranger(), admin.head()["seq"]
    visitor.read_token("/sign-in")
    for method, path, _ in ROUTES:
        assert call(visitor, ids, method, path).url.path.endswith("/sign-in"), (method, path)
    assert admin.head()["seq"] == head


def test_every_form_needs_its_own_sessions_token_and_origin(dana, sign_in, ids, admin):
    forgeries = [{"csrf": token} for token in (None, "", "é", sign_in("admin").token)]
    forgeries += [{"headers": {"Sec-Fetch-Site": site}} for site in ("cross-site", "same-site")]
    head = admin.head()["seq"]
    for path in (path for method, path, _ in ROUTES if method == "POST"):
        for forgery in forgeries:
            response = call(dana, ids, "POST", path, **forgery)
            assert response.status_code == 403 and "another site" in response.text, (path, forgery)
    assert admin.head()["seq"] == head
    assert dana.get(f"/reviews/{ids.review}/approve").status_code == 405


def test_signing_in_needs_the_token_too(stranger, admin):
    visitor, secret = stranger(), admin.create_key(roles=["admin"]).secret
    visitor.token = ""
    assert visitor.post("/sign-in", key=secret).status_code == 403
    visitor.read_token("/sign-in")
    for forgery in ({"csrf": None}, {"csrf": "0" * 64}, {"headers": {"Sec-Fetch-Site": "same-site"}}):
        assert visitor.post("/sign-in", key=secret, **forgery).status_code == 403
    assert SESSION not in visitor.client.cookies
    assert visitor.post("/sign-in", key=f" {secret}\r\n").url.path.endswith("/reviews")


@pytest.mark.parametrize("has_old_cookie", [False, True])
def test_signing_in_leads_to_the_link_that_was_opened(stranger, admin, ids, has_old_cookie):
    visitor, link = stranger(), f"/reviews/{ids.other_review}?status=open"
    page = visitor.get(link, headers={"Cookie": f"{SESSION}=ended"} if has_old_cookie else {})
    visitor.token, wanted = (
        re.search(f'name="{name}" value="([^"]+)', page.text)[1] for name in ("csrf", "next")
    )
    assert f'value="{link}"' in visitor.post("/sign-in", key="mistyped", next=wanted).text
    landed = visitor.post("/sign-in", key=admin.create_key(roles=["reviewer"]).secret, next=wanted)
    assert str(landed.url).endswith(visitor.prefix + link)


@pytest.mark.parametrize(
    "wanted", ["//elsewhere.test", "https://elsewhere.test", "/\\elsewhere.test", "/../x"]
)
def test_signing_in_leads_nowhere_else(stranger, admin, wanted):
    visitor = stranger("")
    visitor.read_token("/sign-in")
    form = {"csrf": visitor.token, "key": admin.create_key(roles=["admin"]).secret, "next": wanted}
    assert visitor.client.post("/sign-in", data=form, follow_redirects=False).headers["location"] == "/"


@pytest.mark.parametrize("role", ["", "reviewer", "auditor", "admin"])
def test_no_role_is_offered_a_link_that_refuses_it(sign_in, ids, role):
    visitor = sign_in(*filter(None, [role]))
    pages, shapes = [visitor.get("/"), visitor.post("/search", user="jane", purpose="support")], set()
    for page in pages:
        assert page.status_code == 200, page.url
        for link in map(html.unescape, re.findall(r'<a [^>]*href="(/[^"]+)', page.text)):
            if (shape := re.sub(r"view=.*", "view", link)) not in shapes and len(pages) < 150:
                shapes.add(shape)
                pages.append(visitor.client.get(link))
    assert len(pages) > 3


def test_every_form_is_answered_by_a_redirect_with_no_text_in_it(dana, ids):
    for method, path, _ in ROUTES:
        if method == "POST" and path != "/erasure/export":
            for mistake in ({}, {"id": "jane", "sure": "jane"}) if path != "/sign-out" else ({},):
                first = call(dana, ids, method, path, **mistake).history[0]
                assert first.status_code == 303 and "=jane" not in first.headers["location"], path


def test_a_search_in_a_link_opens_only_in_its_own_session(dana, stranger, ids):
    link, later = dana.post("/records", user="jane").url, stranger()
    later.sign_in(dana.key.secret)
    assert "oolong" in dana.client.get(link).text
    assert "another session" in later.client.get(link).text and "oolong" not in later.client.get(link).text
    assert "Approved" not in dana.get("/records?notice=Approved&alert=Approved").text


def test_another_tenants_ids_look_like_none(sign_in, ids, admin):
    outsider = sign_in("admin", by=replace(DANA, tenant="globex"))
    unknown = SimpleNamespace(**{name: id[:-4] + "0000" for name, id in vars(ids).items()})
    head = admin.head()["seq"]
    for method, path, _ in ROUTES:
        if "{" in path or path in ("/records/find", "/reviews/several"):
            theirs, nobodys = call(outsider, ids, method, path), call(outsider, unknown, method, path)
            assert (theirs.status_code, theirs.text) == (404, nobodys.text), path
    assert admin.head()["seq"] == head


@pytest.mark.parametrize(
    ("form", "rule"),
    [
        ({"user": "bob"}, "credential.user"),
        ({"user": "jane", "purpose": "marketing"}, "credential.purpose"),
        ({"user": "jane", "untrusted": "yes"}, "credential.option"),
    ],
)
def test_a_search_stays_within_the_key(sign_in, ids, form, rule):
    visitor = sign_in("admin", users=["jane", "ann"], purposes=["support"])
    assert "Likes oolong" in visitor.post("/search", user="jane").text
    refused = visitor.post("/search", **form)
    assert refused.status_code == 403 and rule in refused.text
    assert "oolong" not in refused.text and "Leaving" not in refused.text


def test_another_process_serves_the_session_until_the_key_is_revoked(dana, stranger, open_memory, admin):
    elsewhere = stranger(memory=open_memory())
    elsewhere.client.cookies, elsewhere.token = dana.client.cookies, dana.token
    assert "intact" in elsewhere.post("/audit/verify").text
    admin.revoke_key(dana.key.id)
    for visitor in (elsewhere, dana):
        response = visitor.post("/audit")
        assert response.status_code == 403 and "API key" in response.text
        assert SESSION not in visitor.client.cookies


def test_the_cookie_is_no_key_and_a_key_is_no_cookie(dana, stranger, memory):
    cookie = dana.client.cookies[SESSION].strip('"')
    assert dana.key.secret not in cookie
    with pytest.raises(IdentityError):
        memory.authenticate(cookie)
    values = (cookie, dana.key.secret, cookie[:-9], "\xe9")
    sent = [{"Cookie": f"{SESSION}={value}".encode("latin-1")} for value in values]
    assert [stranger().get("/reviews", headers=each).status_code for each in sent] == [200, 403, 403, 403]
    with GovernedMemory(":memory:", embedder=hashed_words) as other:
        assert "session has ended" in stranger(memory=other).get("/reviews", headers=sent[0]).text


@pytest.mark.parametrize(("hours", "status"), [(11, 200), (13, 403)])
def test_a_session_lasts_twelve_hours(dana, clock, hours, status):
    clock.now += timedelta(hours=hours)
    assert dana.get("/reviews").status_code == status


def test_a_session_ends_with_its_keys_time_or_by_signing_out(sign_in, dana, clock):
    brief = sign_in("admin", expires=timedelta(hours=1))
    clock.now += timedelta(hours=2)
    assert brief.get("/reviews").status_code == 403
    dana.post("/sign-out")
    assert dana.get("/reviews").url.path.endswith("/sign-in")


@pytest.mark.parametrize("by_cookie", [False, True])
def test_failed_sign_ins_are_throttled(stranger, by_cookie):
    visitor = stranger()
    visitor.read_token("/sign-in")
    responses = [
        visitor.get("/reviews", headers={"Cookie": f"{SESSION}=wrong-{n}"})
        if by_cookie
        else visitor.post("/sign-in", key=f"wrong-{n}")
        for n in range(11)
    ]
    assert [response.status_code for response in responses] == [403] * 10 + [429]
    assert int(responses[-1].headers["Retry-After"]) > 0 and "wrong-" not in responses[-1].text


@pytest.mark.parametrize(("prefix", "scheme"), [("", "http"), ("/a/b", "https")])
def test_the_cookie_and_every_link_stay_under_the_prefix(stranger, admin, ids, prefix, scheme):
    visitor, secret = stranger(prefix, f"{scheme}://testserver"), admin.create_key(roles=["admin"]).secret
    page = visitor.sign_in(secret)
    flags = set(page.history[0].headers["set-cookie"].split("; ")[1:])
    assert flags == {
        "HttpOnly",
        "SameSite=strict",
        f"Path={prefix or '/'}",
        *["Secure"] * (scheme == "https"),
    }
    assert secret not in page.text
    assert all(link.startswith(f"{prefix}/") for link in re.findall(r'action="([^"]+)', page.text))
    for link in set(re.findall(r'(?:href|src)="([^"#]+)', page.text)):
        assert visitor.client.get(link.replace("&amp;", "&")).status_code == 200, link


def test_every_answer_forbids_scripts_framing_and_caching(dana):
    responses = [dana.get(path) for path in ("/reviews", "/nowhere", "/static/console.css", "/sign-in")]
    for response in (*responses, dana.get("/", follow_redirects=False), dana.post("/audit", csrf=None)):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "script-src" not in policy and "unsafe" not in policy
        assert response.headers["Cache-Control"] == "no-store"


def test_browsing_never_joins_the_host_applications_conversation(dana, memory, ids, admin):
    console = dana.client.app

    async def host(scope, receive, send):
        with memory.conversation(Principal("zoe", tenant="acme")):
            await console(scope, receive, send)

    client = type(dana.client)(host, cookies=dana.client.cookies)
    for _ in range(2):
        form = {"csrf": dana.token, "user": JANE.user, "purpose": JANE.purpose}
        assert "Likes oolong" in client.post(f"{dana.prefix}/search", data=form).text
    assert admin.events(last=1)[0].body["adapter"] == "console"
    (reader,) = admin.lineage(ids.record).conversations
    assert reader.startswith("console-")
