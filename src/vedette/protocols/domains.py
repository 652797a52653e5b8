"""The registrable domain of a DNS name, according to the Public Suffix List in the `publicsuffixlist` package.

The hash of a two-label domain (`example.com`) is the hash of those labels. The hash of a longer one (`example.co.uk`)
has the hash of its last two labels in `PARENT_BITS`, so that it still matches a baseline that stores only `co.uk`.
"""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from publicsuffixlist import PSLFILE

from vedette.kernels.primitives import Bytes, entry_kernel, hash_pair, inline_kernel, read_be16, read_u8

PARENT_BITS = 0xFFFF
PARENT_TABLE_SIZE = PARENT_BITS + 1
_NODE_TABLE_SIZE = 1 << 16
_PRESENT, _SUFFIX, _WILDCARD, _EXCEPTION = 1, 2, 4, 8
_FLAG_BITS = 0xF
_POINTER = 0xC0
_MIN_CONVENTIONAL_USES = 10
"""A second-level label that this many top-level domains list, such as `com` or `org`, is conventional."""


class SuffixTables(NamedTuple):
    """Two hash tables with linear probing, in which 0 is an empty entry."""

    nodes: np.ndarray
    """The trie of the list's rules: the hash of each path from the root, with flags in `_FLAG_BITS`."""
    parents: np.ndarray
    """The hash of the last two labels of each rule, indexed by its `PARENT_BITS`."""


@inline_kernel
def _count_labels(name: Bytes) -> int:
    offset = label_count = 0
    while 0 < read_u8(name, offset) < _POINTER:
        offset, label_count = offset + 1 + read_u8(name, offset), label_count + 1
    return label_count


@inline_kernel
def hash_label(name: Bytes, offset: int) -> int:
    """Hash the length-prefixed label at `offset`, ignoring case."""
    label_hash = 0
    for position in range(offset + 1, offset + 1 + read_u8(name, offset)):
        label_hash = hash_pair(label_hash, read_u8(name, position) | 0x20)
    return label_hash


@inline_kernel
def _hash_nth_label(name: Bytes, label_index: int) -> int:
    offset = 0
    for _ in range(label_index):
        offset += 1 + read_u8(name, offset)
    return hash_label(name, offset)


@inline_kernel
def _hash_last_two_labels(name: Bytes, label_count: int) -> int:
    if label_count == 0:
        return 0
    second_level = _hash_nth_label(name, label_count - 2) if label_count > 1 else 0
    return hash_pair(hash_pair(0, second_level), _hash_nth_label(name, label_count - 1)) & 0xFFFFFFFF


@inline_kernel
def _find_node(nodes: np.ndarray, path_hash: int) -> int:
    """Return the index of the entry for `path_hash`, or of the empty entry where it belongs."""
    index = path_hash >> 32 & len(nodes) - 1
    while nodes[index] != 0 and (nodes[index] ^ path_hash) & ~_FLAG_BITS != 0:
        index = index + 1 & len(nodes) - 1
    return index


@inline_kernel
def hash_domain(name: Bytes, nodes: np.ndarray) -> int:
    """Return the 32-bit hash of the registrable domain of `name`, which is in DNS wire format."""
    label_count = _count_labels(name)
    path_hash = flags = domain_hash = domain_depth = 0
    suffix_depth = 1
    for depth in range(1, label_count + 1):
        path_hash = hash_pair(path_hash, _hash_nth_label(name, label_count - depth))
        parent_flags, flags = flags, nodes[_find_node(nodes, path_hash)] & _FLAG_BITS
        if flags & _EXCEPTION:
            suffix_depth = depth - 1
        elif flags & _SUFFIX or parent_flags & _WILDCARD:
            suffix_depth = depth
        if depth <= suffix_depth + 1:
            domain_hash, domain_depth = path_hash, depth
        if flags == 0 and depth > suffix_depth:
            break
    parent_hash = _hash_last_two_labels(name, label_count)
    return parent_hash if domain_depth <= 2 else parent_hash & PARENT_BITS | domain_hash & 0xFFFFFFFF & ~PARENT_BITS


@entry_kernel
def _index_rules(rules: Bytes, nodes: np.ndarray, parents: np.ndarray) -> None:
    """Fill both tables from `rules`: for each, its size in two bytes, a byte of flags, and its name in wire format."""
    offset = 0
    while offset < len(rules):
        name = rules[offset + 3 : offset + 3 + read_be16(rules, offset)]
        label_count, path_hash = _count_labels(name), 0
        for depth in range(1, label_count + 1):
            path_hash = hash_pair(path_hash, _hash_nth_label(name, label_count - depth))
            flags = _PRESENT | (read_u8(rules, offset + 2) if depth == label_count else 0)
            nodes[_find_node(nodes, path_hash)] |= path_hash & ~_FLAG_BITS | flags
        if label_count > 1:
            parent_hash = _hash_last_two_labels(name, label_count)
            index = parent_hash & PARENT_BITS
            while parents[index] != 0 and parents[index] != parent_hash:
                index = index + 1 & PARENT_BITS
            parents[index] = parent_hash
        offset += 3 + len(name)


def _read_rules() -> list[str]:
    """Return the list's rules, and the conventional second-level rules that its top-level wildcards imply."""
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    rules = [line.split()[0] for line in lines if line.strip() and not line.startswith("//")]
    # `*.np` names no second-level label, so `parents` would lack `com.np`. The wildcard already implies these rules.
    label_counts = Counter(rule.partition(".")[0] for rule in rules if rule.count(".") == 1)
    conventional_labels = [
        label for label, count in label_counts.items() if count >= _MIN_CONVENTIONAL_USES and label != "*"
    ]
    wildcard_suffixes = [rule[1:] for rule in rules if rule.startswith("*.") and rule.count(".") == 1]
    return rules + [label + top_level for top_level in wildcard_suffixes for label in conventional_labels]


def _encode_rule(rule: str) -> bytes:
    flags = _EXCEPTION if rule[0] == "!" else _WILDCARD if rule[0] == "*" else _SUFFIX
    name = b""
    for label in rule.lstrip("!*.").split("."):
        encoded = label.encode() if label.isascii() else b"xn--" + label.encode("punycode")
        name += len(encoded).to_bytes() + encoded
    return len(name).to_bytes(2) + flags.to_bytes() + name


@cache
def load_suffix_tables() -> SuffixTables:
    """Index the list's ICANN and private rules. The tables are kernel arguments, so a newer list needs no recompile."""
    tables = SuffixTables(np.zeros(_NODE_TABLE_SIZE, np.int64), np.zeros(PARENT_TABLE_SIZE, np.uint32))
    _index_rules(np.frombuffer(b"".join(map(_encode_rule, _read_rules())), np.uint8), *tables)
    return tables
