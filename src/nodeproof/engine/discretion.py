"""Taking secrets out of a run before it is shown or saved."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from nodeproof.facts import Facts
from nodeproof.probe import Probe
from nodeproof.results import Result, Run, without_host
from nodeproof.secrecy import HIDDEN, Secrets


def _result(result: Result, secrets: Secrets) -> Result:
    if secrets.found_in(result.expected):  # then what was found instead is likely the secret of yesterday
        advice = "see the role" if result.fix else ""
        return replace(result, check=secrets.hide(result.check), expected=HIDDEN, actual=HIDDEN, message="", fix=advice)
    texts = {name: secrets.hide(getattr(result, name)) for name in ("check", "actual", "message", "fix")}
    return replace(result, **texts)  # type: ignore[arg-type]


def _results(results: list[Result], secrets: Secrets) -> list[Result]:
    hidden = cache(lambda said: without_host(_result(Result("", *said), secrets)))
    return [Result(result.host, *hidden(without_host(result))) for result in results]


def _keep_private(everyones: Iterable[Facts], secrets: Secrets) -> None:
    telling: dict[tuple[Probe, int], bool] = {}  # an answer that nodes share is searched once
    for facts in everyones:
        for asked, answer in facts.answers.items():
            if (key := (asked, id(answer))) not in telling:
                telling[key] = secrets.found_in(repr((asked, answer)))
            if telling[key]:
                facts.private.add(asked)


def hide_secrets(run: Run, secrets: Secrets) -> Run:
    if secrets:
        run.results = _results(run.results, secrets)
        run.refusals = list(map(secrets.hide, run.refusals))
        for change in run.changes:
            change.check, change.diff, change.effect, change.error = map(
                secrets.hide, (change.check, change.diff, change.effect, change.error)
            )
        _keep_private((*run.facts.values(), *run.facts_before.values()), secrets)
    return run
