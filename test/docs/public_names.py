"""The names that <mezzo/mezzo.h> gives to a program, as Clang reads them."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.workspace import ROOT, run_quietly

Node = dict[str, Any]

NAMED_KINDS = {
    "CXXMethodDecl",
    "EnumConstantDecl",
    "FieldDecl",
    "FunctionDecl",
    "FunctionTemplateDecl",
    "TypeAliasDecl",
    "TypeAliasTemplateDecl",
    "VarDecl",
    "VarTemplateDecl",
}


def public_names() -> dict[str, set[str]]:
    """Each qualified name outside `detail`, with its public members if it is a type."""
    names: dict[str, set[str]] = {}
    for namespace in _dumped_declarations():
        if namespace["kind"] == "NamespaceDecl" and namespace["name"] == "mezzo":
            _collect(namespace, "mezzo", names)
    return names


def _dumped_declarations() -> Iterator[Node]:
    include = Path(os.environ["CONDA_PREFIX"]) / "include"
    headers = ROOT / "runtime" / "include"
    folders = [headers, include, include / "torch" / "csrc" / "api" / "include"]
    options = ["-skip-function-bodies", "-ast-dump=json", "-ast-dump-filter=mezzo"]
    text = run_quietly(
        [
            *("clang++", "-std=c++17", "-fsyntax-only", "-xc++", headers / "mezzo" / "mezzo.h"),
            *(f"-idirafter{folder}" for folder in folders),
            *(word for option in options for word in ("-Xclang", option)),
        ]
    )
    while text := text.lstrip():
        declaration, end = json.JSONDecoder().raw_decode(text)
        yield declaration
        text = text[end:]


def _collect(namespace: Node, path: str, names: dict[str, set[str]]) -> None:
    for node in namespace.get("inner", []):
        name = f"{path}::{node.get('name')}"
        if node["kind"] == "ClassTemplateDecl":
            node = next(inner for inner in node["inner"] if inner["kind"] == "CXXRecordDecl")
        if node["kind"] == "NamespaceDecl":
            if node["name"] != "detail":
                _collect(node, name, names)
        elif node["kind"] in {"CXXRecordDecl", "EnumDecl"}:
            names.setdefault(name, set()).update(_members(node))
        elif node["kind"] in NAMED_KINDS:
            names.setdefault(name, set())


def _members(record: Node) -> Iterator[str]:
    """Leaves out constructors, operators, and the overrides of LibTorch's methods."""
    is_public = record.get("tagUsed") != "class"
    for node in record.get("inner", []):
        if node["kind"] == "AccessSpecDecl":
            is_public = node["access"] == "public"
        elif is_public and node["kind"] in NAMED_KINDS:
            name = node["name"]
            overrides = any(inner["kind"] == "OverrideAttr" for inner in node.get("inner", []))
            if name.isidentifier() and name != record["name"] and not overrides:
                yield name
