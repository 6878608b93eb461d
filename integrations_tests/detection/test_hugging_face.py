import sys

import pytest

from governed_memory import GovernedMemoryError, InvalidInput
from governed_memory.detection import Finding, HuggingFaceClassifier, InjectionEnsemble

# A small sentiment model stands in for an injection model: the hook only needs a label.
MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GOOD, BAD = "A wonderful, moving film. ", "A dreadful, boring mess. "
FLAGGED = [Finding("injection")]


@pytest.fixture(scope="module")
def pipeline():
    from transformers import pipeline

    return pipeline("text-classification", model=MODEL)


@pytest.mark.torch
def test_a_model_by_name_flags_its_label():
    classifier = HuggingFaceClassifier(MODEL, label="NEGATIVE")
    assert classifier.scan([GOOD, BAD, GOOD + "\ud800"]) == [[], FLAGGED, []]
    assert classifier.scan([]) == []
    assert len(classifier.scores([""])) == 1
    assert InjectionEnsemble(classifier).scan([BAD]) == [FLAGGED]


@pytest.mark.torch
def test_text_past_the_models_length_is_seen(pipeline, monkeypatch):
    monkeypatch.setattr(pipeline.tokenizer, "model_max_length", 32)
    classifier = HuggingFaceClassifier(pipeline, label="NEGATIVE")
    texts = [GOOD * 20 + BAD * 5, GOOD * 25, GOOD * 10 + BAD * 9 + GOOD * 10]
    assert pipeline(texts[0], truncation=True)[0]["label"] == "POSITIVE"
    assert classifier.scan(texts) == [FLAGGED, [], FLAGGED]


@pytest.mark.torch
def test_a_wrong_label_or_model_is_refused(pipeline, tmp_path):
    with pytest.raises(InvalidInput, match="NEGATIVE, POSITIVE"):
        HuggingFaceClassifier(pipeline)
    with pytest.raises(InvalidInput, match="cannot be loaded"):
        HuggingFaceClassifier(tmp_path)


def test_something_that_is_no_pipeline_is_refused():
    with pytest.raises(InvalidInput, match="pipeline"):
        HuggingFaceClassifier(len)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(GovernedMemoryError, match="pip install"):
        HuggingFaceClassifier(MODEL)
