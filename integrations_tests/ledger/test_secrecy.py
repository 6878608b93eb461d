import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from governed_memory import GovernedMemoryError
from integrations_tests.support import DANA, JANE, KEY, hashed_words

MARK = "zqxmarker"


def files(location):
    return b"".join(path.read_bytes() for path in Path(location).glob("*")) if "://" not in location else b""


def cells(tables):
    values = (value for rows in tables.values() for row in rows for value in row)
    return b"\n".join(value if isinstance(value, bytes) else str(value).encode() for value in values)


def test_nothing_a_user_wrote_is_left_in_clear(open_memory, location, dump, spans, caplog):
    def embedder(texts):
        if "fail" in texts[0]:
            raise ValueError(texts[0])
        return hashed_words(texts)

    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy.engine")
    policy = {"actions": {"refund": {"otherwise": "review"}}}
    memory = open_memory(policy, embedder=embedder, tracer_provider=spans.provider, exact_below=0)
    jane, admin = replace(JANE, user=MARK), memory.admin(replace(DANA, user=f"{MARK} admin"))
    chat = memory.conversation(jane, id=MARK)
    fields = {"key": MARK, "namespace": [MARK], "ref": MARK, "subjects": [MARK], "metadata": {MARK: MARK}}
    vector = np.tile(np.float32([0.125, -0.125]), 32)
    record = chat.write(MARK, **fields, kind=MARK, index=f"{MARK} indexed", vector=vector)
    memory.warm(jane)
    assert chat.search(MARK, filter={MARK: MARK}, namespace=MARK)[0].record == record
    chat.state.put(MARK, MARK.encode(), namespace=MARK)
    chat.observe("email", ref=MARK, text=MARK)
    chat.guard.screen([MARK], source="web")
    assert chat.write(f"{MARK} again", **fields).status == "held"
    admin.approve(chat.authorize("refund", {MARK: MARK}).review_id)
    admin.quarantine(record.id, reason=MARK)
    chat.delete_by_ref(MARK)
    errors = []
    for failing in (
        lambda: memory.conversation(JANE, id=MARK),
        lambda: memory.conversation(jane, continues=f"no {MARK}"),
        lambda: chat.write(MARK, **fields, if_version=9),
        lambda: chat.write(MARK, audience="tenant"),
        lambda: chat.write(MARK, parents=[MARK]),
        lambda: chat.write(MARK, at=MARK),
        lambda: chat.write(MARK, metadata={MARK: {MARK}}),
        lambda: chat.write(f"fail {MARK}"),
        lambda: chat.search(MARK, filter={MARK: {"$in": MARK}}),
        lambda: admin.quarantine(MARK, reason=MARK),
    ):
        with pytest.raises(GovernedMemoryError) as caught:
            failing()
        errors.append(f"{caught.value} {caught.value!r}")
    places = {
        "errors": str(errors).encode(),
        "events": repr(admin.events()).encode(),
        "spans": "".join(span.to_json() for span in spans.get_finished_spans()).encode(),
        "open files": files(location),
        "columns": cells(dump()),
    }
    memory.close()
    places |= {"closed files": files(location), "logs": caplog.text.encode()}
    secrets = [MARK.encode(), MARK.encode().hex().encode(), vector[:4].tobytes(), KEY.encode()]
    assert [name for name, content in places.items() if any(secret in content for secret in secrets)] == []
    # The tenant's name is in clear, which shows that these searches can find something.
    assert all(b"acme" in places[name] for name in ("events", "spans", "columns"))
    assert "://" in location or b"acme" in places["closed files"]


def test_purge_zeroes_the_keys_of_every_version(memory, chat, location, sql, engine):
    old, new, kept = (chat.write(text, key=key) for text, key in ["ak", "bk", "cz"])
    before = dict(sql("SELECT owner, wrapped FROM gm_keys"))
    chat.purge(new.id)
    after = dict(sql("SELECT owner, wrapped FROM gm_keys"))
    assert after == before | {record.id: bytes(len(before[record.id])) for record in (old, new)}
    whole = "SELECT id FROM gm_records WHERE COALESCE(content, state, vector) IS NOT NULL"
    assert sql(whole) == [(kept.id,)]
    engine.dispose()
    memory.close()
    if "://" not in location:
        assert [before[record.id] in files(location) for record in (old, new, kept)] == [False, False, True]
