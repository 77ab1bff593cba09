// The events of ibv_get_async_event. The texts are those of ibv_event_type_str.
#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Term kAsyncEvents[] = {
    {Topic::AsyncEvent, "IBV_EVENT_CQ_ERR", 0, "CQ error",
     "The CQ overran: a completion arrived while it was full. Completions are lost, and the CQ and its QPs can no "
     "longer be trusted.",
     "Make cqe at least the sum of the queues that report to it, or poll sooner."},
    {Topic::AsyncEvent, "IBV_EVENT_QP_FATAL", 1, "local work queue catastrophic error",
     "The QP failed in a way that no completion could report, and is in the error state.",
     "Look for an overrun of its CQ, and read the kernel log."},
    {Topic::AsyncEvent, "IBV_EVENT_QP_REQ_ERR", 2, "invalid request local work queue error",
     "The peer sent a request that this QP found invalid, and the QP is in the error state.",
     "Check this QP's access flags and max_dest_rd_atomic against the peer's request, which fails with "
     "IBV_WC_REM_INV_REQ_ERR."},
    {Topic::AsyncEvent, "IBV_EVENT_QP_ACCESS_ERR", 3, "local access violation work queue error",
     "The peer tried to reach memory here that its rkey does not allow, and the QP is in the error state.",
     "Compare the peer's request, which fails with IBV_WC_REM_ACCESS_ERR, with the MR on this side."},
    {Topic::AsyncEvent, "IBV_EVENT_COMM_EST", 4, "communication established",
     "The first packet reached a QP that was still in RTR. It is not an error.",
     "With rdma_cm, pass it to rdma_notify if the connection is not yet established."},
    {Topic::AsyncEvent, "IBV_EVENT_SQ_DRAINED", 5, "send queue drained",
     "The QP was moved to SQD, and the sends that were in progress have finished.",
     "Change its attributes, then move it back to RTS."},
    {Topic::AsyncEvent, "IBV_EVENT_PATH_MIG", 6, "path migrated",
     "The QP now uses its alternate path, by request or because the primary one failed.",
     "Check the primary path, and load a new alternate."},
    {Topic::AsyncEvent, "IBV_EVENT_PATH_MIG_ERR", 7, "path migration request error",
     "The peer asked to migrate to a path that does not match this QP's alternate.",
     "Check that both ends loaded the same alternate path."},
    {Topic::AsyncEvent, "IBV_EVENT_DEVICE_FATAL", 8, "local catastrophic error",
     "The device failed, was reset or is being removed. Every object on it is lost.",
     "Read the kernel log. Destroy everything and open the device again."},
    {Topic::AsyncEvent, "IBV_EVENT_PORT_ACTIVE", 9, "port active", "The port can carry traffic again.",
     "QPs that failed while it was down must be reset and connected again."},
    {Topic::AsyncEvent, "IBV_EVENT_PORT_ERR", 10, "port error",
     "The port is no longer active. Reliable QPs fail only if their retries run out before it returns.",
     "Check the cable, the switch port, the network interface and the link_downed counter."},
    {Topic::AsyncEvent, "IBV_EVENT_LID_CHANGE", 11, "LID change",
     "The subnet manager gave the port another LID. Peers that hold the old one can no longer reach it.",
     "Query the port, and exchange addresses again."},
    {Topic::AsyncEvent, "IBV_EVENT_PKEY_CHANGE", 12, "P_Key change",
     "The port's partition table changed, so a pkey_index may now mean another partition.", "Query the table again."},
    {Topic::AsyncEvent, "IBV_EVENT_SM_CHANGE", 13, "SM change",
     "Another subnet manager took over. Existing connections normally go on.",
     "If it repeats, look for an unstable or duplicate subnet manager."},
    {Topic::AsyncEvent, "IBV_EVENT_SRQ_ERR", 14, "SRQ catastrophic error",
     "The SRQ can no longer supply receives, and the QPs that use it fail.",
     "Read the kernel log, and make the SRQ and its QPs again."},
    {Topic::AsyncEvent, "IBV_EVENT_SRQ_LIMIT_REACHED", 15, "SRQ limit reached",
     "Fewer receives are left in the SRQ than its srq_limit. It is a requested reminder, given once.",
     "Post more receives, and set the limit again with ibv_modify_srq."},
    {Topic::AsyncEvent, "IBV_EVENT_QP_LAST_WQE_REACHED", 16, "last WQE reached",
     "A QP in the error state will take no more receives from its SRQ. It is part of an orderly teardown, and also "
     "follows any failure of such a QP.",
     "Poll its remaining completions, then destroy the QP."},
    {Topic::AsyncEvent, "IBV_EVENT_CLIENT_REREGISTER", 17, "client reregistration",
     "The subnet manager asks clients to register again, usually after it restarted.",
     "Join multicast groups and register services again."},
    {Topic::AsyncEvent, "IBV_EVENT_GID_CHANGE", 18, "GID table change",
     "An entry of the port's GID table was added, changed or removed. On RoCE this follows the interface's IP "
     "addresses.",
     "Query the table again: the index in use may now be empty, or hold another address."},
    {Topic::AsyncEvent, "IBV_EVENT_WQ_FATAL", 19, "WQ fatal", "A work queue failed and is in the error state.",
     "Look for an overrun of its CQ, and read the kernel log."},
    {Topic::AsyncEvent, "IBV_EVENT_DEVICE_SPEED_CHANGE", 20, "Device link speed change",
     "The bandwidth of one of the device's ports changed, as when a member of a bond goes down.",
     "Read the new speed with ibv_query_port_speed."},
};

}  // namespace

std::span<const Term> async_events() { return kAsyncEvents; }

}  // namespace rdmatrace::glossary
