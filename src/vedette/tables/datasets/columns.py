"""The column names of the data sets whose files have no header."""


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NSL_KDD = _split_names("""
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins
    logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files
    num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
    srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count
    dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
""")

BOT_IOT = _split_names("""
    pkSeqID stime flgs proto saddr sport daddr dport pkts bytes state ltime seq dur mean stddev smac dmac sum min
    max soui doui sco dco spkts dpkts sbytes dbytes rate srate drate attack category subcategory
""")

AWID = _split_names("""
    frame.interface_id frame.dlt frame.offset_shift frame.time_epoch frame.time_delta frame.time_delta_displayed
    frame.time_relative frame.len frame.cap_len frame.marked frame.ignored radiotap.version radiotap.pad
    radiotap.length radiotap.present.tsft radiotap.present.flags radiotap.present.rate radiotap.present.channel
    radiotap.present.fhss radiotap.present.dbm_antsignal radiotap.present.dbm_antnoise radiotap.present.lock_quality
    radiotap.present.tx_attenuation radiotap.present.db_tx_attenuation radiotap.present.dbm_tx_power
    radiotap.present.antenna radiotap.present.db_antsignal radiotap.present.db_antnoise radiotap.present.rxflags
    radiotap.present.xchannel radiotap.present.mcs radiotap.present.ampdu radiotap.present.vht
    radiotap.present.reserved radiotap.present.rtap_ns radiotap.present.vendor_ns radiotap.present.ext
    radiotap.mactime radiotap.flags.cfp radiotap.flags.preamble radiotap.flags.wep radiotap.flags.frag
    radiotap.flags.fcs radiotap.flags.datapad radiotap.flags.badfcs radiotap.flags.shortgi radiotap.datarate
    radiotap.channel.freq radiotap.channel.type.turbo radiotap.channel.type.cck radiotap.channel.type.ofdm
    radiotap.channel.type.2ghz radiotap.channel.type.5ghz radiotap.channel.type.passive
    radiotap.channel.type.dynamic radiotap.channel.type.gfsk radiotap.channel.type.gsm radiotap.channel.type.sturbo
    radiotap.channel.type.half radiotap.channel.type.quarter radiotap.dbm_antsignal radiotap.antenna
    radiotap.rxflags.badplcp wlan.fc.type_subtype wlan.fc.version wlan.fc.type wlan.fc.subtype wlan.fc.ds
    wlan.fc.frag wlan.fc.retry wlan.fc.pwrmgt wlan.fc.moredata wlan.fc.protected wlan.fc.order wlan.duration wlan.ra
    wlan.da wlan.ta wlan.sa wlan.bssid wlan.frag wlan.seq wlan.bar.type wlan.ba.control.ackpolicy
    wlan.ba.control.multitid wlan.ba.control.cbitmap wlan.bar.compressed.tidinfo wlan.ba.bm wlan.fcs_good
    wlan_mgt.fixed.capabilities.ess wlan_mgt.fixed.capabilities.ibss wlan_mgt.fixed.capabilities.cfpoll.ap
    wlan_mgt.fixed.capabilities.privacy wlan_mgt.fixed.capabilities.preamble wlan_mgt.fixed.capabilities.pbcc
    wlan_mgt.fixed.capabilities.agility wlan_mgt.fixed.capabilities.spec_man
    wlan_mgt.fixed.capabilities.short_slot_time wlan_mgt.fixed.capabilities.apsd
    wlan_mgt.fixed.capabilities.radio_measurement wlan_mgt.fixed.capabilities.dsss_ofdm
    wlan_mgt.fixed.capabilities.del_blk_ack wlan_mgt.fixed.capabilities.imm_blk_ack wlan_mgt.fixed.listen_ival
    wlan_mgt.fixed.current_ap wlan_mgt.fixed.status_code wlan_mgt.fixed.timestamp wlan_mgt.fixed.beacon
    wlan_mgt.fixed.aid wlan_mgt.fixed.reason_code wlan_mgt.fixed.auth.alg wlan_mgt.fixed.auth_seq
    wlan_mgt.fixed.category_code wlan_mgt.fixed.htact wlan_mgt.fixed.chanwidth wlan_mgt.fixed.fragment
    wlan_mgt.fixed.sequence wlan_mgt.tagged.all wlan_mgt.ssid wlan_mgt.ds.current_channel wlan_mgt.tim.dtim_count
    wlan_mgt.tim.dtim_period wlan_mgt.tim.bmapctl.multicast wlan_mgt.tim.bmapctl.offset
    wlan_mgt.country_info.environment wlan_mgt.rsn.version wlan_mgt.rsn.gcs.type wlan_mgt.rsn.pcs.count
    wlan_mgt.rsn.akms.count wlan_mgt.rsn.akms.type wlan_mgt.rsn.capabilities.preauth
    wlan_mgt.rsn.capabilities.no_pairwise wlan_mgt.rsn.capabilities.ptksa_replay_counter
    wlan_mgt.rsn.capabilities.gtksa_replay_counter wlan_mgt.rsn.capabilities.mfpr wlan_mgt.rsn.capabilities.mfpc
    wlan_mgt.rsn.capabilities.peerkey wlan_mgt.tcprep.trsmt_pow wlan_mgt.tcprep.link_mrg wlan.wep.iv wlan.wep.key
    wlan.wep.icv wlan.tkip.extiv wlan.ccmp.extiv wlan.qos.tid wlan.qos.priority wlan.qos.eosp wlan.qos.ack
    wlan.qos.amsdupresent wlan.qos.buf_state_indicated wlan.qos.bit4 wlan.qos.txop_dur_req
    wlan.qos.buf_state_indicated data.len class
""")

_ONE_WAY_STATISTICS = ("weight", "mean", "variance")
_TWO_WAY_STATISTICS = ("weight", "mean", "std", "magnitude", "radius", "covariance", "pcc")
N_BAIOT = tuple(
    f"{stream}_L{decay}_{statistic}"
    for stream, statistics in {
        "MI_dir": _ONE_WAY_STATISTICS,
        "H": _ONE_WAY_STATISTICS,
        "HH": _TWO_WAY_STATISTICS,
        "HH_jit": _ONE_WAY_STATISTICS,
        "HpHp": _TWO_WAY_STATISTICS,
    }.items()
    for decay in (5, 3, 1, 0.1, 0.01)
    for statistic in statistics
)
