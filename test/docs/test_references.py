"""The references leave out nothing that the product has, and name nothing that it lacks."""

import re

import pytest
from manual import DOCS, PAGES, blocks, code_spans, name_of, sections
from public_names import public_names

from scripts.workspace import ROOT, run_quietly

API = (DOCS / "api.md").read_text()
# CMake's targets, and the namespaces.
NOT_DECLARED = {"mezzo::runtime", "mezzo::tidy", "mezzo::detail", "mezzo::once", "mezzo::optim"}
# One of mezzo's programs sets these for another.
INTERNAL_VARIABLES = {"MEZZO_AUDIT", "MEZZO_LAUNCHER"}


@pytest.fixture(scope="module")
def declared():
    names = public_names()
    assert "step" in names["mezzo::EngineBase"] and "mezzo::optim::Lion" in names
    return names


def words_in_code(markdown):
    return set(re.findall(r"\w+", " ".join(code_spans(markdown))))


def qualified_names(markdown):
    return set(re.findall(r"\bmezzo::(?:optim::|once::(?:c::)?)?\w+(?![\w-])", markdown))


def test_the_api_reference_has_every_public_name(declared):
    assert not declared.keys() - qualified_names(API)


def test_it_has_each_member_in_a_section_with_its_type(declared):
    missing = []
    for name, members in declared.items():
        text = "".join(part for part in sections(API).values() if name in qualified_names(part))
        missing += [f"{name}::{member}" for member in members - words_in_code(text)]
    assert not missing


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_page_names_what_is_not_declared(page, declared):
    assert not qualified_names(page.read_text()) - declared.keys() - NOT_DECLARED


def test_the_api_reference_has_every_environment_variable():
    patterns = [f"{top}/**/*.{suffix}" for top in ("runtime", "tool") for suffix in ("cpp", "h")]
    sources = [file for pattern in patterns for file in ROOT.glob(pattern)]
    read = {name for file in sources for name in re.findall(r'"(MEZZO_\w+)"', file.read_text())}
    documented = set(re.findall(r"MEZZO_\w+", sections(API)["Environment variables"]))
    assert documented == read - INTERNAL_VARIABLES


def test_every_check_has_a_page_and_a_row_in_the_index():
    table = (ROOT / "rewrites" / "checks" / "CheckTable.cpp").read_text()
    checks = set(re.findall(r'"mezzo-([\w-]+)"', table))

    index = (DOCS / "checks" / "README.md").read_text()
    assert set(re.findall(r"^\| \[`mezzo-([\w-]+)`\]\(\1\.md\)", index, re.MULTILINE)) == checks
    assert {page.stem for page in (DOCS / "checks").iterdir()} == checks | {"README"}


def test_the_config_reference_has_every_key(mezzo_build):
    paths = set(run_quietly([mezzo_build / "bin" / "mezzo_docs_config_keys"]).split())
    assert "fp16.hysteresis" in paths
    page = (DOCS / "config.md").read_text()
    documented = words_in_code(page)
    without_effect = words_in_code(re.search(r"^\| Whole sections .*", page, re.MULTILINE)[0])
    names = {path: set(path.split(".")) for path in paths}
    assert not [
        path for path in paths if names[path] - documented and not names[path] & without_effect
    ]


def test_the_config_reference_shows_what_its_example_gives(mezzo_build, tmp_path):
    config, report = blocks((DOCS / "config.md").read_text())[:2]
    (tmp_path / "ds_config.json").write_text(config.text)
    command = [mezzo_build / "bin" / "mezzo-run", "--check-config", "ds_config.json"]
    assert run_quietly(command, tmp_path) == report.text
