// The public functions of rdma-core that have no row in calls.def, and why.
#include "tracer/api/calls.hpp"

namespace rdmatrace::api {
namespace {

constexpr std::string_view kPure = "a pure helper: it only converts or reads a value";
constexpr std::string_view kInternal = "for rdma-core's own libraries; no public header declares it";
constexpr std::string_view kRead = "its value is recorded with the completion, whether or not the program reads it";
constexpr std::string_view kInline = "inline: the call that it makes is traced";
constexpr std::string_view kRsocket = "an rsocket function: the verbs and CM calls that it makes are traced";

// clang-format off
constexpr Untraced kUntraced[] = {
    {"ibv_event_type_str", kPure}, {"ibv_node_type_str", kPure}, {"ibv_port_state_str", kPure},
    {"ibv_wc_status_str", kPure}, {"ibv_wr_opcode_str", kPure}, {"ibv_rate_to_mult", kPure},
    {"ibv_rate_to_mbps", kPure}, {"mult_to_ibv_rate", kPure}, {"mbps_to_ibv_rate", kPure}, {"ibv_inc_rkey", kPure},
    {"ibv_is_qpt_supported", kPure}, {"ibv_flow_label_to_udp_sport", kPure}, {"ibv_cq_ex_to_cq", kPure},
    {"rdma_event_str", kPure}, {"rdma_get_src_port", kPure}, {"rdma_get_dst_port", kPure},
    {"rdma_seterrno", kPure}, {"rdma_get_local_addr", kPure}, {"rdma_get_peer_addr", kPure},
    {"ibv_copy_ah_attr_from_kern", kInternal}, {"ibv_copy_path_rec_from_kern", kInternal},
    {"ibv_copy_path_rec_to_kern", kInternal}, {"ibv_copy_qp_attr_from_kern", kInternal},
    {"ibv_get_sysfs_path", kInternal}, {"ibv_read_sysfs_file", kInternal}, {"ibv_dofork_range", kInternal},
    {"ibv_dontfork_range", kInternal}, {"ibv_register_driver", kInternal},
    {"ibv_wc_read_opcode", kRead}, {"ibv_wc_read_vendor_err", kRead}, {"ibv_wc_read_byte_len", kRead},
    {"ibv_wc_read_imm_data", kRead}, {"ibv_wc_read_invalidated_rkey", kRead}, {"ibv_wc_read_qp_num", kRead},
    {"ibv_wc_read_src_qp", kRead}, {"ibv_wc_read_wc_flags", kRead}, {"ibv_wc_read_slid", kRead},
    {"ibv_wc_read_sl", kRead}, {"ibv_wc_read_dlid_path_bits", kRead}, {"ibv_wc_read_completion_ts", kRead},
    {"ibv_wc_read_completion_wallclock_ns", kRead}, {"ibv_wc_read_cvlan", kRead}, {"ibv_wc_read_flow_tag", kRead},
    {"ibv_wc_read_tm_info", kRead},
    {"ibv_query_gid_ex", kInline}, {"ibv_query_gid_table", kInline}, {"ibv_query_comp_cntr_caps", kInline},
    {"rdma_reg_msgs", kInline}, {"rdma_reg_read", kInline}, {"rdma_reg_write", kInline}, {"rdma_dereg_mr", kInline},
    {"rdma_post_recv", kInline}, {"rdma_post_recvv", kInline}, {"rdma_post_send", kInline},
    {"rdma_post_sendv", kInline}, {"rdma_post_read", kInline}, {"rdma_post_readv", kInline},
    {"rdma_post_write", kInline}, {"rdma_post_writev", kInline}, {"rdma_post_ud_send", kInline},
    {"rdma_get_send_comp", kInline}, {"rdma_get_recv_comp", kInline},
    {"raccept", kRsocket}, {"rbind", kRsocket}, {"rclose", kRsocket}, {"rconnect", kRsocket}, {"rfcntl", kRsocket},
    {"rgetpeername", kRsocket}, {"rgetsockname", kRsocket}, {"rgetsockopt", kRsocket}, {"riomap", kRsocket},
    {"riounmap", kRsocket}, {"riowrite", kRsocket}, {"rlisten", kRsocket}, {"rpoll", kRsocket}, {"rread", kRsocket},
    {"rreadv", kRsocket}, {"rrecv", kRsocket}, {"rrecvfrom", kRsocket}, {"rrecvmsg", kRsocket}, {"rselect", kRsocket},
    {"rsend", kRsocket}, {"rsendmsg", kRsocket}, {"rsendto", kRsocket}, {"rsetsockopt", kRsocket},
    {"rshutdown", kRsocket}, {"rsocket", kRsocket}, {"rwrite", kRsocket}, {"rwritev", kRsocket},
    {"repoll_create", kRsocket}, {"repoll_ctl", kRsocket}, {"repoll_wait", kRsocket},
};
// clang-format on

}  // namespace

std::span<const Untraced> untraced_calls() { return kUntraced; }

}  // namespace rdmatrace::api
