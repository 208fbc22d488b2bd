"""Taking secrets out of a run before it is shown or saved."""

from dataclasses import replace

from nodeproof.facts import Facts
from nodeproof.results import Result, Run
from nodeproof.secrecy import HIDDEN, Secrets


def _result(result: Result, secrets: Secrets) -> Result:
    if secrets.found_in(result.expected):  # then what was found instead is likely the secret of yesterday
        advice = "see the role" if result.fix else ""
        return replace(result, check=secrets.hide(result.check), expected=HIDDEN, actual=HIDDEN, message="", fix=advice)
    texts = {name: secrets.hide(getattr(result, name)) for name in ("check", "actual", "message", "fix")}
    return replace(result, **texts)  # type: ignore[arg-type]


def _keep_private(facts: Facts, secrets: Secrets) -> None:
    facts.private.update(asked for asked, answer in facts.answers.items() if secrets.found_in(repr((asked, answer))))


def hide_secrets(run: Run, secrets: Secrets) -> Run:
    if secrets:
        run.results = [_result(result, secrets) for result in run.results]
        run.refusals = list(map(secrets.hide, run.refusals))
        for change in run.changes:
            change.check, change.diff, change.effect, change.error = map(
                secrets.hide, (change.check, change.diff, change.effect, change.error)
            )
        for facts in (*run.facts.values(), *run.facts_before.values()):
            _keep_private(facts, secrets)
    return run
