"""tuned, which sets kernel parameters after systemd-sysctl has."""

from functools import lru_cache
from typing import NamedTuple

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence, NotCollected
from nodeproof.formats import FormatError, tuned_conf
from nodeproof.formats.tuned_conf import Setting, Tuning
from nodeproof.resources.kind import Rounds

MAIN_FILE = "/etc/tuned/tuned-main.conf"
_NAMING_PROFILES = ("/etc/tuned/active_profile", "/etc/tuned/post_loaded_profile")
_ENABLED = "/etc/systemd/system/*.wants/tuned.service"
_DIRECTORIES = ("/usr/lib/tuned/profiles", "/etc/tuned/profiles")
_OLDER_DIRECTORIES = ("/usr/lib/tuned", "/etc/tuned")


class Profile:
    """The active profiles, merged."""

    def __init__(
        self, names: tuple[str, ...], directories: tuple[str, ...], texts: tuple[tuple[str, str], ...]
    ) -> None:
        self.problem = ""
        try:
            self.tuning = tuned_conf.load(names, directories, dict(texts).get)
        except FormatError as error:
            self.tuning, self.problem = Tuning(), str(error)


# Nodes with the same files get the same object, by which their findings are remembered.
_profile = lru_cache(maxsize=64)(Profile)


class Tuned(NamedTuple):
    profile: Profile
    enabled: bool
    reapplies: bool
    """It applies /etc/sysctl.d and /etc/sysctl.conf again after its own settings."""

    def setting(self, path: str) -> Setting | None:
        return self.profile.tuning.settings.get(path)


def _names(facts: Facts) -> tuple[str, ...]:
    return tuple(name for path in _NAMING_PROFILES for name in (facts.value(path) or "").split())


def _is_enabled(facts: Facts) -> bool:
    return bool(facts.files(_ENABLED, probe.stat_all))


def _main_settings(facts: Facts) -> tuned_conf.Section:
    file = facts.file(MAIN_FILE)
    return tuned_conf.sections(file.text if file else "", MAIN_FILE)[""]


def _own_directories(facts: Facts) -> tuple[str, ...]:
    named = tuned_conf.listed(tuned_conf.value_of(_main_settings(facts), "profile_dirs"))
    return tuple(directory.rstrip("/") for directory in named)


def _profiles_in(directory: str) -> str:
    return f"{directory}/*/tuned.conf"


def rounds(facts: Facts) -> Rounds:
    yield [*map(probe.value, _NAMING_PROFILES), probe.read(MAIN_FILE), probe.stat_all(_ENABLED)]
    try:
        if not _names(facts):
            return
        directories = _own_directories(facts) or (*_DIRECTORIES, *_OLDER_DIRECTORIES)
    except NoEvidence:
        return  # judging meets it again
    yield [probe.processes("tuned"), *(probe.read_all(_profiles_in(directory)) for directory in directories)]


def _read(facts: Facts) -> Tuned | None:
    names = _names(facts)
    if not names or not (_is_enabled(facts) or facts.pids("tuned")):
        return None
    directories = _own_directories(facts)
    if not directories:
        directories = _DIRECTORIES if facts.files(_profiles_in(_DIRECTORIES[0])) else _OLDER_DIRECTORIES
    texts = tuple((file.path, file.text) for directory in directories for file in facts.files(_profiles_in(directory)))
    reapply = tuned_conf.value_of(_main_settings(facts), "reapply_sysctl", "1")
    return Tuned(_profile(names, directories, texts), _is_enabled(facts), reapply.lower() in ("1", "yes", "true", "on"))


def of_node(facts: Facts) -> Tuned | NoEvidence | None:
    """None where tuned has no say, and in a saved run from before it was read."""
    try:
        return _read(facts)
    except NotCollected:
        return None
    except NoEvidence as error:
        return NoEvidence(str(error), error.fix)  # without its traceback, which holds the node's facts
