"""The settings that a role declares."""

from nodeproof.agent.nccl_settings import conf_entries, list_entries
from nodeproof.facts import Facts
from nodeproof.formats.environment import etc_environment
from nodeproof.formats.lines import append_line, comment_out, split_lines
from nodeproof.resources.nccl.names import meant_by
from nodeproof.resources.nccl.settings import CONF, ETC_ENVIRONMENT, Origin, Settings
from nodeproof.resources.remedy import Edit, Remedy
from nodeproof.resources.verdict import Verdict, failed, passed, warned

_EFFECT = "New jobs get the NCCL setting, unless their environment overrides it."


def with_setting(text: str, name: str, value: str) -> str:
    """The first line for a name wins, so that is the one to replace. It stays as a comment."""
    lines = split_lines(text)
    for number, found, old in conf_entries(text):
        if found == name:
            if old != value:
                lines[number - 1] = f"# was: {name}={old}\n{name}={value}\n"
            return "".join(lines)
    return append_line(text, f"{name}={value}")


def judge_file(name: str, value: str, facts: Facts) -> Verdict:
    file = facts.file(CONF)
    entries = list(conf_entries(file.text if file else ""))
    number, found = next(((number, found) for number, key, found in entries if key == name), (0, None))
    hidden = file is not None and not file.mode & 0o004
    if found == value and not hidden:
        return passed(value, f"{CONF}:{number}")
    actual = "not set" if found is None else found if found == found.strip() else repr(found)
    message = f"{CONF} does not set it" if found is None else f"{CONF}:{number} sets {actual}"
    if found == value:
        message = f"users cannot read {CONF}, so their jobs do not get it"
    elif found is None and (near := [number for number, key, _ in entries if key.split()[-1:] == [name]]):
        message += f" (NCCL does not understand line {near[0]}: it takes NAME=value, with no spaces or `export`)"
    edit = Edit(CONF, lambda text: with_setting(text, name, value), file.mode | 0o044 if file and hidden else None)
    return failed(actual, message, f"put {name}={value} in {CONF}, readable by everyone", Remedy((edit,), _EFFECT))


def judge_override(name: str, value: str, settings: Settings) -> Verdict:
    """A user may override the site's setting; the site's own files must agree with the role."""
    setting = settings.sources.get(name)
    if setting is None or setting.origin is Origin.CONF or settings[name] == value:
        return passed(value)
    message, fix = f"{settings.cite(name)} overrides {CONF}", f"remove it from {setting.where}"
    if setting.origin is not Origin.LOGIN:
        return warned(settings[name], message, fix)
    if not setting.where.startswith(f"{ETC_ENVIRONMENT}:"):  # taking a line out of a script could break it
        return failed(settings[name], message, fix)

    def sets_it(line: str) -> bool:
        return any(found == name for _, found, _ in etc_environment(line))

    edit = Edit(ETC_ENVIRONMENT, lambda text: comment_out(text, sets_it))
    return failed(settings[name], message, fix, Remedy((edit,), f"New logins no longer export {name}."))


def judge_name(name: str, value: str) -> Verdict:
    if meant := meant_by(name):
        return warned(value, f"NCCL ignores a name that it does not know; did you mean {meant}?", "correct the role")
    return passed(value)


def misreading(name: str, value: str) -> Verdict | None:
    """For a list that NCCL would not read as it was meant."""
    if name not in ("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA"):
        return None
    if name == "NCCL_SOCKET_IFNAME" and len(value) == 1:
        return failed(value, "NCCL ignores a value of one character", f'write "={value}"')
    for entry, _ in list_entries(value)[2]:
        if set(entry) & set("^= \"'*"):
            fix = "use only names and commas, with ^ and then = at the very start"
            return failed(value, f"NCCL takes '{entry}' as a name, letter for letter", fix)
    return None
