"""Detection of parameter files that do not apply to a node, which rcl ignores without a message."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

WILDCARD_PATTERNS = {"**": r"(/\w+)*", "*": r"/\w+"}


def iterate_sections(mapping: Any, prefix: str = "") -> Iterator[tuple[str, Collection[str]]]:
    """Yield the absolute node name pattern and the parameter names of each section."""
    for key, value in mapping.items() if isinstance(mapping, dict) else ():
        if key == "ros__parameters":
            yield prefix, value
        else:
            yield from iterate_sections(value, f"{prefix}/{key.strip('/')}".rstrip("/"))


def matches_node_name(pattern: str, node_name: str) -> bool:
    parts = (WILDCARD_PATTERNS.get(part, re.escape(f"/{part}")) for part in pattern.split("/")[1:])
    return bool(re.fullmatch("".join(parts), node_name))


def describe_unmatched_files(
    arguments: Sequence[str], node_name: str, setting_names: Collection[str]
) -> list[str]:
    """Return a warning for each --params-file in `arguments` whose settings the node does not get.

    `node_name` is fully qualified. Sections for other nodes are expected in a shared file.
    """
    warnings, root_name = [], f"/{node_name.rpartition('/')[2]}"
    for flag, filename in pairwise(arguments):
        if flag != "--params-file" or not Path(filename).is_file():  # rcl has consumed a pipe
            continue
        # rcl also parses with libyaml. PyYAML's own parser rejects some valid files, as with tabs.
        documents = yaml.load_all(Path(filename).read_bytes(), yaml.CBaseLoader)
        sections = dict(section for document in documents for section in iterate_sections(document))
        relevant = [key for key, names in sections.items() if set(names) & set(setting_names)]
        patterns = relevant or list(sections)
        matched = [pattern for pattern in patterns if matches_node_name(pattern, node_name)]
        # A `/**` section must not hide that `pipeline_node:` lacks the node's namespace.
        if not matched or (root_name in patterns and matched == ["/**"]):
            unmatched = ", ".join(pattern for pattern in patterns if pattern not in matched)
            subject = f"its section {unmatched} does" if unmatched else "it has no section, so does"
            warnings.append(
                f"parameter file {filename}: {subject} not apply to the node {node_name}; "
                f"expected a section named /** or {node_name}"
            )
    return warnings
