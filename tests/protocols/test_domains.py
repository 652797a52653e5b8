"""The registrable domain of a DNS name, against the `publicsuffixlist` package's own matcher."""

from pathlib import Path

import pytest
from publicsuffixlist import PSLFILE, PublicSuffixList

from tests.metering import create_connection, create_hosts, decode_packets
from vedette.protocols.domains import PARENT_BITS, load_suffix_tables
from vedette.synthetic.messages import build_dns
from vedette.synthetic.packets import build_udp


def hash_domains(*names):
    frames = [
        build_udp(*create_hosts(), 40_000, 53, build_dns(name, query_id=index)) for index, name in enumerate(names)
    ]
    return decode_packets(frames)[0]["domain_hash"].tolist()


@pytest.mark.parametrize("suffix", ["com", "co.uk", "com.np", "duckdns.org", "xn--55qx5d.cn", "unlisted"])
def test_names_share_a_hash_only_under_one_registrable_domain(suffix):
    first, second, other = hash_domains(f"a.b.vendor.{suffix}", f"VENDOR.{suffix.upper()}", f"a.b.other.{suffix}")
    assert first == second != other


def test_every_suffix_rule_gives_the_same_domain_as_the_library():
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    rules = [line.lstrip("!").replace("*", "any") for line in lines if line and line.isascii() and line[0] != "/"]
    names, library = [f"www.vendor.{rule}" for rule in rules], PublicSuffixList()
    domains = [library.privatesuffix(name) for name in names]
    parents = [domain.partition(".")[2] for domain in domains]
    assert len(names) > 5000
    assert hash_domains(*names) == hash_domains(*domains)
    # A longer domain differs from its parent in 16 bits, so one pair may collide.
    assert sum(map(int.__eq__, hash_domains(*domains), hash_domains(*parents), strict=True)) <= 2


def test_a_domain_of_two_labels_keeps_the_hash_that_baselines_store():
    assert hash_domains("www.example.com", "co.uk") == [692696367, 1567075197]


@pytest.mark.parametrize("suffix", ["co.uk", "com.np"])
def test_a_longer_domain_can_be_traced_to_its_last_two_labels(suffix):
    domain_hash, parent_hash = hash_domains(f"vendor.{suffix}", suffix)
    assert domain_hash & PARENT_BITS == parent_hash & PARENT_BITS
    assert parent_hash in load_suffix_tables().parents


def test_a_query_over_tcp_has_the_same_domain():
    query = build_dns("api.vendor.co.uk")
    packets, _ = decode_packets([create_connection(53).send_request(len(query).to_bytes(2) + query)])
    assert packets["domain_hash"].tolist() == hash_domains("vendor.co.uk")
