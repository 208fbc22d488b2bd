"""Whether a node and the controller believe each other's credentials, and mean the same accounts by the same uids."""

import contextlib
import posixpath
import re
from collections import Counter

from nodeproof import probe
from nodeproof.facts import File, NoEvidence
from nodeproof.formats import FormatError
from nodeproof.formats.slurm_conf import SlurmConf, flags
from nodeproof.resources.kind import Fleet, Rounds
from nodeproof.resources.live_job import LiveJobSpec
from nodeproof.resources.slurm.cluster import Cluster, Member
from nodeproof.resources.verdict import Verdict, failed, only_later, passed, worst
from nodeproof.results import Status

RUNNING_MUNGED = probe.processes("munged")
_MUNGE_KEY = "/etc/munge/munge.key"
_CREDENTIAL_SECONDS = 300
# Before 23.02 the controller only hangs up on a credential that it cannot decode.
_REFUSED = re.compile(r"authenticat|credential|Zero Bytes were|Munge decode", re.IGNORECASE)
_NO_CREDENTIAL = re.compile(r"Munge encode failed|failed to connect to .*sack|auth_g_create", re.IGNORECASE)
_UNREACHED = re.compile(r"Unable to contact|Unable to establish|Socket timed out|Unable to resolve", re.IGNORECASE)


def _ping(member: Member) -> probe.Probe:
    """It carries a credential each way, and takes none of the controller's locks."""
    return probe.run("scontrol", "ping", env=member.env, timeout=12)


def _explaining_query(member: Member) -> probe.Probe:
    """A ping that fails does not say why."""
    return probe.run("scontrol", "show", "licenses", env=member.env, timeout=12)


def _uid_query(user: str) -> probe.Probe:
    return probe.run("id", "-u", "--", user)


def _uses_munge(conf: SlurmConf) -> bool:
    return flags(conf, "AuthType") <= {"munge"} and conf.get("AuthType").lower() != "auth/none"


def _job_users(fleet: Fleet) -> list[str]:
    named = (role.spec("live_job", LiveJobSpec).user for role in fleet.roles.values())
    return [user for user in dict.fromkeys([fleet.as_user, *named]) if user]


def _users(member: Member) -> list[str]:
    """Slurm's own account first."""
    assert member.conf
    return list(dict.fromkeys([member.conf.get("SlurmUser", "root"), *member.node.fleet.once(_job_users)]))


def _munged_command_line(member: Member) -> str | None:
    return next((f"/proc/{pid}/cmdline" for pid in member.node.facts.pids("munged")), None)


def probes(member: Member) -> list[probe.Probe]:
    command_line = _munged_command_line(member)
    return [_ping(member), *map(_uid_query, _users(member)), *([probe.value(command_line)] if command_line else [])]


def _key_path(member: Member) -> str | None:
    assert member.conf and member.path
    if "slurm" in flags(member.conf, "AuthType"):
        return posixpath.join(posixpath.dirname(member.path), "slurm.key") if member.has_own_copy else None
    if not _uses_munge(member.conf):
        return None
    command_line = _munged_command_line(member)
    words = (member.node.facts.value(command_line) or "") if command_line else ""
    named = re.search(r"\0--key-file[=\0](/[^\0]+)", words)
    return named[1] if named else _MUNGE_KEY


def _is_answered(member: Member) -> bool:
    with contextlib.suppress(NoEvidence):
        output = member.node.facts.output(_ping(member))
        return output is not None and bool(re.search(r" (is|are) \S*UP", output.stdout))
    return False


def later_rounds(member: Member) -> Rounds:
    queries = [] if _is_answered(member) else [_explaining_query(member)]
    if path := _key_path(member):
        # Only the key's hash leaves the node, and that is compared and not saved.
        member.node.facts.private.add(probe.digest(path))
        queries.append(probe.digest(path))
    yield queries


def _key(member: Member) -> File | None:
    """None if it cannot be had, as without root or from a saved run."""
    with contextlib.suppress(NoEvidence):
        path = _key_path(member)
        return member.node.facts.file(path, probe.digest) if path else None
    return None


def _other_key(member: Member, cluster: Cluster) -> str | None:
    """Says so if the node's key file is not the controller's."""
    file, controllers = _key(member), _key(cluster.leader)
    if file and controllers and cluster.leader.is_controller and file.digest != controllers.digest:
        return f"{file.path} is not the key that {cluster.leader.node.name} has"
    return None


def _uid(user: str, member: Member) -> int | None:
    facts = member.node.facts
    output = facts.output(_uid_query(user))
    if output and output.status and "no such user" in output.stderr:
        return None
    if not (text := facts.stdout(_uid_query(user)).strip()).isdecimal():
        raise FormatError(f"`id -u` said '{text[:40]}'")
    return int(text)


