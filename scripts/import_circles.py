"""Fails if the modules of any crate import each other in a circle.

A module is a file, or a folder with all that is in it. Modules are compared with their siblings, at every depth. Tests
are left out, and so is the file at the head of a folder, which only gathers its parts.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
Module = tuple[str, ...]


def code_of(file: Path) -> str:
    without_tests = re.split(r"^#\[(?:cfg\(test\)\]\nmod \w+ \{|test\]|tokio::test)", file.read_text(), flags=re.M)[0]
    return re.sub(r"//.*", "", without_tests)


def unfold(tree: str) -> Iterator[Module]:
    """`a::{b, c::d}` is `a::b` and `a::c::d`."""
    tree = re.sub(r" as \w+|\s", "", tree)
    while innermost := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        flat = ",".join(innermost[1] + item for item in innermost[2].split(",") if item)
        tree = tree[: innermost.start()] + flat + tree[innermost.end() :]
    yield from (tuple(path.split("::")) for path in tree.split(",") if path)


def paths_in(code: str) -> Iterator[Module]:
    for tree in re.findall(r"\buse ((?:crate|super)::[^;]+);", code):
        yield from unfold(tree)
    yield from (tuple(path.split("::")) for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", code))


def imports_of(source: Path) -> dict[Module, set[Module]]:
    """For each file of a crate, the modules that define what it uses."""
    code: dict[Module, str] = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if "tests" not in parts:
            code[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = code_of(file)

    def home(path: Module) -> Module:
        module = next(path[:length] for length in range(len(path), -1, -1) if path[:length] in code)
        passed_on = (item for tree in re.findall(r"pub use ([^;]+);", code[module]) for item in unfold(tree))
        origin = next((item for item in passed_on if item[-1:] == path[len(module) :][:1]), None)
        return home(module + origin) if origin and (*module, origin[0]) in code else module

    def absolute(path: Module, module: Module) -> Module:
        return path[1:] if path[0] == "crate" else module[: -path.count("super")] + path[path.count("super") :]

    return {module: {home(absolute(path, module)) for path in paths_in(text)} for module, text in code.items()}


def circle_in(source: Path) -> list[str]:
    graph: dict[str, set[str]] = defaultdict(set)
    for module, used in imports_of(source).items():
        for other in used:
            depth = next((n for n, (a, b) in enumerate(zip(module, other, strict=False)) if a != b), None)
            if depth is not None:
                graph["::".join(module[: depth + 1])].add("::".join(other[: depth + 1]))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


if __name__ == "__main__":
    sources = [ROOT / "agent/src", *ROOT.glob("lib/*/src"), *ROOT.glob("plugins/*/src")]
    circles = [
        f"{source.relative_to(ROOT)}: {' -> '.join(found)}" for source in sources if (found := circle_in(source))
    ]
    sys.exit("\n".join(circles) or None)
