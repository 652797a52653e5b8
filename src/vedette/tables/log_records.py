"""Conversion of the rows of Zeek, Suricata, nfdump and Argus logs to flow records. Unavailable features stay NaN."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np
import polars as pl

from vedette.capture.packet import ACK, FIN, ICMP, ICMPV6, IPV4, IPV4_PREFIX, IPV6, RST, SYN, TCP, UDP
from vedette.meter.addresses import parse_ip
from vedette.meter.records import Records
from vedette.support.errors import UserError
from vedette.tables.flow_exports import extract_argus_fields, extract_nfdump_fields
from vedette.tables.log_fields import (
    ETHERNET_HEADER_BYTES,
    MAX_TIMESTAMP_S,
    LogFields,
    normalize_field_name,
    parse_protocols,
)

type _FieldExtractor = Callable[[LogFields, str, Counter[str]], dict[str, pl.Series]]

_DIRECTION_NAMES = {"src": ("orig", "toserver", "ts"), "dst": ("resp", "toclient", "tc")}
_REQUIRED_ZEEK_FIELDS = "ts id.orig_h id.resp_h id.resp_p proto conn_state"


def _extract_zeek_fields(log: LogFields, source_name: str, counts: Counter[str]) -> dict[str, pl.Series]:
    state, history = log.get_text("conn_state"), log.get_text("history").fill_null("")
    duration = log.get_number("duration").fill_null(0)
    fields = {
        "start": log.get_time("ts"),
        "end": log.get_time("ts") + duration,
        "src": log.get_text("id.orig_h"),
        "dst": log.get_text("id.resp_h"),
        "src_port": log.get_number("id.orig_p"),
        "dst_port": log.get_number("id.resp_p"),
        "protocol": log.get_text("ip_proto").fill_null(log.get_text("proto")),
        "vlan": log.get_number("vlan"),
        "established": state.is_in(["SF", "S1", "S2", "S3", "RSTO", "RSTR"])
        | ((state == "OTH") & history.str.contains("[Dd]")),
        "closed": state.is_in(["SF", "REJ", "RSTO", "RSTR", "RSTOS0", "RSTRH"]),
        "odd_flags": history.str.count_matches("[IiQq]"),
        "retransmissions": history.str.count_matches("[Tt]"),
    }
    for side, (prefix, _, _) in _DIRECTION_NAMES.items():
        fields[f"{side}_mac"] = log.get_text(f"{prefix}_l2_addr")
        fields[f"{side}_packets"] = log.get_number(f"{prefix}_pkts")
        fields[f"{side}_bytes"] = log.get_number(f"{prefix}_ip_bytes")
        fields[f"{side}_payload"] = log.get_number(f"{prefix}_bytes").fill_null(0)
        for flag, letters in {"syn": "[SH]", "fin": "F", "rst": "R"}.items():
            fields[f"{side}_{flag}"] = history.str.count_matches(letters if side == "src" else letters.lower())
    return fields


def _extract_eve_fields(log: LogFields, source_name: str, counts: Counter[str]) -> dict[str, pl.Series]:
    flags = {
        side: log.get_text(f"tcp.tcp_flags_{suffix}").str.to_integer(base=16, strict=False).fill_null(0)
        for side, (_, _, suffix) in _DIRECTION_NAMES.items()
    }
    src, dst = flags.values()
    fields = {
        "start": log.get_time("flow.start"),
        "end": log.get_time("flow.end").fill_null(log.get_time("flow.start")),
        "src": log.get_text("src_ip"),
        "dst": log.get_text("dest_ip"),
        "src_mac": log.get_text("ether.src_macs").str.extract(r"([0-9a-fA-F:]{17})"),
        "dst_mac": log.get_text("ether.dest_macs").str.extract(r"([0-9a-fA-F:]{17})"),
        "src_port": log.get_number("src_port").fill_null(log.get_number("icmp_type")),
        "dst_port": log.get_number("dest_port").fill_null(log.get_number("icmp_code")),
        "protocol": log.get_text("proto"),
        "vlan": log.get_text("vlan").str.extract(r"(\d+)").cast(pl.Float64, strict=False),
        # A refused connection also has an ACK from the server, but on an RST and without a SYN.
        "established": ((src & dst & ACK) != 0) & ((src & SYN) == (dst & SYN)),
        "closed": (((src | dst) & RST) != 0) | ((src & dst & FIN) != 0),
    }
    for side, (_, suffix, _) in _DIRECTION_NAMES.items():
        fields[f"{side}_packets"] = packets = log.get_number(f"flow.pkts_{suffix}")
        fields[f"{side}_bytes"] = (log.get_number(f"flow.bytes_{suffix}") - ETHERNET_HEADER_BYTES * packets).clip(0)
        fields |= {
            f"{side}_{flag}": (flags[side] & bit) != 0 for flag, bit in {"syn": SYN, "fin": FIN, "rst": RST}.items()
        }
    return fields


def _parse_ip_addresses(texts: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the high and low 64-bit words of each address in `texts`, and a mask of the valid ones."""
    # A scan's log holds millions of distinct IPv4 addresses, too many for a Python call each.
    octets = texts.str.split_exact(".", 4).struct.unnest().cast(pl.UInt8, strict=False).cast(pl.UInt64)
    a, b, c, d, _ = octets
    low = (((a * 256 + b) * 256 + c) * 256 + d + IPV4_PREFIX).set(
        texts.str.count_matches(".", literal=True).ne_missing(3), None
    )
    is_valid, hi, lo = (
        low.is_not_null().to_numpy(writable=True),
        np.zeros(len(texts), np.uint64),
        low.fill_null(0).to_numpy(writable=True),
    )
    non_ipv4 = texts.to_frame("text").with_row_index().filter(~is_valid).drop_nulls().group_by("text").agg("index")
    for text, rows in non_ipv4.iter_rows():
        with suppress(ValueError):
            hi[rows], lo[rows] = parse_ip(text.strip())
            is_valid[rows] = True
    return hi, lo, is_valid


