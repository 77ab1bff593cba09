// The events of rdma_cm. rdma_event_str prints each as its name.
#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Term kCmEvents[] = {
    {Topic::CmEvent, "RDMA_CM_EVENT_ADDR_RESOLVED", 0, "RDMA_CM_EVENT_ADDR_RESOLVED",
     "The destination address was mapped to a local RDMA device and port. It does not show that anything listens "
     "there.",
     "Go on with rdma_resolve_route. id->verbs is valid from now on."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ADDR_ERROR", 1, "RDMA_CM_EVENT_ADDR_ERROR",
     "The destination could not be mapped to an RDMA device and a neighbour. The status is a negative errno; -1 means "
     "that librdmacm itself failed, for example to open the device.",
     "Check that the route to the peer leaves by an RDMA interface, and that the peer answers a ping there."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ROUTE_RESOLVED", 2, "RDMA_CM_EVENT_ROUTE_RESOLVED",
     "A path to the destination is known.", "Make the QP, post receives, and call rdma_connect."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ROUTE_ERROR", 3, "RDMA_CM_EVENT_ROUTE_ERROR",
     "No path to the destination was found. The status is a negative errno.",
     "On InfiniBand check the subnet manager and the partition. On RoCE check the interface and its VLAN."},
    {Topic::CmEvent, "RDMA_CM_EVENT_CONNECT_REQUEST", 4, "RDMA_CM_EVENT_CONNECT_REQUEST",
     "A peer asks to connect. event->id is a new id for that connection; the listener is event->listen_id.",
     "Call rdma_accept or rdma_reject on the new id. Copy private_data before acknowledging the event."},
    {Topic::CmEvent, "RDMA_CM_EVENT_CONNECT_RESPONSE", 5, "RDMA_CM_EVENT_CONNECT_RESPONSE",
     "The peer accepted, and this id has no QP that librdmacm could move for it.",
     "Bring your own QP to RTS, then call rdma_establish."},
    {Topic::CmEvent, "RDMA_CM_EVENT_CONNECT_ERROR", 6, "RDMA_CM_EVENT_CONNECT_ERROR",
     "Set-up failed after the request or the reply had arrived, often because the local QP could not be moved to RTR "
     "or RTS.",
     "Look at the nested call that failed, and compare responder_resources and initiator_depth with the device's "
     "limits."},
    {Topic::CmEvent, "RDMA_CM_EVENT_UNREACHABLE", 7, "RDMA_CM_EVENT_UNREACHABLE",
     "The peer never answered the request, which gives a status of -ETIMEDOUT. In the datagram port spaces it also "
     "reports a refusal, with a positive status.",
     "Check the path in both directions, and that the server takes its events and answers in time."},
    {Topic::CmEvent, "RDMA_CM_EVENT_REJECTED", 8, "RDMA_CM_EVENT_REJECTED",
     "The peer, or its kernel, refused the connection. On InfiniBand and RoCE the status is a reject reason, not an "
     "errno. On iWARP it is a negative errno.",
     "Reason 8 means that nothing listens on that port. Reason 28 means that the peer's program refused: see its log "
     "and the private data."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ESTABLISHED", 9, "RDMA_CM_EVENT_ESTABLISHED",
     "The connection is up and the QP may send. For a datagram id, the event holds the peer's address, QP number and "
     "qkey.",
     "Have receives posted before connecting or accepting: the peer may send before this event is read."},
    {Topic::CmEvent, "RDMA_CM_EVENT_DISCONNECTED", 10, "RDMA_CM_EVENT_DISCONNECTED",
     "The connection was ended by either side, or the peer's process went away. Once the QP is in the error state its "
     "requests are flushed.",
     "Call rdma_disconnect on this side too, and drain the CQ. If it was unexpected, see how the peer ended."},
    {Topic::CmEvent, "RDMA_CM_EVENT_DEVICE_REMOVAL", 11, "RDMA_CM_EVENT_DEVICE_REMOVAL",
     "The device of this id is being removed, as when its driver is unloaded.",
     "Destroy the id and everything made on the device."},
    {Topic::CmEvent, "RDMA_CM_EVENT_MULTICAST_JOIN", 12, "RDMA_CM_EVENT_MULTICAST_JOIN",
     "The id has joined the group, and its QP is attached.",
     "Send with the address, QP number and qkey in event->param.ud."},
    {Topic::CmEvent, "RDMA_CM_EVENT_MULTICAST_ERROR", 13, "RDMA_CM_EVENT_MULTICAST_ERROR",
     "Joining failed, or the membership was lost later. The status is a negative errno.",
     "Leave the group and join again. On InfiniBand check the subnet manager, and the group's MTU and rate."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ADDR_CHANGE", 14, "RDMA_CM_EVENT_ADDR_CHANGE",
     "The interface behind this id changed its hardware address, as in a bonding failover. The connection stays on the "
     "old port.",
     "Connect again to follow the new port."},
    {Topic::CmEvent, "RDMA_CM_EVENT_TIMEWAIT_EXIT", 15, "RDMA_CM_EVENT_TIMEWAIT_EXIT",
     "Packets of the closed connection can no longer be in flight.",
     "The QP may now be used again. Most programs only acknowledge this event."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ADDRINFO_RESOLVED", 16, "RDMA_CM_EVENT_ADDRINFO_RESOLVED",
     "rdma_resolve_addrinfo has found the addresses of the service.", "Fetch them with rdma_query_addrinfo."},
    {Topic::CmEvent, "RDMA_CM_EVENT_ADDRINFO_ERROR", 17, "RDMA_CM_EVENT_ADDRINFO_ERROR",
     "rdma_resolve_addrinfo could not resolve the name or service.",
     "Check the name, and on InfiniBand that the service is registered with the subnet administrator."},
    {Topic::CmEvent, "RDMA_CM_EVENT_USER", 18, "",
     "The program wrote this event to its own channel with rdma_write_cm_event.",
     "Its status and argument mean what the program chose."},
    {Topic::CmEvent, "RDMA_CM_EVENT_INTERNAL", 19, "", "librdmacm uses this event to pass work to itself.",
     "Programs should neither write nor act on it."},
};

}  // namespace

std::span<const Term> cm_events() { return kCmEvents; }

}  // namespace rdmatrace::glossary
