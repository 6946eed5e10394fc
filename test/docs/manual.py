"""The pages of the manual, and the parts of their Markdown that the tests read."""

import re
from dataclasses import dataclass
from pathlib import Path

from scripts.workspace import ROOT

README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def blocks(markdown: str) -> list[Block]:
    return [Block(language, text) for _, language, text in FENCE.findall(markdown)]


def prose(markdown: str) -> str:
    return FENCE.sub("", markdown)


def code_spans(markdown: str) -> list[str]:
    return re.findall(r"`([^`]+)`", prose(markdown))


def sections(markdown: str) -> dict[str, str]:
    """The text under each second-level heading. What comes before the first is under ""."""
    opening, *rest = re.split(r"^## (.*)\n", markdown, flags=re.MULTILINE)
    return {"": opening, **dict(zip(rest[::2], rest[1::2], strict=True))}


def links(markdown: str) -> list[str]:
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(markdown)))


def anchors(markdown: str) -> set[str]:
    """The names that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", prose(markdown), re.MULTILINE)
    texts = (re.sub(r"\]\([^)]*\)", "", heading).lower() for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text).replace(" ", "-") for text in texts}


def quotation(text: str) -> re.Pattern[str]:
    """Finds what a page quotes, in which "…" stands for any part of a line."""
    return re.compile(".*".join(map(re.escape, text.split("…"))))


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT))
