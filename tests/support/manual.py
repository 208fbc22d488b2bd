"""The manual's pages, as a reader sees them."""

import re
import shlex
from dataclasses import dataclass
from functools import cache

import typer.main
from markdown_it import MarkdownIt

from nodeproof.cli import app
from support.needs import CHECKOUT

PAGES = sorted(str(path.relative_to(CHECKOUT)) for glob in ("*.md", "docs/**/*.md") for path in CHECKOUT.glob(glob))
PROGRAMS = ("nodeproof", "pytest")


@dataclass
class Command:
    words: list[str]
    comment: str
    piped: bool

    def __str__(self):
        return " ".join(self.words)

    @property
    def line(self):
        return f"{self} # {self.comment}"


@dataclass
class File:
    """A block of YAML whose first line is its path."""

    path: str
    text: str


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((CHECKOUT / page).read_text())


def inline(page, *types):
    return [child for token in tokens(page) for child in token.children or () if child.type in types]


def commands_in(line):
    code, comment = re.fullmatch(r"(?:\$ )?(.*?)(?:(?:^|\s)#\s(.*))?", line.strip()).groups("")
    lexer = shlex.shlex(code, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    found = [Command([], comment, piped=False)]
    for word in lexer:
        if word in ("&&", "||", ";", "|"):
            found.append(Command([], comment, piped=word == "|"))
        elif found[-1].words or not re.fullmatch(r"sudo|[A-Z_]+=.*", word):
            found[-1].words.append(word)
    return [command for command in found if command.words]


def steps(page):
    """The commands and files in a page's code blocks, in order."""
    for block in (token for token in tokens(page) if token.type in ("fence", "code_block")):
        if block.info == "yaml" and (named := re.match(r"# (\S+\.yml)\n", block.content)):
            yield File(named[1], block.content)
        elif block.info in ("", "sh", "bash", "shell", "console"):
            for line in block.content.replace("\\\n", " ").splitlines():
                # An indented block may be a program's output, whose quotes need not pair.
                if block.info or any(program in line.split() for program in PROGRAMS):
                    yield from commands_in(line)


def commands(page):
    return [step for step in steps(page) if isinstance(step, Command) and step.words[0] in PROGRAMS]


@cache
def command_line():
    return typer.main.get_command(app)


def subcommand(arguments):
    """The command that the arguments lead to, and those that are left for it."""
    command, rest = command_line(), list(arguments)
    while rest and rest[0] in getattr(command, "commands", ()):
        command = command.commands[rest.pop(0)]
    return command, rest
