// The rules of `diagnose`. An id is permanent: scripts and bug reports quote it.
#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Term table[] = {
    {Topic::Rule, "errno-mislabelled", no_number, "",
     "A call reported one error, but the innermost failure beneath it was another. The libraries replace errors in "
     "several places: ENOMEM for EMFILE, ENOENT for EACCES, EPERM for any local failure while resolving an address.",
     "Act on the cause in the finding, and disregard the text that the program printed."},
    {Topic::Rule, "errno-convention", no_number, "",
     "A call broke its own way of reporting errors: a negative errno, NULL or -1 with errno unset, 0 with bad_wr set, "
     "or an event's status read as an errno.",
     "Take any non-zero result of a post as a failure, clear bad_wr before the call and test it after, and print "
     "statuses with their own functions."},
    {Topic::Rule, "errno-stale", no_number, "",
     "A call returned its error as a value while errno still held something older, so perror printed the wrong text. "
     "When another rule explains the failure, this appears as evidence in that finding.",
     "Print strerror of the return value. Most verbs that return int need not set errno."},
    {Topic::Rule, "descriptor-limit", no_number, "",
     "A call failed because no file descriptor was free. Every context and channel holds some.",
     "Raise `ulimit -n` or LimitNOFILE, share channels, and destroy those that are no longer used."},
    {Topic::Rule, "device-permission", no_number, "",
     "The user of the process may not open a node under /dev/infiniband.",
     "Correct the node's mode or group, usually through rdma-core's udev rules, or allow the device in the container."},
    {Topic::Rule, "device-missing", no_number, "",
     "The program found no RDMA device, or not the one it needed. libibverbs silently leaves out a device whose node "
     "or provider library is missing.",
     "Install the provider (ibverbs-providers on Debian), load ib_uverbs, and pass /dev/infiniband into the "
     "container."},
    {Topic::Rule, "limit-exceeded", no_number, "",
     "An attribute is above a limit of the device, such as max_qp_wr, max_sge, max_cqe or max_qp_rd_atom.",
     "Clamp the request to what ibv_query_device reports. Some devices allow less for certain QP types."},
    {Topic::Rule, "attribute-range", no_number, "",
     "A value is wider than its field, or otherwise out of range: a timeout above 31, a retry count above 7, a port or "
     "table index that does not exist.",
     "Use a value in the range that the finding gives. Timers are exponents or codes, not durations."},
    {Topic::Rule, "memlock-limit", no_number, "",
     "Pinning the memory would take the process past RLIMIT_MEMLOCK, and it lacks CAP_IPC_LOCK. Pages count once for "
     "each registration that covers them.",
     "Raise `ulimit -l`, LimitMEMLOCK for a service or `--ulimit memlock` for a container. Ranks inherit the limit of "
     "the daemon that starts them."},
    {Topic::Rule, "mr-mapping", no_number, "",
     "The range to register is not wholly mapped, or is read-only while write access was asked for.",
     "Check the address and length against the mapping in the finding. Register read-only memory without write flags."},
    {Topic::Rule, "mr-device-memory", no_number, "",
     "The range to register belongs to a GPU or another device. The kernel cannot pin such memory without a "
     "peer-memory module or a dma-buf.",
     "Export the buffer as a dma-buf and use ibv_reg_dmabuf_mr, load the vendor's peer-memory module, or copy through "
     "host memory."},
    {Topic::Rule, "mr-access-flags", no_number, "",
     "The access flags of a registration do not go together: remote write and remote atomic access each need local "
     "write access.",
     "Add IBV_ACCESS_LOCAL_WRITE."},
    {Topic::Rule, "grh-required", no_number, "",
     "An address has is_global 0 on a port that needs a global route header, as every RoCE port does.",
     "Set is_global, grh.dgid, grh.sgid_index and grh.hop_limit. Most tools do so when given a GID index."},
    {Topic::Rule, "gid-invalid", no_number, "",
     "The source GID index is outside the port's table or names an empty entry, or the destination GID cannot be used "
     "with it.",
     "Choose one of the GIDs that the finding lists, of the same address family and RoCE version as the peer's. "
     "Indexes differ between hosts."},
    {Topic::Rule, "address-unreachable", no_number, "",
     "The destination GID of a QP or address handle has no route, or did not answer the neighbour lookup.",
     "Ping that address from the interface of the source GID, and check how the GID was exchanged."},
    {Topic::Rule, "qp-attribute-mask", no_number, "",
     "The mask of ibv_modify_qp lacks an attribute that this transition needs for this QP type, or has one that it "
     "does not allow.",
     "Add or remove the flags that the finding names."},
    {Topic::Rule, "qp-transition", no_number, "",
     "ibv_modify_qp asked for a state that cannot be reached from the QP's present one.",
     "Go through RESET, INIT, RTR and RTS in order. A QP in the error state must go back to RESET first."},
    {Topic::Rule, "object-busy", no_number, "", "An object could not be destroyed because others still use it.",
     "First destroy those that the finding lists."},
    {Topic::Rule, "send-queue-full", no_number, "",
     "A post failed because max_send_wr requests were outstanding, and the program did not recover. An unsignalled "
     "request keeps its place until a later signalled one has completed.",
     "Signal at least one request in each queue's worth, poll before posting more, or make the queue deeper."},
    {Topic::Rule, "receive-queue-full", no_number, "",
     "A post failed because the receive queue or SRQ already held as many receives as it was made for.",
     "Post one receive for each that completes, or raise max_recv_wr or the SRQ's max_wr."},
    {Topic::Rule, "post-wrong-state", no_number, "",
     "A send was posted before the QP reached RTS, or a receive while it was in RESET. Some providers refuse that, and "
     "others accept the request and do nothing.",
     "Post receives from INIT on, and sends from RTS on. Check the result of each ibv_modify_qp."},
    {Topic::Rule, "request-invalid", no_number, "",
     "A work request does not fit its QP: too many SGEs, too much inline data, an opcode that the transport lacks, a "
     "misaligned atomic, or a datagram above the MTU.",
     "Keep within the capabilities that ibv_create_qp returned, or ask for more."},
    {Topic::Rule, "local-buffer", no_number, "",
     "An SGE is not covered by its lkey: it lies outside the MR, the key is stale or of another PD, or the MR lacks "
     "local write access for incoming data.",
     "Register the whole buffer in the QP's PD, and keep it registered until the request completes."},
    {Topic::Rule, "remote-buffer", no_number, "",
     "A read, write or atomic is not covered by its rkey at the peer: it lies outside the MR, the key is stale or of "
     "another PD, or the MR lacks the remote right.",
     "Correct the address, length or key, and have the peer keep the MR until it is told that the access is over."},
    {Topic::Rule, "qp-access", no_number, "",
     "The peer's QP does not allow the operation. The rights of the MR are not enough: the QP must grant them too.",
     "Add the right to qp_access_flags when the peer moves its QP to INIT."},
    {Topic::Rule, "peer-not-ready", no_number, "",
     "A request ran out of retries while the peer's QP had not yet reached RTR, and so dropped every packet.",
     "Let the peer report that it has reached RTR before the first send."},
    {Topic::Rule, "peer-mismatch", no_number, "",
     "The two ends of a connection disagree on the MTU, a PSN, a QP number or the read depth.",
     "Each end's dest_qp_num and rq_psn must be the other's qp_num and sq_psn, path_mtu must be equal, and "
     "max_rd_atomic no more than the other's max_dest_rd_atomic."},
    {Topic::Rule, "peer-gone", no_number, "",
     "The peer's process ended, or its QP was destroyed or closed, while this end still needed it. The errors at this "
     "end are consequences.",
     "Find out why the peer went: start with its last calls and how it ended. The fabric is not at fault."},
    {Topic::Rule, "peer-silent", no_number, "",
     "A process spun on an empty CQ, or blocked, waiting for a message that its living peer never posted.",
     "Look at what the peer last did: the stall began there."},
    {Topic::Rule, "path-lost", no_number, "",
     "A connection that had worked ran out of retries while the peer was alive and its QP ready. That points to the "
     "network between them.",
     "Check the links, switches, routes and counters between the ports that the finding names. A larger timeout rides "
     "out short outages."},
    {Topic::Rule, "port-down", no_number, "", "The local port was not active when the requests failed.",
     "Check the cable, the switch port and the network interface that the finding names, and on InfiniBand the subnet "
     "manager."},
    {Topic::Rule, "no-receive-posted", no_number, "",
     "A message reached a connected QP that had no receive posted. The send fails after rnr_retry retries, or waits "
     "for ever if that is 7.",
     "Post receives before connecting, and replace each before the sender may send again."},
    {Topic::Rule, "receive-too-small", no_number, "",
     "A message was longer than the receive that it was matched with. On UD the first 40 bytes of each receive are "
     "kept for the GRH.",
     "Size every receive for the largest message, and on UD add 40 bytes."},
    {Topic::Rule, "cq-overrun", no_number, "", "More completions were due than the CQ can hold before it was polled.",
     "Make cqe at least the sum of the queues that report to the CQ, signal fewer requests, or poll sooner."},
    {Topic::Rule, "unacked-event", no_number, "",
     "A destroy call is stuck, waiting for completion, async or CM events that the program took and never "
     "acknowledged.",
     "Call ibv_ack_cq_events, ibv_ack_async_event or rdma_ack_cm_event for every event before destroying its object."},
    {Topic::Rule, "missed-poll", no_number, "",
     "A thread waits for a completion event that will not come: the completion arrived before ibv_req_notify_cq, or "
     "the CQ was not armed again after its last event.",
     "Arm the CQ, poll it until it is empty, and only then wait. Do so again after every event."},
    {Topic::Rule, "hang", no_number, "",
     "A thread was stuck in a call, or spinning on an empty CQ, and no other rule explains why. The finding names what "
     "it was waiting for.",
     "Trace the peer too, and see what became of the oldest outstanding request."},
    {Topic::Rule, "null-dereference", no_number, "",
     "The process crashed on the NULL that a failed call had returned. The fault address is the offset of the field "
     "that it touched. Without that address the finding is marked likely.",
     "Test the result of the call, and remove the cause of its failure. `diagnose --saw` takes the address from the "
     "program's own crash line."},
    {Topic::Rule, "crash", no_number, "",
     "The process died of a fatal signal that the trace cannot tie to a failed RDMA call.",
     "Start from the stack and the last calls in the finding, or from the core dump."},
    {Topic::Rule, "cm-no-listener", no_number, "",
     "A connection request was rejected with reason 8: the host was reached, but nothing listens on that address and "
     "port.",
     "Start the server first, or retry. Check the address that it is bound to, its port and its port space."},
    {Topic::Rule, "cm-rejected", no_number, "",
     "The peer rejected a connection request. The finding gives the reason and, if the peer was traced, its own "
     "failure.",
     "Remove the cause at the peer. `rdmatrace explain` describes each reject reason."},
    {Topic::Rule, "cm-address", no_number, "",
     "rdma_cm could not bind to an address, or resolve an address or a route.",
     "Use an address on an interface that has an RDMA device, and check the route to the peer. For a bind, check that "
     "the port is free."},
    {Topic::Rule, "ud-qkey-mismatch", no_number, "",
     "A datagram was sent with a qkey other than that of its destination QP. The send succeeds, and the receiver drops "
     "it silently.",
     "Set remote_qkey to the qkey of the destination QP."},
    {Topic::Rule, "ud-no-receive", no_number, "",
     "A datagram reached a QP that had no receive posted. The send succeeds, and the receiver drops it silently.",
     "Keep receives posted ahead of the senders: UD has no retries."},
    {Topic::Rule, "recovered", no_number, "",
     "A note. A call failed, and a later one succeeded at the same purpose, or the failure is a known probe.",
     "Nothing needs doing. Many retries on a full queue may cost speed."},
    {Topic::Rule, "drained", no_number, "",
     "A note. The program moved a QP to the error state or disconnected it, and its outstanding requests were flushed.",
     "Nothing needs doing: this is how a QP is shut down."},
    {Topic::Rule, "src-qp-undefined", no_number, "",
     "A note. Receives completed on a connected QP, where src_qp has no meaning.",
     "Use qp_num to find the connection, and its dest_qp_num for the peer."},
    {Topic::Rule, "unexplained", no_number, "",
     "A call or a request failed, and no rule found the cause. The finding gives the call, its arguments, the "
     "innermost error and the stack.",
     "Trace the peer too if it was not, and read the kernel log for the same moment."},
};

}  // namespace

std::span<const Term> rules() { return table; }

}  // namespace rdmatrace::glossary