def _parse_mac_addresses(texts: pl.Series) -> np.ndarray:
    digits = texts.str.extract(r"^((?:[0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2})$").str.replace_all(":", "", literal=True)
    return digits.str.to_integer(base=16).fill_null(0).to_numpy()


_EXTRACTORS_BY_REQUIRED_FIELDS: dict[str, _FieldExtractor] = {
    _REQUIRED_ZEEK_FIELDS: _extract_zeek_fields,
    "flow.start src_ip dest_ip": _extract_eve_fields,
    "ts sa da sp dp pr ipkt ibyt": extract_nfdump_fields,
    "firstSeen srcAddr dstAddr srcPort dstPort proto packets bytes": extract_nfdump_fields,
    "first src4_addr src6_addr in_packets in_bytes": extract_nfdump_fields,
    "StartTime Proto SrcAddr Sport DstAddr Dport State": extract_argus_fields,
}


def _find_extractor(names: Collection[str]) -> _FieldExtractor | None:
    keys = set(map(normalize_field_name, names))
    for required_names, extractor in _EXTRACTORS_BY_REQUIRED_FIELDS.items():
        if keys.issuperset(map(normalize_field_name, required_names.split())):
            return extractor
    return None


def has_flow_log_columns(names: Collection[str]) -> bool:
    """Return whether the column `names` are those of a Zeek conn.log, of EVE flow events or of a flow export."""
    return _find_extractor(names) is not None


def find_unread_columns(rows: pl.DataFrame, source_name: str) -> list[str]:
    """Return the names of the columns of the log `rows` that contribute nothing to their flow records."""
    fields = LogFields(rows)
    if extract_fields := _find_extractor(rows.columns):
        extract_fields(fields, source_name, Counter())
    return [name for name in rows.columns if name not in fields.read_names]


