// The statuses of a work completion. The texts are those of ibv_wc_status_str.
#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Term kStatuses[] = {
    {Topic::Status, "IBV_WC_SUCCESS", 0, "success",
     "The request is done and its buffers may be used again. On RC the peer's device has acknowledged it. On UC and UD "
     "it only says that the message left: it may still be dropped.",
     "If a datagram succeeds and nothing arrives, check the qkey, the destination and the peer's receives."},
    {Topic::Status, "IBV_WC_LOC_LEN_ERR", 1, "local length error",
     "On a receive, the message was longer than the buffers posted for it. On a send, the message is longer than the "
     "port allows, or on UD longer than the MTU.",
     "Post receives for the largest message. On UD add 40 bytes for the GRH."},
    {Topic::Status, "IBV_WC_LOC_QP_OP_ERR", 2, "local QP operation error",
     "The request does not fit its QP: an opcode that the transport lacks, too many SGEs, or a bad address handle. "
     "Soft-RoCE also gives it to a receive that was too small.",
     "Compare the request with the QP's type and capabilities, and a receive's length with the message."},
    {Topic::Status, "IBV_WC_LOC_EEC_OP_ERR", 3, "local EE context operation error",
     "An end-to-end context of the Reliable Datagram transport was inconsistent. Linux does not offer that transport.",
     "Check that the value really is a completion status, from a poll that returned it."},
    {Topic::Status, "IBV_WC_LOC_PROT_ERR", 4, "local protection error",
     "An SGE is not covered by its lkey: the range leaves the MR, the MR was deregistered or belongs to another PD, or "
     "it lacks IBV_ACCESS_LOCAL_WRITE for incoming data.",
     "Compare the SGE's address, length and lkey with the registration."},
    {Topic::Status, "IBV_WC_WR_FLUSH_ERR", 5, "Work Request Flushed Error",
     "The QP was in the error state, so the request was handed back without being finished. It is a consequence of an "
     "earlier failure, a disconnect or a deliberate drain.",
     "Find the first completion with another status on this QP, the async event, or the call that moved it to the "
     "error state."},
    {Topic::Status, "IBV_WC_MW_BIND_ERR", 6, "memory management operation error",
     "Binding or invalidating a memory window failed.",
     "The MR needs IBV_ACCESS_MW_BIND, must cover the window, and must share the PD of the window and the QP."},
    {Topic::Status, "IBV_WC_BAD_RESP_ERR", 7, "bad response error",
     "The peer answered with a packet that does not fit the request.",
     "Check that both QPs name each other, and agree on the MTU and the PSNs."},
    {Topic::Status, "IBV_WC_LOC_ACCESS_ERR", 8, "local access error",
     "An incoming RDMA write with immediate data broke the protection of local memory. It is reported on the receive "
     "that the write consumed.",
     "Compare the sender's address, length and rkey with the MR on this side."},
    {Topic::Status, "IBV_WC_REM_INV_REQ_ERR", 9, "remote invalid request error",
     "The peer's device found the request invalid: its QP does not allow the operation, the message was longer than "
     "its receive, more reads were in flight than it accepts, or an atomic was misaligned.",
     "At the peer, check qp_access_flags, max_dest_rd_atomic, path_mtu and the length of its receives."},
    {Topic::Status, "IBV_WC_REM_ACCESS_ERR", 10, "remote access error",
     "The peer refused a read, write or atomic: the rkey is wrong, stale or of another PD, the range leaves the MR, or "
     "the right was not granted.",
     "Compare remote_addr, the length and rkey with the peer's registration. Check that it was still registered, and "
     "the byte order in which they were exchanged."},
    {Topic::Status, "IBV_WC_REM_OP_ERR", 11, "remote operation error",
     "The request was valid, but the peer could not carry it out, usually because its own receive was at fault. "
     "Soft-RoCE also gives it when the receive was too small.",
     "Look at the peer's failed receive: its status, length and lkey."},
    {Topic::Status, "IBV_WC_RETRY_EXC_ERR", 12, "transport retry counter exceeded",
     "No acknowledgement came, after retry_cnt retries. If the QP never worked, the ends disagree on an address, QP "
     "number or PSN, or the peer was not yet in RTR. If the QP had worked, the peer died, its QP failed or was "
     "destroyed, or the path was lost.",
     "Check first whether the peer was alive and its QP ready, and only then the fabric. If the program printed "
     "\"Cannot allocate memory\", it took status 12 for an errno."},
    {Topic::Status, "IBV_WC_RNR_RETRY_EXC_ERR", 13, "RNR retry counter exceeded",
     "The peer was reached but had no receive posted, on each of rnr_retry retries.",
     "Post receives before the sender may send, or add flow control. An rnr_retry of 7 retries for ever. If the "
     "program printed \"Permission denied\", it took status 13 for an errno."},
    {Topic::Status, "IBV_WC_LOC_RDD_VIOL_ERR", 14, "local RDD violation error",
     "A QP and an end-to-end context were in different Reliable Datagram domains. Linux does not offer that transport.",
     "Check that the value really is a completion status, from a poll that returned it."},
    {Topic::Status, "IBV_WC_REM_INV_RD_REQ_ERR", 15, "remote invalid RD request",
     "The peer refused a reliable datagram. Of today's devices, only EFA has those.",
     "Check remote_qpn, and that the peer's QP is still alive."},
    {Topic::Status, "IBV_WC_REM_ABORT_ERR", 16, "aborted error",
     "The operation was abandoned before it finished, by the peer or the transport.",
     "Look for a failure or a shutdown at the peer."},
    {Topic::Status, "IBV_WC_INV_EECN_ERR", 17, "invalid EE context number",
     "A request named an end-to-end context that does not exist. Only Reliable Datagram has those, and Linux does not "
     "offer it.",
     "Check that the value really is a completion status, from a poll that returned it."},
    {Topic::Status, "IBV_WC_INV_EEC_STATE_ERR", 18, "invalid EE context state",
     "An end-to-end context was in the wrong state. Only Reliable Datagram has those, and Linux does not offer it.",
     "Check that the value really is a completion status, from a poll that returned it."},
    {Topic::Status, "IBV_WC_FATAL_ERR", 19, "fatal error", "The device failed in a way that it cannot recover from.",
     "Read the kernel log, and look for IBV_EVENT_DEVICE_FATAL."},
    {Topic::Status, "IBV_WC_RESP_TIMEOUT_ERR", 20, "response timeout error",
     "A request that expects a response got none in time: a management datagram, or any request on EFA.",
     "Check that the destination is running and can be reached. For a management datagram that is the subnet manager."},
    {Topic::Status, "IBV_WC_GENERAL_ERR", 21, "general error",
     "The provider has no better status for what the device reported.",
     "Look up vendor_err, with `rdmatrace explain vendor_err N` or in the vendor's documents, and read the kernel "
     "log."},
    {Topic::Status, "IBV_WC_TM_ERR", 22, "TM error", "An operation on the tag list of a tag-matching SRQ failed.",
     "Check the handle of the tag, and the limits in tm_caps."},
    {Topic::Status, "IBV_WC_TM_RNDV_INCOMPLETE", 23, "TM software rendezvous",
     "A tag matched, but the device did not fetch the data of the rendezvous. The QP has not failed.",
     "Finish the transfer in software, from the rendezvous header in the buffer."},
};

}  // namespace

std::span<const Term> statuses() { return kStatuses; }

}  // namespace rdmatrace::glossary