def _agreed_uids(fleet: Fleet) -> dict[str, tuple[int, str]]:
    """Each account's uid and who has it so: the controller or, if that does not know the account, most nodes."""
    cluster, agreed = fleet.once(Cluster), {}
    for user in _users(cluster.leader):
        uids = {}
        for member in cluster.members:
            with contextlib.suppress(NoEvidence, FormatError):
                if (uid := _uid(user, member)) is not None:
                    uids[member] = uid
        if cluster.leader.is_controller and cluster.leader in uids:
            agreed[user] = uids[cluster.leader], cluster.leader.node.name
        elif uids:
            usual = Counter(uids.values()).most_common(1)[0][0]
            agreed[user] = usual, next(member.node.name for member, uid in uids.items() if uid == usual)
    with contextlib.suppress(NoEvidence, FormatError):
        if running := re.fullmatch(r"(.+)\(([0-9]+)\)", cluster.running.get("SlurmUser")):
            agreed[running[1]] = int(running[2]), "slurmctld"
    return agreed


def _judge_uid(user: str, is_slurms: bool, member: Member) -> Verdict:
    uid, agreed = _uid(user, member), member.node.fleet.once(_agreed_uids).get(user)
    if agreed is None:
        raise NoEvidence(f"no node has a user called {user}", "correct the name")
    if uid == agreed[0]:
        return passed("the same")
    if uid is None:
        assert member.conf
        if not is_slurms and (member.is_controller or "enable_nss_slurm" in flags(member.conf, "LaunchParameters")):
            return passed("the same")  # jobs carry their user's name with them
        message = f"the node does not know {user}, who has uid {agreed[0]} on {agreed[1]}"
        return failed(f"no user {user}", message, "check its name service, such as sssd, or add the account")
    harm = "each takes the other's messages for forged" if is_slurms else "jobs here run as somebody else"
    message = f"{user} has uid {uid} here and {agreed[0]} on {agreed[1]}, so {harm}"
    fix = f"give {user} uid {agreed[0]}, change the owner of its files, and restart Slurm's daemons here"
    return failed(f"{user} is {uid}", message, fix)


def judge_uids(member: Member) -> Verdict:
    users = _users(member)
    return worst(*(_judge_uid(user, user == users[0], member) for user in users))


def _refusal(member: Member, cluster: Cluster, complaint: str) -> Verdict:
    """Why the controller may have refused a credential that the node could make."""
    offsets = [machine.node.facts.identity.get("clock_offset", 0) for machine in (member, cluster.leader)]
    restart = "restart munged and Slurm's daemons here"
    if (skew := abs(offsets[0] - offsets[1])) > _CREDENTIAL_SECONDS:
        cause, fix = f"the clocks differ by {skew:.0f} s", "synchronise the clocks"
    elif other := _other_key(member, cluster):
        cause, fix = other, f"copy the controller's key here, and {restart}"
    elif _key(member) and _key(cluster.leader) and member is not cluster.leader:
        cause, fix = "the key files agree, so a daemon still has an older key", f"{restart}, or on the controller"
    else:
        cause, fix = "their keys or clocks differ", f"copy the controller's key here, {restart}, and compare the clocks"
    return failed("refused", f"the controller refuses this node's credentials ({complaint}): {cause}", fix)


def _why_unanswered(member: Member, cluster: Cluster) -> Verdict:
    facts, query = member.node.facts, _explaining_query(member)
    timed_out = facts.answers.get(query, {}).get("error") == "timeout"
    output = None if timed_out else facts.output(query)
    stderr, complaint = (output.stderr, output.stderr.strip().rpartition("\n")[2]) if output else ("", "no answer")
    assert member.conf
    if _NO_CREDENTIAL.search(stderr):
        daemon = "munged" if _uses_munge(member.conf) else "slurmd or sackd"
        reason = next(line for line in stderr.splitlines() if _NO_CREDENTIAL.search(line)).rpartition("error: ")[2]
        return failed("no credential", f"no credential can be made here: {reason}", f"start {daemon}; see its log")
    if _REFUSED.search(stderr) and cluster.leader.is_controller and not _is_answered(cluster.leader):
        if member is not cluster.leader:
            raise NoEvidence("the controller refuses even its own host's credentials", "see slurm.auth there")
        message = f"slurmctld refuses a credential made on its own host ({complaint})"
        return failed("refused", message, "see that SlurmUser can reach munged's socket or read the key; see its log")
    if _REFUSED.search(stderr):
        return _refusal(member, cluster, complaint)
    if _judge_uid(_users(member)[0], True, member).status is Status.FAIL:
        return Verdict(Status.SKIP, message="see slurm.uids")
    if not cluster.answers:
        raise NoEvidence("slurmctld does not answer", "see slurm.slurmctld")
    if timed_out or _UNREACHED.search(stderr):
        fix = "check SlurmctldHost, what that name resolves to here, and the firewalls between"
        return failed("no connection", f"slurmctld answers others, but not this node: {complaint}", fix)
    facts.stdout(query)
    raise NoEvidence("`scontrol ping` finds no controller up, though one answers", "check again")


def judge_auth(member: Member, cluster: Cluster) -> Verdict:
    if not _is_answered(member):
        return _why_unanswered(member, cluster)
    if other := _other_key(member, cluster):
        message = f"at the next boot the controller refuses this node: {other}"
        return only_later(failed("accepted until a restart", message, "give both the same key"))
    if (key := _key(member)) and key.mode & 0o006:
        message = f"at the next boot its daemon does not start: any user can open {key.path}"
        return only_later(failed("accepted until a restart", message, "replace the key everywhere, with mode 0400"))
    return passed("accepted")
