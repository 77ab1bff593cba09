"""What each program of tests/support/cases prints, and the diagnosis that it deserves."""

from dataclasses import dataclass

import pytest

from recording import Run


@dataclass(frozen=True)
class Variants:
    """The ways to run a case: in every test run, and in a full one besides."""

    always: str
    full: str = ""


ALONE = Variants("classic")
EITHER_API = Variants("classic extended", "bare")
CM_PAIR = Variants("classic two")
ONLY_TWO = Variants("two")
PAIR = Variants("extended-two", "classic two extended bare bare-two")
# Pairs whose connection works until the fault, so that healthy traffic can wrap the trace first.
BUSY_PAIR = Variants("classic", "two extended extended-two bare bare-two wrapped-two wrapped-bare-two")
KEY_PAIR = Variants("classic extended-two bare wrapped-two", "two extended bare-two wrapped-bare-two")
QUIET_PAIR = Variants("classic", "two extended extended-two bare bare-two")


@dataclass(frozen=True)
class Fault:
    case: str
    variants: Variants
    sees: str  # In the program's output.
    rule: str
    # In the first finding, separated by commas. `{name}` is a value that the program told, and `a|b` is either.
    values: str
    # Rules that are also true of the case, and may follow the first finding or stand in for it when a trace is missing.
    also: str = ""
    severity: str = "error"
    options: tuple = ()  # For `diagnose`.

    @property
    def true_rules(self):
        return {*self.rule.split("|"), *self.also.split()}

    def values_given(self, facts):
        return self.values.format(**facts).split(", ")


@dataclass(frozen=True)
class NearMiss:
    case: str
    variants: Variants
    rules: str  # Those that it comes close to.


INVALID = "Invalid argument"
NO_MEMORY = "Cannot allocate memory"
NO_SPACE = "No space left on device"
# ibv_post_send leaves an old ENOSPC in errno. ibv_wr_complete returns a new one, whatever errno holds.
QUEUE_FULL = f"{NO_SPACE}|returned=28"
SEGFAULT = "exit=139"
KILLED = "exit=137"
NOTHING = "no completion"


# A wait for a message is no hang until it has lasted 30 s, and these cases are killed sooner.
SOON = ("--hang-after", "1s")


def status(number):
    return f"wr_id 7001 status {number} "


