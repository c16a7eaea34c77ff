"""What the manual holds: its code blocks, inline code, commands and links."""

import functools
import re
import shlex
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.helpers import ROOT

PAGES = ["README.md", "colab/README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
SUBCOMMANDS = "train|evaluate|predict|inspect|demo|export|prepare|pool|submit|gradcheck|view|report"
_INLINE_COMMAND = re.compile(rf"(\w+=\S+ )*(pb-jax|python|make|pip|pytest|{SUBCOMMANDS}) ")


class Code(NamedTuple):
    page: str
    language: str  # of a block, or "inline"
    text: str

    def __str__(self):
        return f"{self.page}: {' '.join(self.text.split())[:100]}"

    @property
    def words(self):
        """As a shell splits it, with the [optional] parts, without leading variables, and with 2 for the count N."""
        line = re.sub(r"^(\w+=\S+ )+", "", re.sub(r"\[(--.*?)\]", r"\1", self.text))
        words = [re.sub(r"(^|=)N$", r"\g<1>2", word) for word in shlex.split(line, comments=True)]
        return ["pb-jax", *words] if re.fullmatch(SUBCOMMANDS, words[0]) else words


@functools.cache
def tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def code(language=None, pages=PAGES):
    found = [
        Code(page, "inline" if token.type == "code_inline" else token.info, token.content)
        for page in pages
        for token in tokens(page)
        if token.type in ("fence", "code_block", "code_inline")
    ]
    return [one for one in found if language in (None, one.language)]


def commands(pages=PAGES):
    """Each line of a shell block, and the inline code that starts as a command does."""
    lines = [
        block._replace(text=line)
        for block in code("sh", pages)
        for line in block.text.replace("\\\n", " ").splitlines()
        if shlex.split(line, comments=True)
    ]
    return list(dict.fromkeys(lines + [span for span in code("inline", pages) if _INLINE_COMMAND.match(span.text)]))


def links(page):
    return [
        token.attrGet("href") or token.attrGet("src")
        for token in tokens(page)
        if token.tag in ("a", "img")
        if token.nesting >= 0
    ]


def anchors(page):
    """Those that GitHub gives the headings."""
    found = tokens(page)
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
