"""The PAM modules that open an SSH login's session."""

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.facts.cache import by_answers
from nodeproof.formats import pam

STACK = f"{pam.DIRECTORY}/sshd"
_USUAL_INCLUDES = ("common-auth", "common-account", "common-session", "common-password", "password-auth", "postlogin")
PROBES = (probe.read(STACK), *(probe.read(f"{pam.DIRECTORY}/{name}") for name in _USUAL_INCLUDES))
"""Any other include takes a round of its own."""


@by_answers
def calls(facts: Facts, module: str) -> list[list[str]] | None:
    """The arguments of each of the module's lines. None if sshd has no stack in the usual place."""
    if not facts.file(STACK):
        return None
    return pam.session_calls(module, "sshd", lambda path: file.text if (file := facts.file(path)) else "")
