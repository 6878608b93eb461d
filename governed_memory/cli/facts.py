"""`facts`: measure how well a model keeps facts current."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from governed_memory import GovernedMemory, Principal
from governed_memory.cli.options import Settings, shared_options, using
from governed_memory.cli.output import CommandError, Screen, counted, print_json, progress_bar
from governed_memory.facts import ExtractionError, evaluation
from governed_memory.facts.evaluation import Case

_FAULTS = {
    "lost": "A fact that still holds was replaced or retracted",
    "stale": "A fact that no longer holds stayed",
    "missed": "A new fact was not stored",
    "invented": "Something was stored where there was no new fact",
    "unreadable": "The reply could not be read",
}


@click.group(short_help="Measure a model at keeping facts current.")
@shared_options
def facts() -> None:
    """Measure how well a model serves `remember`."""


@facts.command("eval", short_help="Score an OpenAI-compatible endpoint on the shipped cases.")
@click.option("--base-url", required=True, metavar="URL", help="What comes before /chat/completions.")
@click.option("--model", required=True, metavar="NAME", help="The model's name at that endpoint.")
@click.option(
    "--api-key-env",
    metavar="VARIABLE",
    default="OPENAI_API_KEY",
    help="The variable that holds the endpoint's key, if any. Default: OPENAI_API_KEY.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0.1, 3_600),
    default=120,
    help="How long to wait for each reply. Default: 120.",
)
@using("--embedder")
def evaluate(settings: Settings, base_url: str, model: str, api_key_env: str, timeout: float) -> None:
    """Run `remember` on model-labelled cases, with up to two requests for each.

    It uses a throwaway memory, so none of your data is sent.
    """
    cases, faults = evaluation.shipped_cases(), {}
    # Without the scanner, whose false alarms would be counted against the model.
    policy = {"scanners": {"injection": False}}
    with (
        _endpoint(base_url, model, api_key_env, timeout) as llm,
        GovernedMemory(":memory:", policy=policy, embedder=settings.embedder or _all_alike) as memory,
        progress_bar("Asking", len(cases), "cases") as advance,
    ):
        for case in cases:
            try:
                faults[case.id] = evaluation.faults_in(case, memory.conversation(Principal(case.id)), llm)
            except ExtractionError as error:
                cause = error.__cause__ if isinstance(error.__cause__, CommandError) else error
                raise CommandError(f"{cause} It stopped after {counted(len(faults), 'case')}.") from error
            advance(1)
    report = {"model": model, "labels": "model-labelled", **_scored(cases, faults)}
    if settings.as_json:
        print_json(report)
    else:
        _show(report)


def _all_alike(texts: Sequence[str]) -> list[list[float]]:
    """Give every text one vector. A search returns all of a case's few facts, so no model is needed."""
    return [[1.0]] * len(texts)


@contextmanager
def _endpoint(
    base_url: str, model: str, api_key_env: str, timeout: float
) -> Iterator[Callable[[Any], object]]:
    """Yield a function that asks the endpoint. No error quotes the URL, the key or a reply."""
    import httpx  # Here, since it would add to the start of every other command.

    key = os.environ.get(api_key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CommandError(f"{api_key_env} holds characters that no key has. Set it again.")
    try:
        url = httpx.URL(base_url.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise CommandError("--base-url must be an http:// or https:// URL, such as http://localhost:8000/v1.")
    url = url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")

    def ask(messages: Any) -> object:
        try:
            response = client.post(url, json={"model": model, "messages": messages})
        except httpx.HTTPError as error:
            cure = "Check --base-url and --timeout."
            raise CommandError(f"The endpoint did not answer ({type(error).__name__}). {cure}") from error
        if not response.is_success:
            cure = f"Check --base-url, --model and the key in {api_key_env}."
            raise CommandError(f"The endpoint answered with HTTP {response.status_code}. {cure}")
        try:
            return response.json()["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError):
            raise CommandError("The endpoint's answer is not a chat completion. Check --base-url.") from None

    with httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=timeout) as client:
        yield ask


def _scored(cases: Sequence[Case], faults: Mapping[str, list[str]]) -> dict[str, Any]:
    def tally(chosen: Sequence[Case]) -> dict[str, int]:
        return {"passed": sum(not faults[case.id] for case in chosen), "cases": len(chosen)}

    groups = dict.fromkeys(case.group for case in cases)
    counts = Counter(fault for found in faults.values() for fault in found)
    return {
        **tally(cases),
        "change_needed": tally([case for case in cases if case.needs_a_change]),
        "no_change_needed": tally([case for case in cases if not case.needs_a_change]),
        "groups": {group: tally([case for case in cases if case.group == group]) for group in groups},
        "faults": {fault: counts[fault] for fault in _FAULTS},
        "failed": {id: found for id, found in faults.items() if found},
    }


def _show(report: Mapping[str, Any]) -> None:
    screen = Screen()
    screen.say(
        (f"{report['model']} passed {report['passed']} of {report['cases']} model-labelled cases.", "bold")
    )
    screen.say(f"A model that never finds a fact passes {report['no_change_needed']['cases']}.")
    screen.blank()
    halves = {"a change is needed": report["change_needed"], "none is needed": report["no_change_needed"]}
    for name, row in (halves | report["groups"]).items():
        screen.row(f"{name:<20}{row['passed']:>4} of {row['cases']}")
    screen.blank()
    for fault, count in report["faults"].items():
        screen.row(f"{fault:<20}{count:>4}  {_FAULTS[fault]}")
