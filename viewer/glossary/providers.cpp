// Nothing here has been checked on hardware. Each table names its sources, and has no meaning that lacks one.
#include "viewer/glossary/providers.hpp"

#include <fmt/core.h>
#include <infiniband/verbs.h>

namespace rdmatrace::glossary {
namespace {

// mlx5. NVIDIA publishes no list of vendor_err. 0x93 is in rdma-core's mlx5dv.h and 0x99 in UCX's ib_mlx5.h; the rest
// are pairings from the issue trackers of NCCL and UCX. The ring is that of libmlx5's mlx5_calc_sq_size, and the retry
// times are from one public measurement of a ConnectX-6.

constexpr VendorError kMlx5Errors[] = {
    {0x51, IBV_WC_LOC_PROT_ERR, "the card could not reach the memory, most often a GPU's because of PCIe ACS",
     "Test with NCCL_NET_GDR_LEVEL=0, and see `rdmatrace explain ACS`.", Fault::GpuAccess},
    {0x81, IBV_WC_RETRY_EXC_ERR, "no acknowledgement came, whatever the cause, so it adds nothing to the status"},
    {0x87, IBV_WC_RNR_RETRY_EXC_ERR, "the peer had no receive posted"},
    {0x88, IBV_WC_REM_ACCESS_ERR, "the peer refused the access"},
    {0x89, IBV_WC_REM_OP_ERR, ""},
    {0x8a, IBV_WC_REM_INV_REQ_ERR, ""},
    {0x93, 0, "a page fault in an on-demand MR could not be resolved"},
    {0x99, 0, "a packet had an unexpected sequence number"},
    {0xf5, IBV_WC_WR_FLUSH_ERR, "this was the first flushed request of a QP that failed at this end"},
    {0xf9, IBV_WC_WR_FLUSH_ERR, "the request was flushed after an earlier error",
     "Find the first completion with another status."},
};

constexpr Entry kMlx5Counters[] = {
    {"rx_icrc_encapsulated", "RoCE packets arrived with a bad checksum.", "Check the cable and the transceiver."},
    {"roce_adp_retrans, roce_adp_retrans_to, roce_slow_restart, roce_slow_restart_trans, roce_slow_restart_cnps",
     "The card sent packets again, or slowed down, after a loss on RoCE.",
     "Look for drops in the switches, and check PFC and ECN."},
};

constexpr Provider kMlx5 = {
    .name = "mlx5",
    .description =
        "NVIDIA's ConnectX-4 and later, and BlueField. A send before RTS, or with too many SGEs, is refused with "
        "ENOMEM. The card may wait far longer than a QP's timeout says. max_qp_wr counts blocks of 64 bytes, and one "
        "request can take several.",
    .vendor_errors = kMlx5Errors,
    .counters = kMlx5Counters,
    .least_timeout = 16,
    .timeout_factor = 2,
    .reads_with_no_depth = true,
    .send_ring = SendRing{.block = 64,
                          .most_blocks = 16,
                          .per_sge = 16,
                          .inline_header = 4,
                          .send_header = 16,
                          .rdma_header = 32,
                          .atomic_header = 48,
                          .window_header = 192,
                          .address = 48},
};

// EFA. vendor_err is the device's own status, from rdma-core's efa_io_defs.h, and libefa's to_ibv_status gives the
// pairs.

constexpr VendorError kEfaErrors[] = {
    {1, IBV_WC_WR_FLUSH_ERR, "the request was flushed when its QP was destroyed"},
    {2, IBV_WC_LOC_QP_OP_ERR, "the QP had an internal error", "Read the kernel log."},
    {3, IBV_WC_LOC_QP_OP_ERR, "the device does not support the operation",
     "Check with efadv_query_device that this kind of instance can read or write."},
    {4, IBV_WC_LOC_QP_OP_ERR, "the address handle is not valid",
     "Keep an AH until every request that uses it has completed."},
    {5, IBV_WC_LOC_PROT_ERR, "the lkey is not registered, or does not cover the buffer",
     "Compare the SGE's address, length and lkey with the registration."},
    {6, IBV_WC_LOC_LEN_ERR, "the message is too long",
     "Keep a send within the MTU, and a read or write within the limit that efadv_query_device gives."},
    {7, IBV_WC_REM_ACCESS_ERR, "the rkey is not registered at the peer, or does not cover the range",
     "Compare remote_addr, the length and rkey with the peer's registration."},
    {8, IBV_WC_REM_ABORT_ERR, "the peer reset the connection", "Look for a failure or a shutdown at the peer."},
    {9, IBV_WC_REM_INV_RD_REQ_ERR, "the destination QP does not exist, or is in the error state",
     "Check remote_qpn, and whether the peer's process was still running.", Fault::NoSuchQp},
    {10, IBV_WC_RNR_RETRY_EXC_ERR, "the peer had no receive posted",
     "Nothing, if the program sends again: libfabric does, and counts on this status."},
    {11, IBV_WC_REM_INV_REQ_ERR, "the peer's receive was too short for the message",
     "Post receives that hold the longest message.", Fault::ReceiveTooShort},
    {12, IBV_WC_BAD_RESP_ERR, "the peer answered with an unexpected status", "Read the kernel log of both hosts."},
    {13, IBV_WC_RESP_TIMEOUT_ERR, "a peer that had answered before stopped answering",
     "Check whether the peer's instance was still running, and then the network.", Fault::PeerStopped},
    {14, IBV_WC_REM_OP_ERR, "the peer has no address handle for this device, which reads and writes need",
     "Have the peer make an AH for this end, and keep it, before reading or writing its memory."},
    {15, IBV_WC_RESP_TIMEOUT_ERR, "the peer never answered",
     "Check the peer's address, and that the security group allows all traffic to and from itself.",
     Fault::PeerUnreachable},
    {18, IBV_WC_REM_INV_REQ_ERR, "the two ends disagree on a feature", "Make both QPs with the same flags."},
};

constexpr Entry kEfaCounters[] = {
    {"rx_drops", "Packets arrived and were dropped."},
    {"retrans_pkts, retrans_bytes, retrans_timeout_events",
     "SRD sent packets again, and how often it did so after a timeout. Some are normal under load."},
    {"unresponsive_remote_events, impaired_remote_conn_events",
     "A remote device stopped answering, or the connection to it was slowed down.",
     "Check the peer's instance, and then the network."},
    {"rdma_read_wr_err, rdma_write_wr_err", "Reads and writes that completed with an error."},
};

constexpr Provider kEfa = {
    .name = "efa",
    .description =
        "Amazon's Elastic Fabric Adapter. On its SRD QPs requests complete in any order, an error does not end the QP, "
        "and IBV_WC_RNR_RETRY_EXC_ERR is routine. Every send must be signalled. vendor_err tells more than the status.",
    .vendor_errors = kEfaErrors,
    .vendor_errors_are_documented = true,
    .counters = kEfaCounters,
    .rdma_has_own_limit = true,
    .needs_signalled_sends = true,
};

// bnxt_re. The counters are those of the kernel's hw_counters.c; newer kernels give several of them mlx5's names.

constexpr Entry kBnxtCounters[] = {
    {"to_retransmits, max_retry_exceeded", "A QP's timeout ran out, and requests that used up retry_cnt.",
     "Check that the peer is alive, then look for drops."},
    {"seq_err_naks_rcvd, missing_resp", "The peer reported, or its answer showed, that packets were missing.",
     "Look for drops in the switches, and check PFC."},
    {"rnr_naks_rcvd", "The peer answered that it had no receive posted.", "Look at the peer's receives."},
    {"res_rx_invalid_rkey, res_rx_no_perm, res_rx_range_err, res_rx_domain_err",
     "This port refused a request for its rkey, rights, range or PD."},
    {"res_exceeds_wqe, res_length_mismatch", "A message that arrived did not fit its receive, or its own length."},
    {"oos_drop_count", "Packets arrived with a later PSN than expected, and were dropped.",
     "Look for drops in the switches, and check PFC."},
    {"dup_req", "A request arrived again, because its acknowledgement was lost or late."},
    {"res_unsup_opcode, res_unaligned_atomic", "This port refused a request for its opcode, or an atomic's address."},
    {"rx_roce_discards, tx_roce_discards, rx_roce_errors, tx_roce_errors", "RoCE packets that the card dropped."},
};

constexpr Provider kBnxt = {
    .name = "bnxt_re",
    .description = "Broadcom's NetXtreme-E and Thor RoCE cards.",
    .vendor_error_layout = "the card's own status, from which the provider derives the completion's",
    .counters = kBnxtCounters,
};

// irdma. The layout is that of libirdma's irdma_wc_read_vendor_err. The counters are those of the kernel's verbs.c.

constexpr Entry kIrdmaCounters[] = {
    {"ip4InDiscards, ip6InDiscards, ip4InTruncatedPkts, ip6InTruncatedPkts, rxVlanErrors",
     "Packets arrived and were dropped."},
    {"tcpRetransSegs, RetransSegs, RTO", "The card sent packets again, and how often a timeout ran out.",
     "Look for drops in the switches, and check PFC."},
    {"tcpInProtoErrors, tcpInOptErrors, InProtoErrors, InOptErrors", "Packets arrived that broke the protocol."},
    {"Nak_Sequence_Error, Nak_Sequence_Error_Implied, Rcvd_Out_of_order_packets",
     "Packets were missing: by the peer's report, by its answer, or here. In sysfs these names have spaces.",
     "Look for drops in the switches, and check PFC."},
    {"RxECNMrkd, cnpSent, cnpHandled, cnpIgnored",
     "Packets that a congested switch had marked, and the notifications that were sent, acted on and ignored. Some are "
     "normal under load."},
};

constexpr Provider kIrdma = {
    .name = "irdma",
    .description = "Intel's X722 and E800 cards, for iWARP and RoCE.",
    .vendor_error_layout = "the card's major code in its upper 16 bits, and the minor code in the lower",
    .counters = kIrdmaCounters,
};

// rxe. The kernel's rxe_comp.c does not count a retry_cnt of 7 down.

constexpr Provider kRxe = {
    .name = "rxe",
    .description =
        "Soft-RoCE. With a retry_cnt of 7 it tries for ever, so a request to a peer that has gone never fails.",
    .retries_for_ever = true,
};

constexpr const Provider* kProviders[] = {&kMlx5, &kEfa, &kBnxt, &kIrdma, &kRxe};
constexpr Provider kUnknown;

/// ConnectX-3 and older cards have the same vendor and other drivers.
constexpr bool is_before_mlx5(uint64_t part) {
  return (part >= 0x1000 && part <= 0x1010) || (part >= 0x5a00 && part < 0x6800);
}

}  // namespace

const VendorError* Provider::vendor_error(uint32_t value, std::optional<uint32_t> status) const {
  for (const VendorError& error : vendor_errors) {
    if (error.value == value && (error.status == 0 || status.value_or(error.status) == error.status)) return &error;
  }
  return nullptr;
}

std::string Provider::vendor_error_text(uint32_t value, std::optional<uint32_t> status) const {
  const VendorError* known = vendor_error(value, status);
  const std::string subject = fmt::format("on {}, vendor_err {}", name, vendor_err_text(value));
  if (known == nullptr || known->meaning.empty())
    return vendor_error_layout.empty() ? "" : fmt::format("{} holds {}", subject, vendor_error_layout);
  return fmt::format("{} {} that {}", subject, vendor_errors_are_documented ? "means" : "is reported to mean",
                     known->meaning);
}

std::span<const Provider* const> providers() { return kProviders; }

const Provider& provider_of(uint64_t vendor_id, uint64_t vendor_part_id, std::string_view device_name) {
  if (device_name.starts_with("mlx5_") && !is_before_mlx5(vendor_part_id)) return kMlx5;
  switch (vendor_id) {
    case 0x2c9:  // Mellanox's IEEE id, where the others give their PCI ids.
    case 0x15b3: return is_before_mlx5(vendor_part_id) ? kUnknown : kMlx5;
    case 0x1d0f: return kEfa;
    case 0x14e4: return kBnxt;
    case 0x8086: return kIrdma;
    case 0xffffff: return kRxe;
    default: return kUnknown;
  }
}

std::string vendor_err_text(uint32_t value) {
  return value < 10 ? std::to_string(value) : fmt::format("{0:#x} ({0})", value);
}

}  // namespace rdmatrace::glossary
