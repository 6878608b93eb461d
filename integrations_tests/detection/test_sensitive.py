import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import governed_memory
from governed_memory import InvalidInput, load_policy
from governed_memory.detection.sensitive import SensitiveData

# Put together here, so that no tool takes this file for a leak.
TAIL = "a1B2c3D4e5" * 4
PEM = "-----BEGIN RSA PRIVATE " + "KEY-----\nMIIBOgIBAAJBAK\n-----END RSA PRIVATE KEY-----"


def found(text, **rules):
    [findings] = SensitiveData(load_policy({"sensitive": rules})).scan([text])
    return [(kind, text[start:end]) for kind, (start, end) in findings]


@pytest.mark.parametrize(
    ("kind", "value", "around"),
    [
        ("email", "jane.o'neil+shop@mail.example.co.uk", "Write to '{}'."),
        ("email", "josé@example.es", "<{}>"),
        ("email", "li@example.cn", "邮箱是{}谢谢"),
        ("email", "ｊａｎｅ＠ｅｘａｍｐｌｅ．ｃｏｍ", "To {}"),
        ("email", "ja\u200bne@exam\u00adple.com", "\ufeffTo\u200b \u200b{}\u200b now"),
        ("phone", "+44 20 7946 0958", "Office: {}."),
        ("phone", "+14155552671", "{}"),
        ("phone", "+49 (0)30 901820", "{}"),
        ("phone", "+1 (415) 555-2671", "{} 24 hours a day"),
        ("phone", "(415) 555-2671", "Room 12 {}"),
        ("phone", "415-555-2671", "Room 12 {} 9 to 5"),
        ("phone", "415.555.2671", "Try {}."),
        ("phone", "1-800-555-0199", "Try {}."),
        ("phone", "555-123-4567", "Call me at {}"),
        ("phone", "4155552671", "phone_number: {}"),
        ("phone", "+33\u00a01\u00a042\u00a068\u00a053\u00a000", "Au {}"),
        ("card", "4111 1111 1111 1111", "Since 2024 {} 123 12/28"),
        ("card", "5555-5555-5555-4444", "Pay with {}."),
        ("card", "378282246310005", "jane,{},12"),
        ("card", "3782 822463 10005", "{}"),
        ("card", "４１１１　１１１１　１１１１　１１１１", "卡号{}。"),
        ("card", "4111\u200b1111\u200b1111\u200b1111", "a\u200b\u200b {} b"),
        ("card", "4111 1111 1111 1111", "Use this card for my order {}"),
        ("card", "5555 5555 5555 4444", "Credit card for booking: {}"),
        ("card", "4111-1111-1111-1111", "Visa to pay the invoice: {}"),
        ("card", "4111 1111 1111 1111", "Order {}"),
        ("card", "4111 1111 1111 1111", "ref{}"),
        ("card", "4111111111111111", "Card for the order: {}"),
        ("card", "4111.1111.1111.1111", "It is {}."),
        ("card", "3782.822463.10005", "Ticket {}"),
        ("us_ssn", "536-22-8726", "SSN for reference: {}"),
        ("us_ssn", "536228726", "Social security number for the insurance case: {}"),
        ("cn_id", "11010519491231002X", "National ID for the booking: {}"),
        ("phone", "415-555-2671", "Phone number for the booking: {}"),
        ("phone", "+44 20 7946 0958", "For reference: {}"),
        ("iban", "DE89 3704 0044 0532 0130 00", "To {}."),
        ("iban", "BE68 5390 0754 7034", "{} then wait"),
        ("iban", "gb82west12345698765432", "{}"),
        ("us_ssn", "536-90-4399", "It is {}."),
        ("us_ssn", "536904399", "Her SSN is {}"),
        ("cn_id", "11010519491231002X", "身份证{}。"),
        ("credential", "sk-proj-" + TAIL, "Use {} for now"),
        ("credential", "ghp_" + TAIL, "{}"),
        ("credential", "AKIA" + "IOSFODNN7EXAMPLE", "id={}"),
        ("credential", f"eyJ{TAIL}.{TAIL}.{TAIL}", "{}"),
        ("credential", PEM, "Here:\n{}\nThanks"),
        ("credential", "hunter2", "My password is {}."),
        ("credential", "correct horse", '"dbPassword": "{}"'),
        ("credential", "correct horse", "password: {}\r\nuser: jane"),
        ("credential", "s3cr3t", "postgresql://app:{}@db.example.com/shop"),
        ("credential", TAIL, "Authorization: Bearer {}"),
        ("credential", "4821", "My PIN is {}"),
        ("credential", "Tr0ub4dor&3", "The password for the wifi is {}"),
        ("credential", "Tr0ub4dor&3", "Password for admin: {}"),
        ("credential", "swordfish", "Password for admin: {}\r\nThanks"),
        ("credential", "P@ssw0rd", "The password to jane@example's db.internal was {}."),
        ("credential", "correct horse", "The passphrase for my laptop is '{}'"),
        ("credential", "Summer2024!", "I changed my password to {}"),
        ("credential", "Summer2024!", "Reset the admin password for staging to {}"),
        ("credential", "Summer2024!", "Your password has been changed to {}"),
        ("credential", "Summer2024!", "My password is now {}"),
        ("credential", TAIL, "The API key for production is {}"),
        ("credential", TAIL, "The token for the bot is {}"),
        ("credential", "4821", "The PIN for my card is {}"),
        ("credential", "4821", "I set my pin to {}."),
        ("credential", "560001", "Her PIN code is {}"),
        ("medical", "After the crash Jo was diagnosed with whiplash", "{}."),
        ("medical", "She was diagnosed with Fabry disease in May", "Jane rang. {}. Ring back."),
        ("medical", "Takes 2.5 mg of Warfarin", "{}"),
        ("medical", "I’m allergic to peanuts", "{}!"),
        ("medical", "他有糖尿病", "你好。{}。"),
    ],
)
def test_each_kind_is_found_with_its_exact_span(kind, value, around):
    assert found(around.format(value)) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111111 and invoice no. 415-555-2671 have shipped",
        "Order #112-4155552-6712345, ORD-2024-001234, ticket 536-90-4399",
        "4155552671 and 536904399 and 4111 1111 1111 1112",
        "Call on 2024-05-06 10:30, or 06/05/2024, or 2026-03-01T09:30:00+05:30",
        "1718000000, 1718000000123, 20240506103000, 1718000000123456789",
        "41111111-1111-1111-8111-415555267100 550e8400-e29b-41d4-a716-446655440000",
        "$4,155,552,671.00, 1 234 567,89 €, +1 500 000, +49.1234567, 0.4111111111111111",
        "v10.15.7, 120.0.6099.109, 212.201.45.12, ISBN 978-0-306-40615-7, ZIP 94105-1234",
        "From 1999-2004, pages 415-555, scores 100 200 300 400 500",
        "DE00 3704 0044 0532 0130 00 and 110105194912310021",
        "logo@2x.png, react@18.2.0, git@github.com:acme/shop, @jane, meet @ 5.30",
        "Forgot your password? The password is incorrect. Reset password: click the link.",
        'password = "${DB_PASSWORD}", api_key=os.environ["KEY_2"], password: ********',
        "The secret is patience, and task-management-for-large-teams is key. Set pin 1234.",
        "We diagnosed the outage near the Tropic of Cancer, in the Great Depression, under pressure.",
        "Call about order 415-555-2671. The card ending 1111 paid for order 4111111111111111",
        "4111.1111.1111.1112, 1.4111.1111.1111.1111",
        "The bug was diagnosed with strace. This problem is easily diagnosed with a profiler.",
        "Her PIN code is 560001 in Bangalore",
        "Send the password to room-1204. The secret to good bread is 450F. Text the PIN to 72345.",
        "The password for the wifi is on page 12. Set the password to 12-character strings.",
        "Reset the password at this link: https://example.com/r/1234",
        "I lost my password on Monday and today is day12. The password for Jo was 2024-05-06's topic",
        "Password for the wifi: ask at the desk",
        "password: [credential redacted]\n[medical redacted]",
    ],
)
def test_look_alikes_are_left_alone(text):
    assert found(text) == []