def convert_log_rows(rows: pl.DataFrame, source_name: str, counts: Counter[str]) -> tuple[Records, np.ndarray]:
    """Return the records of `rows`, without host context, and the index of each record's row."""
    if (extract_fields := _find_extractor(rows.columns)) is None:
        raise UserError(f"{source_name} lacks a field of Zeek's conn.log. Expected all of: {_REQUIRED_ZEEK_FIELDS}.")
    fields = extract_fields(LogFields(rows), source_name, counts)
    row_indices = fields.pop("row").to_numpy() if "row" in fields else np.arange(rows.height)
    records = Records.create_blank(len(row_indices))
    identity = records.identity
    is_complete = (
        (fields["start"].is_between(0, MAX_TIMESTAMP_S) & fields["end"].is_between(0, MAX_TIMESTAMP_S))
        .fill_null(False)
        .to_numpy()
    )
    for side in _DIRECTION_NAMES:
        identity[f"{side}_hi"], identity[f"{side}_lo"], is_valid = _parse_ip_addresses(fields.pop(side))
        identity[f"{side}_mac"] = _parse_mac_addresses(fields.pop(f"{side}_mac"))
        is_complete = is_complete & is_valid
    for name in ("src_port", "dst_port", "vlan"):
        identity[name] = fields.pop(name).fill_null(0).clip(0, 0xFFFF).to_numpy()
    identity["start"] = identity["opened"] = fields.pop("start").to_numpy()
    identity["end"] = identity["time"] = np.maximum(fields.pop("end").to_numpy(), identity["start"])
    protocols = parse_protocols(fields.pop("protocol"))
    identity["protocol"] = protocols.fill_null(0).to_numpy()
    counts["rows whose protocol is unknown, read as protocol 0"] += protocols.filter(is_complete).null_count()
    for name, column in fields.items():
        records[name][:] = column.cast(pl.Float32).to_numpy()
    counts["rows without a time or two IP addresses, skipped"] += int((~is_complete).sum())
    records = records if is_complete.all() else records.take(is_complete)
    _derive_features(records)
    return records, row_indices[is_complete]


def _derive_features(records: Records) -> None:
    """Compute the derived fields of `records` in place, by the meter's rules."""
    # These modules import Numba, which is slow to import and which only logs need.
    from vedette.protocols.registry import PROTOCOL_BY_TCP_PORT, PROTOCOL_BY_UDP_PORT
    from vedette.protocols.services import EPHEMERAL, PORT_RANK

    identity = records.identity
    is_ipv4 = (identity["dst_hi"] == 0) & (identity["dst_lo"] >> 32 == IPV4_PREFIX >> 32)
    identity["protocol"][(identity["protocol"] == ICMP) & ~is_ipv4] = ICMPV6  # Zeek has one name for both.
    is_tcp, is_udp, is_icmp = (
        identity["protocol"] == TCP,
        identity["protocol"] == UDP,
        np.isin(identity["protocol"], (ICMP, ICMPV6)),
    )
    identity["ether_type"] = np.where(is_ipv4, IPV4, IPV6)
    identity["service"] = np.where(is_icmp, identity["src_port"], identity["dst_port"])
    identity["application"] = (
        PROTOCOL_BY_TCP_PORT[identity["service"]] * is_tcp + PROTOCOL_BY_UDP_PORT[identity["service"]] * is_udp
    )
    # A log has no netmasks, so a datagram to an address that ends in 255 counts as a broadcast.
    is_multicast = (identity["dst_lo"] >> 28 & 0xF == 0xE) | (identity["dst_lo"] & 0xFF == 0xFF)
    is_answered = (records["src_packets"] > 0) & (records["dst_packets"] > 0)
    has_handshake = records["src_syn"] + records["dst_syn"] > 0
    is_attempted = has_handshake | (records["odd_flags"] > 0) | (is_answered & (records["dst_rst"] > 0))
    is_established = is_tcp & (records["established"] > 0)
    derived = {
        "ip_protocol": identity["protocol"],
        "service_port": identity["service"] * (PORT_RANK[identity["service"]] != EPHEMERAL),
        "app_protocol": identity["application"],
        "multicast": np.where(is_ipv4, is_multicast & ~is_tcp, identity["dst_hi"] >> 56 == 0xFF),
        "continued": 0,
        "answered": is_answered,
        "handshake": has_handshake,
        "established": is_established,
        "closed": is_tcp & (records["closed"] > 0),
        "failed": is_tcp & is_attempted & ~is_established,
        "duration": identity["end"] - identity["start"],
        "idle_before": 0,
    }
    for side in _DIRECTION_NAMES:
        derived[f"{side}_size_mean"] = records[f"{side}_bytes"] / np.maximum(records[f"{side}_packets"], 1)
    for name, values in derived.items():
        records[name][:] = values
