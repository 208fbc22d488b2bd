"""Finds a site's programs, named as arguments, and prints their paths. Root is given only root's."""

import json
import shutil
import sys
from typing import Any, Dict

from .cuda import trusted


def main() -> None:
    answer: Dict[str, Any] = {"paths": {}}
    for name in sys.argv[1:]:
        path = shutil.which(name)
        try:
            if not path:
                raise OSError("there is no program " + name)
            answer["paths"][name] = trusted(path)
        except OSError as error:
            answer.setdefault("problem", str(error))
    print(json.dumps(answer))
