"""What one node comes to in one run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from nodeproof.results import CONNECTION, OUT_OF_SERVICE, Result, Status

STANDINGS = ("compliant", "failing", "not_checked", "out_of_service", "partly_checked")
DECIDED = (Status.PASS, Status.WARN, Status.FAIL, Status.WAIVED)


def takes_out_of_service(check: str, status: Status | None) -> bool:
    """A waiver or `warn_only` silences the finding, but the node still takes no jobs."""
    return check in OUT_OF_SERVICE and status in (Status.FAIL, Status.WARN, Status.WAIVED)


def standing(statuses: Mapping[str, Status], whole_role: bool = True) -> str:
    """One of STANDINGS, from one node's statuses by check. A waiver reaches no node."""
    if any(takes_out_of_service(check, statuses.get(check)) for check in OUT_OF_SERVICE):
        return "out_of_service"
    if Status.FAIL in statuses.values():
        return "failing"
    unsure = CONNECTION in statuses or Status.UNKNOWN in statuses.values()
    if unsure or not any(status in DECIDED for status in statuses.values()):
        return "not_checked"
    return "compliant" if whole_role else "partly_checked"


def statuses_by_host(results: Iterable[Result]) -> dict[str, dict[str, Status]]:
    statuses: dict[str, dict[str, Status]] = defaultdict(dict)
    for result in results:
        if statuses[result.host].get(result.check) is not Status.FAIL:
            statuses[result.host][result.check] = result.status
    return statuses