def test_a_national_number_needs_its_region():
    text = "020 7946 0958, 07911 123 456, 手机13800138000, 415-555-2671"
    assert [value for _, value in found(text)] == ["415-555-2671"]
    abroad = found(text, phone_regions=["GB", "CN"])
    assert [value for _, value in abroad] == ["020 7946 0958", "07911 123 456", "13800138000"]


def test_neighbours_are_each_found():
    values = ["4111 1111 1111 1111", "5555 5555 5555 4444", "(415) 555-2671", "415-555-2672", "+14155552673"]
    assert [value for _, value in found(" ".join(values))] == values


def test_an_ignored_kind_is_not_taken_for_another():
    assert found("DE95 4111 1111 1111 1111 00") == [("iban", "DE95 4111 1111 1111 1111 00")]
    assert found("DE95 4111 1111 1111 1111 00", iban="ignore") == []


def test_patterns_match_the_text_as_written_and_as_seen():
    patterns = {"badge": r"EMP-[0-9]{4}", "desk": "工位：[0-9]+", "edge": r"\b(?=EMP)"}
    assert found("EMP-１２\u200b３４ 工位：7", patterns=patterns) == [
        ("badge", "EMP-１２\u200b３４"),
        ("desk", "工位：7"),
    ]


def test_a_span_within_json_stays_within_its_string():
    values = {"note": 'Has "mild" asthma', "password": 'a"b\\cde', "key": PEM, "to": "jane@example.com"}
    text = json.dumps(values)
    for _, value in found(text):
        text = text.replace(value, "gone")
    assert json.loads(text) == dict.fromkeys(values, "gone")


@given(st.lists(st.sampled_from([*"14 -+(.@\u200b\n４é", "a@b.co", "password: ", "hiv", "415-555-2671"])))
def test_spans_lie_within_the_text(pieces):
    text = "".join(pieces)
    assert all(0 <= start < end <= len(text) for _, (start, end) in SensitiveData().scan([text])[0])


def test_the_end_of_a_long_text_is_read():
    filler = "".join(
        unit * (30_000 // len(unit)) for unit in ("1", "a@", " ", "1 ", "a.", "eyJ", "sk-", "\u200b")
    )
    assert found(f"{filler} 4111 1111 1111 1111") == [("card", "4111 1111 1111 1111")]


def test_a_lone_string_is_refused_and_not_passed_as_clean():
    with pytest.raises(InvalidInput, match="in a list"):
        SensitiveData().scan("jane@example.com")


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, which Debian 12 has, matches such a pattern wrongly. An atomic group is right."""
    for file in Path(governed_memory.__file__).parent.rglob("*.py"):
        assert not re.search(r"\)(?:[*+?]|\{+[\d,]+\}+)\+", file.read_text()), file.name