# Sends have wr_id 7001 and up, and receives 8001 and up. MRs are 8192 bytes long, and queues 15 deep.
# fmt: off
FAULTS = [
    # Errors under the wrong name
    Fault("cm_out_of_fds", ALONE, NO_MEMORY, "errno-mislabelled", "ENOMEM, EMFILE, RLIMIT_NOFILE, 32"),
    Fault("open_forbidden", ALONE, "No such file or directory", "errno-mislabelled",
          "ENOENT, EACCES, /dev/infiniband/uverbs0, 0600|600|rw-------, 65534|nobody"),
    Fault("cm_resolve_forbidden", ALONE, "Operation not permitted", "errno-mislabelled", "EPERM, -1, EACCES, uverbs0"),
    Fault("cm_no_datagram_listener", ALONE, "Operation not permitted", "errno-convention",
          "EPERM, UNREACHABLE, 1, 7472"),
    Fault("moderation_unsupported", ALONE, NO_SPACE, "errno-stale",
          "ibv_modify_cq, EOPNOTSUPP, ENOSPC, ibv_open_device"),
    Fault("reregister_nothing", ALONE, "not supported", "unexplained", "ibv_rereg_mr, mr#1, ibv_reg_mr"),

    # Devices and descriptors
    Fault("channels_out_of_fds", ALONE, "Too many open files", "descriptor-limit", "EMFILE, RLIMIT_NOFILE, 32"),
    Fault("open_forbidden_plainly", ALONE, "Permission denied", "device-permission",
          "/dev/infiniband/uverbs0, 0600|600|rw-------, 65534|nobody"),
    Fault("node_missing", ALONE, "no RDMA device found", "device-missing", "/dev/infiniband/uverbs0"),
    Fault("provider_missing", ALONE, "no RDMA device found", "device-missing", "rxe0|uverbs0, provider"),

    # Attributes
    Fault("cm_qp_too_big", ALONE, INVALID, "limit-exceeded", "max_send_sge, 500, 32"),
    Fault("cm_read_depth_too_big", ALONE, INVALID, "limit-exceeded", "initiator_depth, 200, 128"),
    Fault("cq_too_big", EITHER_API, INVALID, "limit-exceeded", "cqe, 40000, 32767"),
    Fault("qp_too_big", ALONE, INVALID, "limit-exceeded", "max_recv_sge, 33, 32"),
    Fault("srq_too_big", ALONE, INVALID, "limit-exceeded", "max_wr, 2000000, 1048576"),
    Fault("read_depth_too_big", ALONE, INVALID, "limit-exceeded", "max_rd_atomic, 200, 128"),
    Fault("timeout_too_wide", ALONE, INVALID, "attribute-range", "timeout, 100, 31"),
    Fault("no_such_mtu", ALONE, INVALID, "attribute-range", "path_mtu, 7"),
    Fault("no_such_port", ALONE, INVALID, "attribute-range", "port, 9, 1"),
    Fault("no_such_vector", ALONE, INVALID, "attribute-range", "comp_vector, 99"),
    Fault("rtr_missing_attribute", EITHER_API, INVALID, "qp-attribute-mask", "INIT, RTR, IBV_QP_MIN_RNR_TIMER"),
    Fault("rtr_surplus_attribute", ALONE, INVALID, "qp-attribute-mask", "INIT, RTR, IBV_QP_SQ_PSN"),
    Fault("init_to_rts", EITHER_API, INVALID, "qp-transition", "INIT, RTS, RTR"),
    Fault("pd_busy", EITHER_API, "Device or resource busy", "object-busy", "qp#, mr#, end.cpp",
          severity="warning"),
    Fault("cq_busy", EITHER_API, "Device or resource busy", "object-busy", "qp#, end.cpp",
          severity="warning"),

    # Addresses
    Fault("rtr_without_grh", EITHER_API, INVALID, "grh-required", "is_global, Ethernet, 192.0.2.1, fe80:"),
    Fault("ah_without_grh", ALONE, INVALID, "grh-required", "is_global, 192.0.2.1"),
    Fault("rtr_empty_gid", ALONE, "No data available", "gid-invalid", "77, 192.0.2.1"),
    Fault("ah_empty_gid", ALONE, "No data available", "gid-invalid", "77, 192.0.2.1"),
    Fault("rtr_zero_dgid", ALONE, INVALID, "gid-invalid", "dgid"),
    Fault("rtr_gid_of_other_family", ALONE, INVALID, "gid-invalid", "fe80:, 192.0.2.1"),
    Fault("rtr_nobody_answers", ALONE, "Connection timed out", "address-unreachable", "198.51.100.77"),

    # Registration
    Fault("memlock", ALONE, NO_MEMORY, "memlock-limit", "1048576, RLIMIT_MEMLOCK, 65536, CAP_IPC_LOCK"),
    Fault("memlock_adds_up", ALONE, NO_MEMORY, "memlock-limit", "24576, 49152, 65536"),
    Fault("register_read_only", ALONE, "Bad address", "mr-mapping", "LOCAL_WRITE, {address}, /bin/bash"),
    Fault("register_unmapped", ALONE, "Bad address", "mr-mapping", "{address}, 12288"),
    Fault("register_gpu_memory", ALONE, "Bad address", "mr-device-memory", "{address}, /dev/nvidia0"),
    Fault("register_bad_flags", ALONE, INVALID, "mr-access-flags", "REMOTE_WRITE, LOCAL_WRITE"),
    Fault("register_again_and_again", ALONE, INVALID, "mr-access-flags", "REMOTE_ATOMIC, LOCAL_WRITE"),

    # Crashes
    Fault("null_qp", ALONE, SEGFAULT, "null-dereference",
          "0x34, qp_num, ibv_create_qp, max_send_wr, 5000000, 1048576"),
    Fault("null_mr", ALONE, SEGFAULT, "null-dereference", "0x24, lkey, ibv_reg_mr, LOCAL_WRITE"),
    Fault("null_cq", ALONE, SEGFAULT, "null-dereference", "ibv_create_cq, 40000, 32767"),
    Fault("null_qp_with_own_handler", Variants("supervised"), "at address 0x34", "null-dereference",
          "ibv_create_qp, 5000000, 1048576"),
    Fault("wild_pointer", ALONE, SEGFAULT, "crash", "SIGSEGV, 0x7654321000"),
    Fault("aborts", ALONE, "exit=134", "crash", "SIGABRT"),

    # Queues and requests
    Fault("send_queue_full", KEY_PAIR, QUEUE_FULL, "send-queue-full", "max_send_wr, 15, 7016, ENOSPC",
          also="no-receive-posted"),
    Fault("send_queue_unsignalled", BUSY_PAIR, QUEUE_FULL, "send-queue-full",
          "15, 7016, unsignal|IBV_SEND_SIGNALED", also="no-receive-posted"),
    Fault("receive_queue_full", EITHER_API, NO_MEMORY, "receive-queue-full", "max_recv_wr, 15, 8016"),
    Fault("srq_full", ALONE, NO_MEMORY, "receive-queue-full", "srq#, 15, 8016"),
    Fault("no_receive_posted", KEY_PAIR, status(13), "no-receive-posted", "7001, {b_qp}, rnr_retry, 2"),
    Fault("no_receive_in_srq", BUSY_PAIR, status(13), "no-receive-posted", "7001, {b_qp}, srq#|SRQ"),
    Fault("rnr_for_ever", BUSY_PAIR, KILLED, "no-receive-posted", "7001, {b_qp}, rnr_retry, 7"),
    Fault("cq_overrun", PAIR, "CQ error", "cq-overrun", "IBV_EVENT_CQ_ERR, cqe, 3"),
    Fault("send_in_init", EITHER_API, INVALID, "post-wrong-state", "7001, {qp}, INIT"),
    Fault("send_in_rtr", EITHER_API, INVALID, "post-wrong-state", "7001, {qp}, RTR"),
    Fault("receive_in_reset", EITHER_API, INVALID, "post-wrong-state", "8001, {qp}, RESET"),
    Fault("too_many_sges", EITHER_API, "post: ", "request-invalid", "7001, 19, max_send_sge, 2"),
    Fault("inline_too_long", EITHER_API, "post: ", "request-invalid", "7001, 600, max_inline_data, 32"),
    Fault("atomic_misaligned", EITHER_API, f"{INVALID}|{status(9)}", "request-invalid", "7001, {address}, 8"),

    # Buffers, keys and rights
    Fault("sge_past_local_mr", KEY_PAIR, status(5), "local-buffer", "7001, 64, {a_key}"),
    Fault("stale_lkey", BUSY_PAIR, status(5), "local-buffer", "7001, {a_key}, dereg"),
    Fault("lkey_of_other_pd", BUSY_PAIR, status(5), "local-buffer", "7001, {key}, pd#"),
    Fault("read_into_read_only_mr", BUSY_PAIR, status(4), "local-buffer", "7001, {a_key}, LOCAL_WRITE"),
    Fault("receive_past_local_mr", BUSY_PAIR, status(11), "local-buffer", "8001, 64, {b_key}"),
    Fault("write_past_remote_mr", KEY_PAIR, status(10), "remote-buffer", "7001, 64, {b_key}"),
    Fault("stale_rkey", BUSY_PAIR, status(10), "remote-buffer", "7001, {b_key}, dereg"),
    Fault("rkey_of_other_pd", BUSY_PAIR, status(10), "remote-buffer", "7001, {key}, pd#"),
    Fault("mr_lacks_remote_write", BUSY_PAIR, status(10), "remote-buffer", "7001, {b_key}, REMOTE_WRITE"),
    Fault("qp_lacks_remote_read", BUSY_PAIR, status(9), "qp-access", "7001, {b_qp}, REMOTE_READ"),
    Fault("receive_too_small", KEY_PAIR, status(11), "receive-too-small", "7001, 8001, 100, 64"),

    # Datagrams
    Fault("ud_wrong_qkey", BUSY_PAIR, NOTHING, "ud-qkey-mismatch", "7001, {b_qp}, 0x2222, 0x1111"),
    Fault("ud_no_receive", KEY_PAIR, NOTHING, "ud-no-receive", "7001, {b_qp}"),
    Fault("ud_no_room_for_grh", KEY_PAIR, NOTHING, "receive-too-small", "100, 120, 40, GRH"),
    Fault("ud_above_mtu", PAIR, NOTHING, "request-invalid", "7001, 5000, 1024"),

    # The peer and the fabric
    Fault("peer_not_ready", PAIR, status(12), "peer-not-ready", "7001, {b_qp}, INIT"),
    Fault("mtu_above_peers", PAIR, status(9), "peer-mismatch", "path_mtu, 1024|IBV_MTU_1024, 256|IBV_MTU_256"),
    Fault("mtu_below_peers", PAIR, status(9), "peer-mismatch", "path_mtu, 1024|IBV_MTU_1024, 256|IBV_MTU_256"),
    Fault("psn_ahead_of_peers", PAIR, status(12), "peer-mismatch", "sq_psn, 5000|0x1388, rq_psn, 4000|0xfa0"),
    Fault("psn_behind_peers", PAIR, status(12), "peer-mismatch", "sq_psn, 5000|0x1388, rq_psn, 6000|0x1770"),
    Fault("sends_to_wrong_qp", PAIR, status(12), "peer-mismatch", "dest_qp_num, {wrong_qp}, {b_qp}"),
    Fault("answers_to_wrong_qp", PAIR, status(12), "peer-mismatch", "dest_qp_num, {wrong_qp}, {a_qp}"),
    Fault("peer_accepts_no_reads", PAIR, status(9), "peer-mismatch", "7001, max_dest_rd_atomic, 0"),
    Fault("peer_killed", Variants("two extended-two", "bare-two wrapped-two"), status(12), "peer-gone",
          "7001, {b_pid}"),
    Fault("peer_destroyed_its_qp", BUSY_PAIR, status(12), "peer-gone", "7001, {b_qp}, destroy"),
    Fault("path_lost", Variants("classic extended-two", "two bare"), status(12), "path-lost",
          "7001, lab, rxe_a, wire_a, retry_exceeded_err"),
    Fault("port_down", Variants("classic extended-two", "two bare"), status(5), "port-down",
          "lab, rxe_a, wire_a, DOWN, link_downed"),

    # Hangs
    Fault("spins_on_silent_peer", BUSY_PAIR, KILLED, "peer-silent", "8001, {b_qp}",
          options=SOON),
    Fault("blocks_on_silent_peer", BUSY_PAIR, KILLED, "peer-silent", "ibv_get_cq_event, 8001, {b_qp}",
          options=SOON),
    Fault("spins_on_unknown_peer", EITHER_API, KILLED, "hang", "7001, {qp}, {wrong_qp}"),
    Fault("unacked_cq_event", BUSY_PAIR, KILLED, "unacked-event", "ibv_destroy_cq, 1, ibv_ack_cq_events"),
    Fault("unacked_async_event", EITHER_API, KILLED, "unacked-event",
          "ibv_destroy_srq, SRQ_LIMIT_REACHED, ibv_ack_async_event"),
    Fault("unacked_cm_event", ALONE, KILLED, "unacked-event", "rdma_destroy_id, ADDR_RESOLVED, rdma_ack_cm_event"),
    Fault("armed_too_late", BUSY_PAIR, KILLED, "missed-poll", "7001, ibv_req_notify_cq"),
    Fault("not_armed_again", BUSY_PAIR, KILLED, "missed-poll", "7001, ibv_req_notify_cq"),

    # rdma_cm
    Fault("cm_no_listener", ALONE, "REJECTED, status 8", "cm-no-listener", "8, 192.0.2.1, 7472"),
    Fault("cm_rejected", CM_PAIR, "REJECTED, status 28", "cm-rejected", "28, {port}, rdma_reject"),
    Fault("cm_rejected_after_failure", CM_PAIR, "REJECTED, status 28", "cm-rejected|limit-exceeded",
          "max_send_sge, 500, 32"),
    Fault("cm_peer_killed", ONLY_TWO, "DISCONNECTED", "peer-gone", "{b_pid}"),
    Fault("cm_no_route", ALONE, "Network is unreachable", "cm-address", "203.0.113.9, ENETUNREACH"),
    Fault("cm_nobody_answers", ALONE, "ADDR_ERROR, status -110", "cm-address", "198.51.100.77, ETIMEDOUT"),
    Fault("cm_bind_foreign_address", ALONE, "Cannot assign", "cm-address", "203.0.113.9, EADDRNOTAVAIL"),
    Fault("cm_port_in_use", ALONE, "already in use", "cm-address", "{port}, EADDRINUSE"),
]

