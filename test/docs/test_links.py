"""Whatever the manual points at is there."""

import re

import pytest
from manual import PAGES, README, anchors, code_spans, links, name_of

from scripts.workspace import ROOT

every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
SOURCE_PATH = re.compile(r"(examples|kernels|matchers|rewrites|runtime|scripts|test|tool)/[\w./-]*")


def targets(page):
    for link in links(page.read_text()):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        link
        for link, file, anchor in targets(page)
        if not file.exists() or (anchor and anchor not in anchors(file.read_text()))
    ]
    assert not broken


@every_page
def test_the_sources_that_it_names_exist(page):
    paths = filter(SOURCE_PATH.fullmatch, code_spans(page.read_text()))
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_readme_lists_every_page_but_those_of_single_checks():
    listed = {file for _, file, _ in targets(README)}
    topics = [page for page in PAGES[1:] if page.parent.name != "checks" or page.stem == "README"]
    assert not [name_of(page) for page in topics if page not in listed]
