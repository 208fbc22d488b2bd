"""Winning in a directory of drop-in files, where the last name wins, without touching anyone else's."""

import posixpath
from collections.abc import Callable

from nodeproof.formats.lines import put_line
from nodeproof.resources.remedy import OWN_FILE_HEADER, Edit

_USUAL_NAME = "zz-nodeproof.conf"


def winning_drop_in(directory: str, rival: str | None, same_setting: Callable[[str], bool], line: str) -> Edit:
    """Put `line` in a file of ours that sorts after `rival`, the last file that has a say."""
    name = max(_USUAL_NAME, posixpath.basename(rival or ""))
    if not name.endswith("nodeproof.conf"):
        name = name.removesuffix(".conf") + "_nodeproof.conf"  # "_" sorts after "."
    return Edit(f"{directory}/{name}", lambda text: put_line(text or OWN_FILE_HEADER, same_setting, line))