NEAR_MISSES = [
    NearMiss("clean_rc", KEY_PAIR, "errno-stale unexplained"),
    NearMiss("clean_ud", KEY_PAIR, "ud-qkey-mismatch"),
    NearMiss("ok_feature_probes", ALONE, "errno-mislabelled errno-stale unexplained"),
    NearMiss("ok_open_as_nobody", ALONE, "device-permission device-missing"),
    NearMiss("ok_descriptor_freed", ALONE, "descriptor-limit"),
    NearMiss("ok_ids_share_a_channel", ALONE, "errno-mislabelled descriptor-limit"),
    NearMiss("ok_probe_for_limit", ALONE, "limit-exceeded"),
    NearMiss("ok_widest_values", ALONE, "attribute-range limit-exceeded"),
    NearMiss("ok_optional_attribute", ALONE, "qp-attribute-mask"),
    NearMiss("ok_reset_and_reconnect", PAIR, "qp-transition peer-gone"),
    NearMiss("ok_destroys_in_order", EITHER_API, "object-busy"),
    NearMiss("ok_falls_back_on_grh", ALONE, "grh-required"),
    NearMiss("ok_scans_gid_table", ALONE, "gid-invalid"),
    NearMiss("ok_tries_second_address", ALONE, "address-unreachable"),
    NearMiss("ok_registers_less", ALONE, "memlock-limit"),
    NearMiss("ok_read_only_for_reading", ALONE, "mr-mapping"),
    NearMiss("ok_falls_back_on_host_memory", ALONE, "mr-device-memory"),
    NearMiss("ok_falls_back_from_odp", ALONE, "mr-access-flags"),
    NearMiss("ok_null_is_tested", ALONE, "null-dereference"),
    NearMiss("ok_terminated", Variants("classic supervised"), "crash"),
    NearMiss("ok_retries_on_full_queue", KEY_PAIR, "send-queue-full errno-stale"),
    NearMiss("ok_signals_one_in_five", PAIR, "send-queue-full cq-overrun"),
    NearMiss("ok_cq_just_full", QUIET_PAIR, "cq-overrun"),
    NearMiss("ok_receive_queue_just_full", ALONE, "receive-queue-full"),
    NearMiss("ok_receive_just_in_time", BUSY_PAIR, "no-receive-posted"),
    NearMiss("ok_receive_in_init", QUIET_PAIR, "post-wrong-state"),
    NearMiss("ok_drains", KEY_PAIR, "post-wrong-state unexplained"),
    NearMiss("ok_inline_at_limit", EITHER_API, "request-invalid"),
    NearMiss("ok_sges_at_limit", EITHER_API, "request-invalid"),
    NearMiss("ok_inline_needs_no_key", EITHER_API, "local-buffer"),
    NearMiss("ok_last_byte_of_both_mrs", BUSY_PAIR, "local-buffer remote-buffer"),
    NearMiss("ok_registers_again", BUSY_PAIR, "local-buffer remote-buffer"),
    NearMiss("ok_least_rights", QUIET_PAIR, "qp-access remote-buffer"),
    NearMiss("ok_receive_fits_exactly", QUIET_PAIR, "receive-too-small"),
    NearMiss("ok_immediate_needs_no_room", QUIET_PAIR, "receive-too-small"),
    NearMiss("ok_ud_room_for_grh", BUSY_PAIR, "receive-too-small"),
    NearMiss("ok_ud_one_receive_at_a_time", BUSY_PAIR, "ud-no-receive"),
    NearMiss("ok_peer_ready_just_in_time", QUIET_PAIR, "peer-not-ready"),
    NearMiss("ok_psns_differ_by_direction", QUIET_PAIR, "peer-mismatch"),
    NearMiss("ok_peer_accepts_more_reads", QUIET_PAIR, "peer-mismatch"),
    NearMiss("ok_peer_leaves_when_done", BUSY_PAIR, "peer-gone"),
    NearMiss("ok_peer_is_slow", PAIR, "peer-silent hang"),
    NearMiss("ok_path_returns_in_time", Variants("two", "classic"), "path-lost"),
    NearMiss("ok_port_flaps_while_idle", Variants("classic", "two"), "port-down"),
    NearMiss("ok_acks_at_the_end", QUIET_PAIR, "unacked-event"),
    NearMiss("ok_acks_async_event", ALONE, "unacked-event"),
    NearMiss("ok_polls_after_arming", PAIR, "missed-poll"),
    NearMiss("ok_cm_retries_until_server_listens", CM_PAIR, "cm-no-listener cm-rejected errno-convention"),
    NearMiss("ok_cm_disconnects", CM_PAIR, "peer-gone"),
    NearMiss("ok_cm_tries_next_port", ALONE, "cm-address"),
]
# fmt: on

FAULT_OF = {fault.case: fault for fault in FAULTS}


def each_run(rows, keep=lambda variant: True):
    """Gives a test the `recorded` fixture of every variant of `rows` that `keep` accepts."""
    runs = [
        pytest.param(Run(row.case, variant), marks=marks)
        for row in rows
        for variants, marks in ((row.variants.always, ()), (row.variants.full, pytest.mark.full))
        for variant in variants.split()
        if keep(variant)
    ]
    return pytest.mark.parametrize("recorded", runs, indirect=True, ids=str)


def recording_of(*cases, variant="classic"):
    """Gives a test the `recorded` fixture of each of `cases`."""
    return pytest.mark.parametrize("recorded", [Run(case, variant) for case in cases], indirect=True, ids=str)
