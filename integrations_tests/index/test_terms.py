from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from governed_memory.index.terms import date_terms, terms


def test_words_are_stemmed_and_counted_without_stop_words():
    assert terms("She was Painting the paintings, and runs!") == ["paint", "paint", "run"]


@pytest.mark.parametrize("text", ["", " \n", "what is it?", "?!", "\0", "\ud800"])
def test_text_without_content_has_no_terms(text):
    assert terms(text) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Ｔｏｋｙｏ", "tokyo"),
        ("Straße", "STRASSE"),
        ("cafe\u0301", "café"),
        ("МОСКВА", "москва"),
        ("Jane’s dog", "jane dog"),
        ("doesn't smoke", "does not smoke"),
        ("order_id", "order id"),
        ("hy\u00adphen", "hyphen"),
        ("ｶﾀｶﾅ", "カタカナ"),
    ],
)
def test_spellings_of_the_same_words_agree(one, other):
    assert terms(one) == terms(other) != []


def test_single_letters_and_codes_are_kept():
    assert terms("vitamin D, ticket AB-4821") == ["vitamin", "d", "ticket", "ab", "4821"]


@pytest.mark.parametrize("text", ["मुझे हिन्दी पसंद", "தமிழ் மொழி", "مُحَمَّد"])
def test_combining_marks_stay_in_their_word(text):
    assert terms(text) == text.split()


@pytest.mark.parametrize(
    ("query", "sentence"),
    [
        ("北京", "我住在北京市朝阳区。"),
        ("北京市", "我住在北京市朝阳区。"),
        ("猫", "我的猫很可爱"),
        ("コーヒー", "毎朝コーヒーを飲みます"),
        ("서울", "저는 서울에서 살아요"),
        ("ข้าวผัด", "ฉันชอบกินข้าวผัดมาก"),
        ("iPhone", "我买了iPhone手机"),
    ],
)
def test_a_word_is_found_inside_an_unspaced_sentence(query, sentence):
    assert set() < set(terms(query)) <= set(terms(sentence))


def test_pairs_do_not_span_punctuation():
    assert "京上" not in terms("北京。上海")
    assert terms("ア・イ") == ["ア", "イ"]


def test_thai_marks_stay_on_their_letter():
    assert terms("ข้าว") == ["ข้า", "าว"]


@pytest.mark.parametrize("query", ["8 May 2023", "May 2023", "2023-05-08", "May 8th, 2023", "08 May"])
def test_a_date_is_found_however_it_is_named(query):
    assert set() < set(terms(query)) <= set(date_terms(datetime(2023, 5, 8, tzinfo=UTC)))


def test_an_iso_month_is_not_taken_for_a_day():
    assert set(terms("2023-08-05")) & set(date_terms(datetime(2022, 5, 8, tzinfo=UTC))) == set()


@given(st.text(st.characters(codec="ascii")))
def test_the_ascii_shortcut_changes_nothing(text):
    assert terms(text) == terms(f"{text} §")


@given(st.text(st.characters()))
def test_any_text_gives_non_empty_terms(text):
    assert all(terms(text))


def test_threads_do_not_disturb_each_other():
    texts = [f"running{'s' * (n % 3)} generously {n} nationalities " * 50 for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(terms, texts)) == [terms(text) for text in texts]
