"""Markdown's code marks, inside which nothing is markup or a link."""

import re


def marks_for(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code_span(line: str) -> str:
    marks, space = marks_for(line, 1), " " * ("`" in line)
    return f"{marks}{space}{line}{space}{marks}"
