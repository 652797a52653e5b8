"""Extraction of bidirectional flows from the output of nfdump (NetFlow, IPFIX) and of Argus's `ra`."""

from collections import Counter

import polars as pl

from vedette.capture.packet import ICMP, ICMPV6, TCP, UDP
from vedette.support.errors import UserError
from vedette.tables.log_fields import ETHERNET_HEADER_BYTES, LogFields, parse_protocols

MAX_REPLY_DELAY_S = 2.0
"""Two opposite records are one flow if one starts at most this long after the other ends."""
ARGUS_COMMAND = "ra -n -u -c , -Z b -s stime dur proto saddr sport dir daddr dport state:16 spkts dpkts sbytes dbytes"

_SIDE_FIELDS = ("address", "port", "packets", "bytes", "flags")
_ECHO_REQUEST_TYPES = {ICMP: 8, ICMPV6: 128}
_ECHO_REPLY_TYPES = {ICMP: 0, ICMPV6: 129}
_MIN_ETHERNET_FRAME_BYTES = 60
_MAX_SERIAL_DATE = 100_000
"""nfdump prints dates, so a smaller number is a spreadsheet's day count and not a Unix time."""
# The TCP flags, as `ra -Z b` prints them, that each of Argus's connection states implies.
_ARGUS_STATE_FLAGS = {"REQ": "S_", "ACC": "S_SA", "CON": "A_A", "EST": "A_A", "FIN": "FA_FA", "CLO": "FA_FA"}
_IS_ICMP = pl.col("protocol").is_in([ICMP, ICMPV6])


def _has_flag(side: str, letters: str) -> pl.Expr:
    return pl.col(f"{side}_flags").str.contains(f"[{letters}]")


def _has_server_source_port(flows: pl.DataFrame) -> pl.Series:
    """Return whether the source port of each of `flows` is more likely a service's than its destination port."""
    from vedette.protocols.services import PORT_RANK  # This module imports Numba, which is slow to import.

    source, destination = (flows[f"{side}_port"].fill_null(0).clip(0, 0xFFFF).cast(int) for side in ("src", "dst"))
    source_rank, destination_rank = (pl.Series(PORT_RANK[ports.to_numpy()]) for ports in (source, destination))
    return (source_rank > destination_rank) | ((source_rank == destination_rank) & (source < destination))


