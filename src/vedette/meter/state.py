"""The dtypes of the flow table: one `FLOW` per flow, with two `FLOW_ENDPOINT`s and two `DIRECTION_STATS`."""

from vedette.capture.packet import create_struct_dtype

FLOW = create_struct_dtype(
    key="i8",
    next_index="i4",
    queue="i4",  # The timer queue that holds the flow until `deadline_ns`. See `queues`.
    queue_previous="i4",
    queue_next="i4",
    deadline_ns="i8",
    client_key="i8",  # The seeded hash of the client's address and port.
    opened_ns="i8",
    slice_start_ns="i8",
    last_packet_ns="i8",
    idle_before_ns="i8",
    reply_time_ns="i8",
    unit_bitmap="i8",
    target_bitmap="i8",
    bound_mac="i8",
    bound_lo="i8",
    first_seq="u4",  # The sequence number of the client's SYN.
    domain_hash="u4",
    ether_type="u2",
    vlan="u2",
    unit="u2",
    protocol="u1",
    application="u1",
    is_continued="?",  # An earlier slice has been emitted.
    has_syn="?",
    has_syn_ack="?",
    is_established="?",
    is_closed="?",
)

FLOW_ENDPOINT = create_struct_dtype(
    hi="i8",
    lo="i8",
    mac="i8",
    next_seq="u4",
    port="u2",
    has_sent="?",
    has_seq="?",
    has_acked="?",
    has_finished="?",
)

DIRECTION_STATS = create_struct_dtype(
    last_packet_ns="i8",
    operation_mask="i8",
    byte_count="i8",
    payload_bytes="i8",
    size_square_sum="f8",
    gap_sum="f8",  # A gap is the time between two packets, in seconds.
    gap_square_sum="f8",
    gap_max="f4",
    packet_count="i4",
    data_packet_count="i4",
    size_min="i4",
    size_max="i4",
    syn_count="i4",
    fin_count="i4",
    rst_count="i4",
    psh_count="i4",
    invalid_flags_count="i4",
    retransmission_count="i4",
    fragment_count="i4",
    message_count="i4",
    request_count="i4",
    read_count="i4",
    write_count="i4",
    control_count="i4",
    error_count="i4",
    malformed_count="i4",
    first_window="u2",
    max_name_length="u2",
)
"""The totals over the packets that one endpoint has sent in the current slice."""

SRC, DST = 0, 1
"""The indexes of the client and the server in a flow's endpoints and statistics."""
