// The fields of a work completion, and when each may be read.
#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Term kFields[] = {
    {Topic::Field, "wr_id", no_number, "",
     "Always valid. It is the value that the program put in the request, and need not be unique.",
     "Mark in it whether the request is a send or a receive: after an error, no other field tells."},
    {Topic::Field, "status", no_number, "",
     "Always valid. It is an ibv_wc_status, not an errno. After a failure, the only other valid fields are wr_id, "
     "qp_num and vendor_err.",
     "Print it with ibv_wc_status_str, never with strerror or perror."},
    {Topic::Field, "opcode", no_number, "",
     "Valid only on success. After an error it may hold anything, so a failed receive can look like a send.",
     "Check status first, and use wr_id to identify a failed request."},
    {Topic::Field, "vendor_err", no_number, "",
     "Valid only when status is an error. On a success it is undefined: mlx5 leaves whatever the array held. Its "
     "values are the vendor's own. NCCL prints them in decimal and rdmatrace in hex, so NCCL's 81 is 0x51.",
     "Act on status, and quote vendor_err to the vendor. `rdmatrace explain vendor-errors` lists the values that are "
     "known."},
    {Topic::Field, "byte_len", no_number, "",
     "Valid on success for a receive, an RDMA read or an atomic. On UD it includes 40 bytes for the GRH. Some devices "
     "do not write it for a send or an RDMA write. EFA gives 0 for a read too, and reports its opcode as IBV_WC_SEND.",
     "On UD subtract 40. For a send or a write, keep the length with the request."},
    {Topic::Field, "imm_data", no_number, "",
     "Valid on a successful receive whose wc_flags has IBV_WC_WITH_IMM. It is in network byte order. Some devices set "
     "the flag on send completions without writing the value.",
     "Test both the opcode and the flag, and convert with ntohl."},
    {Topic::Field, "invalidated_rkey", no_number, "",
     "Valid on a successful receive whose wc_flags has IBV_WC_WITH_INV. It shares its storage with imm_data, and is in "
     "host byte order.",
     "Test wc_flags to know whether the completion has imm_data or invalidated_rkey."},
    {Topic::Field, "qp_num", no_number, "",
     "Always valid. It is the number of the local QP that the request belongs to, also for a receive from an SRQ. An "
     "extended CQ has it only if it was made with IBV_WC_EX_WITH_QP_NUM.",
     "For the remote QP, use src_qp on UD and dest_qp_num on a connected QP."},
    {Topic::Field, "src_qp", no_number, "",
     "Valid only on a successful receive on a UD QP, where it is the sender's QP number. On RC and UC it is undefined, "
     "since their packets do not carry it: Soft-RoCE gives 0, and siw leaves whatever the array held.",
     "On a connected QP, use qp_num to find the connection. Its peer is the dest_qp_num that ibv_query_qp returns."},
    {Topic::Field, "wc_flags", no_number, "",
     "Valid only on success. It says whether there is immediate data, an invalidated key or a GRH. IBV_WC_GRH has a "
     "meaning only on UD receives, though Soft-RoCE sets it on RC too.",
     "Test single bits, never the whole value."},
    {Topic::Field, "pkey_index", no_number, "",
     "Valid only for receives on the management QP, QP 1. Other QPs may get an unrelated value.",
     "Use the pkey_index that ibv_query_qp returns."},
    {Topic::Field, "slid", no_number, "",
     "Valid on a successful UD receive on InfiniBand, where it is the sender's LID. RoCE has no LIDs.",
     "To answer a datagram use ibv_create_ah_from_wc. On a connected QP, use the ah_attr that ibv_query_qp returns."},
    {Topic::Field, "sl", no_number, "",
     "Valid on a successful UD receive on InfiniBand, where it is the service level of the packet. On RoCE it is "
     "undefined. But mlx5 puts the packet's type there, and UCX 1.13 reads 2 as IPv4. Soft-RoCE gives 0, so there that "
     "UCX takes IPv4 datagrams for IPv6, drops them, and times out.",
     "For that timeout, set UCX_UD_VERBS_ETH_DGID_CHECK=n or use a newer UCX; 1.22 does not have the fault. On a "
     "connected QP, take the service level from the ah_attr that ibv_query_qp returns."},
    {Topic::Field, "dlid_path_bits", no_number, "",
     "Valid on a successful UD receive on InfiniBand that was not multicast. It tells which of the port's LIDs the "
     "packet was sent to.",
     "To answer a datagram use ibv_create_ah_from_wc, which reads it for you."},
};

}  // namespace

std::span<const Term> fields() { return kFields; }

}  // namespace rdmatrace::glossary