def _swap_sides(flows: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    return flows.with_columns(
        pl.when(condition).then(f"{other}_{field}").otherwise(f"{side}_{field}").alias(f"{side}_{field}")
        for side, other in (("src", "dst"), ("dst", "src"))
        for field in _SIDE_FIELDS
    )


def _merge_directions(records: pl.DataFrame) -> pl.DataFrame:
    """Merge each unidirectional record with the opposite one that overlaps it. The earlier record is the source."""
    source, destination = (
        pl.format("{} {}", f"{side}_address", pl.when(_IS_ICMP).then(0).otherwise(f"{side}_port"))
        for side in ("src", "dst")
    )
    protocol = pl.col("protocol")
    is_reply = pl.col("src_port") == protocol.replace_strict(_ECHO_REPLY_TYPES, default=-1)
    is_request = pl.col("src_port") == protocol.replace_strict(_ECHO_REQUEST_TYPES, default=-1)
    is_mergeable = ((pl.col("dst_packets") == 0) & (~_IS_ICMP | is_request | is_reply)).fill_null(False)
    is_new_period = (pl.col("start") > pl.col("end").cum_max().shift() + MAX_REPLY_DELAY_S).fill_null(True)
    key = ["lower", "upper", "protocol", "unmergeable_row"]
    records = (
        records.with_columns(
            lower=pl.min_horizontal(source, destination),
            upper=pl.max_horizontal(source, destination),
            is_ascending=source < destination,
            is_echo_reply=is_reply.fill_null(False),
            unmergeable_row=pl.when(~is_mergeable).then("row"),
        )
        .sort("start", "is_echo_reply", "row")
        .with_columns(is_new_period=is_new_period.over(key))
        .with_columns(period=pl.col("is_new_period").cum_sum().over(key))
        # An active timeout splits a long connection: the nth record of one direction matches the nth of the other.
        .with_columns(ordinal=pl.col("row").cum_count().over(*key, "period", "is_ascending"))
    )
    is_pair = pl.len() == 2
    return records.group_by(*key, "period", "ordinal").agg(
        pl.first("row", "start", "vlan", "dst_address", "dst_port", *(f"src_{field}" for field in _SIDE_FIELDS)),
        pl.max("end"),
        *(
            pl.when(is_pair).then(pl.last(f"src_{field}")).otherwise(pl.first(f"dst_{field}")).alias(f"dst_{field}")
            for field in ("packets", "bytes", "flags")
        ),
        is_pair=is_pair,
        is_tied=pl.first("start") == pl.last("start"),
    )


def _orient_flows(flows: pl.DataFrame) -> pl.DataFrame:
    """Make the client the source of each of the merged `flows`: by TCP flags, else by start time, else by port."""

    def is_client(side: str, other: str) -> pl.Expr:
        is_refused = _has_flag(other, "R") & ~_has_flag(other, "SPF") & ~_has_flag(side, "RP")
        return (_has_flag(side, "S") & ~_has_flag(side, "A")) | is_refused

    is_tcp = pl.col("protocol") == TCP
    has_start_order = pl.col("is_pair") & ~pl.col("is_tied") & _has_flag("src", "S") & _has_flag("dst", "S")
    # An unanswered datagram or probe was sent by the client, whatever its ports are.
    is_unanswered = (pl.col("dst_packets") == 0) & ~(is_tcp & _has_flag("src", "A"))
    is_reversed = (
        pl.when(_IS_ICMP | is_unanswered | (is_tcp & is_client("src", "dst")))
        .then(False)
        .when(is_tcp & is_client("dst", "src"))
        .then(True)
        .otherwise(~has_start_order & pl.lit(_has_server_source_port(flows)))
    )
    return _swap_sides(flows, is_reversed)


def _to_record_fields(flows: pl.DataFrame) -> dict[str, pl.Series]:
    """Return the record fields of `flows` in order of their end, with the index of each one's input row as `row`."""
    is_tcp = pl.col("protocol") == TCP
    has_no_flags = (pl.col("src_flags") + pl.col("dst_flags")).str.contains("^[^A-Z]*$")
    is_acknowledged = _has_flag("src", "A") & _has_flag("dst", "A") & (_has_flag("src", "S") == _has_flag("dst", "S"))
    # A client that sent both SYN and ACK completed the handshake, even if the server's record is in another block.
    is_completed = _has_flag("src", "S") & _has_flag("src", "A")
    return (
        flows.sort("end", "row")
        .select(
            "row",
            "start",
            "end",
            "vlan",
            pl.col("protocol").cast(pl.String),
            *(f"{side}_{field}" for side in ("src", "dst") for field in ("port", "packets", "bytes")),
            *(
                (is_tcp & _has_flag(side, flag[0].upper())).alias(f"{side}_{flag}")
                for side in ("src", "dst")
                for flag in ("syn", "fin", "rst")
            ),
            src=pl.col("src_address"),
            dst=pl.col("dst_address"),
            src_mac=pl.lit(None, pl.String),
            dst_mac=pl.lit(None, pl.String),
            established=is_acknowledged | is_completed | (has_no_flags & (pl.col("dst_packets") > 1)),
            closed=_has_flag("src", "R") | _has_flag("dst", "R") | (_has_flag("src", "F") & _has_flag("dst", "F")),
        )
        .to_dict()
    )


def extract_nfdump_fields(log: LogFields, source_name: str, counts: Counter[str]) -> dict[str, pl.Series]:
    """Return the record fields of nfdump's CSV or JSON rows, with the two directions of each flow merged."""
    start_names = ("ts", "firstSeen", "first", "t_first")
    is_serial_date = (log.get_number(*start_names) < _MAX_SERIAL_DATE).fill_null(False)
    start = log.get_time(*start_names).set(is_serial_date, None)
    # The CSV format truncates both times to seconds, but not the duration.
    end = (start + log.get_number("td", "duration")).fill_null(log.get_time("te", "lastSeen", "last", "t_last"))
    records = pl.DataFrame(
        {
            "start": start,
            "end": end.fill_null(start),
            "protocol": parse_protocols(log.get_text("pr", "proto")),
            "vlan": log.get_number("svln", "src_vlan"),
            "src_address": log.get_text("sa", "srcAddr", "src4_addr", "src6_addr").str.strip_chars(),
            "dst_address": log.get_text("da", "dstAddr", "dst4_addr", "dst6_addr").str.strip_chars(),
            "src_port": log.get_number("sp", "srcPort"),
            "dst_port": log.get_number("dp", "dstPort"),
            "src_packets": log.get_number("ipkt", "packets", "in_packets"),
            "dst_packets": log.get_number("opkt", "out_packets").fill_null(0),
            "src_bytes": log.get_number("ibyt", "bytes", "in_bytes"),
            "dst_bytes": log.get_number("obyt", "out_bytes").fill_null(0),
            "src_flags": log.get_text("flg", "flags", "tcp_flags").str.to_uppercase().fill_null(""),
            "icmp_type": log.get_number("icmp_type"),
            "icmp_code": log.get_number("icmp_code"),
        }
    ).with_row_index("row")
    has_no_port = pl.col("protocol").is_in([TCP, UDP]) & pl.any_horizontal(pl.col("src_port", "dst_port").is_null())
    is_malformed = has_no_port.fill_null(False) | pl.any_horizontal(pl.col("src_packets", "src_bytes").is_null())
    records = records.filter(~is_malformed).with_columns(pl.col("src_port", "dst_port").fill_null(0))
    counts["rows without ports or counts, skipped"] += len(start) - records.height
    # NetFlow stores an ICMP message's type and code as the two bytes of the destination port.
    port = pl.col("dst_port")
    records = records.with_columns(
        src_port=pl.when(_IS_ICMP).then(pl.coalesce("icmp_type", port // 256)).otherwise("src_port"),
        dst_port=pl.when(_IS_ICMP).then(pl.coalesce("icmp_code", port.floor() % 256)).otherwise(port),
        # A bidirectional record has the union of the flags of both directions.
        dst_flags=pl.when(pl.col("dst_packets") > 0).then("src_flags").otherwise(pl.lit("")),
    )
    is_refused = (pl.col("dst_packets") > 0) & _has_flag("src", "S") & _has_flag("src", "R") & ~_has_flag("src", "PF")
    records = records.with_columns(
        src_flags=pl.when(is_refused).then(pl.lit("S")).otherwise("src_flags"),
        dst_flags=pl.when(is_refused).then(pl.lit("RA")).otherwise("dst_flags"),
    )
    flows = _merge_directions(records)
    counts["rows merged with the opposite direction of their flow"] += records.height - flows.height
    return _to_record_fields(_orient_flows(flows))


def extract_argus_fields(log: LogFields, source_name: str, counts: Counter[str]) -> dict[str, pl.Series]:
    """Return the record fields of the rows that `ra` prints. Raise UserError if its options omitted a needed value."""
    start, state = log.get_time("StartTime"), log.get_text("State").str.strip_chars().str.to_uppercase().fill_null("")
    src_bytes = log.get_number("SrcBytes")
    dst_bytes = log.get_number("DstBytes").fill_null(log.get_number("TotBytes") - src_bytes)
    packet_count, src_packets = log.get_number("TotPkts"), log.get_number("SrcPkts")
    if "SrcPkts" not in log:
        estimate = (packet_count * src_bytes / (src_bytes + dst_bytes).clip(1)).round()
        src_packets = pl.select(estimate=pl.lit(estimate).clip(src_bytes > 0, packet_count - (dst_bytes > 0)))[:, 0]
        counts["rows without SrcPkts, whose packets are divided between the directions by bytes"] += len(start)
    dst_packets = log.get_number("DstPkts").fill_null(packet_count - src_packets)
    protocol_names = log.get_text("Proto").str.strip_chars().str.to_lowercase()
    is_flow = ~protocol_names.is_in(["man", "arp", "rarp"]).fill_null(False)
    has_port_name = log.get_text("Dport").str.contains("^ *[A-Za-z]") & protocol_names.is_in(["tcp", "udp"])
    for is_missing, description in (
        (start.is_null().all(), "no date in StartTime"),
        (dst_bytes.is_null().all() or dst_packets.is_null().all(), "no packet and byte counts for each direction"),
        (has_port_name.any(), "service names instead of port numbers in Dport"),
    ):
        if is_missing and is_flow.any():
            raise UserError(
                f"{source_name} is Argus output with {description}. To train on it as a generic table, name one of its "
                f"columns with --keep. To read it as traffic, export it with: {ARGUS_COMMAND}"
            )
    # The state RST is a refusal if the server sent only frames without payload.
    is_refused = (state == "RST") & (dst_bytes <= _MIN_ETHERNET_FRAME_BYTES * dst_packets)
    flags = state.replace(_ARGUS_STATE_FLAGS | {"RST": "RA_A"}).set(is_refused.fill_null(False), "S_RA")
    flows = pl.DataFrame(
        {
            "start": start,
            "end": (start + log.get_number("Dur")).fill_null(log.get_time("LastTime")).fill_null(start),
            "protocol": parse_protocols(protocol_names),
            "vlan": log.get_number("sVid"),
            "src_address": log.get_text("SrcAddr").str.strip_chars(),
            "dst_address": log.get_text("DstAddr").str.strip_chars(),
            "src_port": log.get_number("Sport"),
            "dst_port": log.get_number("Dport"),
            "src_packets": src_packets,
            "dst_packets": dst_packets,
            "src_bytes": (src_bytes - ETHERNET_HEADER_BYTES * src_packets).clip(0),
            "dst_bytes": (dst_bytes - ETHERNET_HEADER_BYTES * dst_packets).clip(0),
            "src_flags": flags.str.extract("^(.*)_").fill_null(""),
            "dst_flags": flags.str.extract("_(.*)$").fill_null(""),
            "is_direction_unknown": log.get_text("Dir").str.contains("?", literal=True).fill_null(False),
        }
    )
    counts["management and ARP records, skipped"] += int((~is_flow).sum())
    flows = flows.with_row_index("row").filter(is_flow)
    flows = _swap_sides(flows, pl.col("is_direction_unknown") & pl.lit(_has_server_source_port(flows)))
    # For ICMP, Sport has the code in its high byte and the type in its low byte.
    port = pl.col("src_port")
    flows = flows.with_columns(
        src_port=pl.when(_IS_ICMP).then(port % 256).otherwise(port),
        dst_port=pl.when(_IS_ICMP).then(port // 256).otherwise("dst_port"),
    )
    return _to_record_fields(flows)
