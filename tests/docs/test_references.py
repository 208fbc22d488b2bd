"""What the manual's prose points at exists: pages, headings, commands and flags."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from support import manual
from support.needs import CHECKOUT


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in pairwise(manual.tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def links(page):
    for token in manual.inline(page, "link_open", "image"):
        if not (link := urlsplit(token.attrs.get("href") or token.attrs["src"])).scheme:
            here = CHECKOUT.resolve() / page
            target = (here.parent / unquote(link.path)).resolve() if link.path else here
            yield str(target.relative_to(CHECKOUT.resolve())), link.fragment


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, target, anchor) for page in manual.PAGES for target, anchor in links(page)]
    assert ("README.md", "docs/tickets.md", "how-often-it-is-right") in found
    assert [
        (page, target, anchor)
        for page, target, anchor in found
        if not (CHECKOUT / target).exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_every_page_is_in_a_table_of_contents():
    listed = {target for page in ("README.md", "docs/kinds/README.md") for target, _ in links(page)}
    assert {page for page in manual.PAGES if page.startswith("docs/")} - listed == set()


def mistakes(arguments):
    command, rest = manual.subcommand(arguments)
    if command.name == "pytest":  # its flags are pytest's
        return []
    known = {"-h", "--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
    flags = [word.strip("[]").split("=")[0] for word in rest if re.match(r"\[?--?[a-zA-Z]", word)]
    unknown = [flag for flag in flags if re.sub(r"^(-\w)\w+", r"\1", flag) not in known]
    names_a_command = hasattr(command, "commands") and rest and rest[0][0].islower()
    return unknown + rest[:1] * bool(names_a_command)


def quoted_commands(page):
    """`nodeproof plan`, and also `plan --prune`."""
    for span in manual.inline(page, "code_inline"):
        first, *rest = span.content.split()
        if first == "nodeproof":
            yield rest
        elif first in manual.command_line().commands and rest:
            yield [first, *rest]


def test_commands_in_sentences_and_tables_exist_with_their_flags():
    found = [(page, words) for page in manual.PAGES for words in quoted_commands(page)]
    assert ("docs/nightly.md", ["check", "--drain"]) in found
    assert [(page, words) for page, words in found if mistakes(words)] == []


@pytest.mark.parametrize(
    ("text", "wrong"),
    [("chek", "chek"), ("live port", "port"), ("plan --yes", "--yes"), ("lab up [--vms]", "--vms"), ("lint -z", "-z")],
)
def test_a_mistake_would_be_seen(text, wrong):
    assert mistakes(text.split()) == [wrong]
