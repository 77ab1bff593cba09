// The structs that programs pass to libibverbs, and what they can read of the objects that it returns.
#pragma once

#include "tracer/api/constants.hpp"
#include "tracer/api/describe.hpp"

namespace rdmatrace::api {

// Devices and ports.

RDMATRACE_STRUCT(kDevice, ibv_device, MEMBER(name), MEMBER(dev_name), MEMBER(node_type).one_of(kNodeType),
                 MEMBER(transport_type).one_of(kTransportType));

RDMATRACE_STRUCT(kDeviceAttr, ibv_device_attr, MEMBER(fw_ver), MEMBER(node_guid).key().swapped(),
                 MEMBER(sys_image_guid).key().swapped(), MEMBER(max_mr_size), MEMBER(page_size_cap).hex(),
                 MEMBER(vendor_id).hex(), MEMBER(vendor_part_id), MEMBER(hw_ver), MEMBER(max_qp), MEMBER(max_qp_wr),
                 MEMBER(device_cap_flags).any_of(kDeviceCaps), MEMBER(max_sge), MEMBER(max_sge_rd), MEMBER(max_cq),
                 MEMBER(max_cqe), MEMBER(max_mr), MEMBER(max_pd), MEMBER(max_qp_rd_atom), MEMBER(max_res_rd_atom),
                 MEMBER(max_qp_init_rd_atom), MEMBER(atomic_cap).one_of(kAtomicCap), MEMBER(max_mw),
                 MEMBER(max_mcast_grp), MEMBER(max_mcast_qp_attach), MEMBER(max_total_mcast_qp_attach), MEMBER(max_ah),
                 MEMBER(max_srq), MEMBER(max_srq_wr), MEMBER(max_srq_sge), MEMBER(max_pkeys),
                 MEMBER(local_ca_ack_delay), MEMBER(phys_port_cnt));

/// For a member of a struct that has grown: whether the size in argument `Index` reaches it.
template <size_t Index, size_t Offset>
uint64_t reaches(const Scope& scope) {
  return scope.words[Index] > Offset;
}
#define IF_SIZED(index, member) MEMBER(member).when(reaches<index, offsetof(Self, member)>)

RDMATRACE_STRUCT(kOdpCaps, ibv_odp_caps, MEMBER(general_caps).hex(),
                 INNER("rc_odp_caps", per_transport_caps.rc_odp_caps).hex(),
                 INNER("uc_odp_caps", per_transport_caps.uc_odp_caps).hex(),
                 INNER("ud_odp_caps", per_transport_caps.ud_odp_caps).hex());
RDMATRACE_STRUCT(kDeviceAttrEx, ibv_device_attr_ex, MEMBER(orig_attr).of(kDeviceAttr),
                 IF_SIZED(3, odp_caps).of(kOdpCaps), IF_SIZED(3, completion_timestamp_mask).hex(),
                 IF_SIZED(3, hca_core_clock), IF_SIZED(3, device_cap_flags_ex).hex(), IF_SIZED(3, max_wq_type_rq),
                 IF_SIZED(3, raw_packet_caps).hex(), IF_SIZED(3, max_dm_size), IF_SIZED(3, phys_port_cnt_ex));

#define PORT_MEMBERS                                                                                              \
  MEMBER(state).one_of(kPortState), MEMBER(max_mtu).one_of(kMtu), MEMBER(active_mtu).one_of(kMtu),                \
      MEMBER(gid_tbl_len), MEMBER(port_cap_flags).hex(), MEMBER(max_msg_sz), MEMBER(bad_pkey_cntr),               \
      MEMBER(qkey_viol_cntr), MEMBER(pkey_tbl_len), MEMBER(lid), MEMBER(sm_lid), MEMBER(lmc), MEMBER(max_vl_num), \
      MEMBER(sm_sl), MEMBER(subnet_timeout), MEMBER(init_type_reply), MEMBER(active_width), MEMBER(active_speed), \
      MEMBER(phys_state), MEMBER(link_layer).one_of(kLinkLayer)
/// As much as the exported ibv_query_port writes.
RDMATRACE_STRUCT(kShortPortAttr, ibv_port_attr, PORT_MEMBERS);
RDMATRACE_STRUCT(
    kPortAttr, ibv_port_attr, PORT_MEMBERS, MEMBER(flags).hex(), IF_SIZED(3, port_cap_flags2).hex(),
    field<uint32_t>("active_speed_ex", newer::kActiveSpeedExOffset).when(reaches<3, newer::kActiveSpeedExOffset>));
#undef PORT_MEMBERS
#undef IF_SIZED

RDMATRACE_STRUCT(kGidEntry, ibv_gid_entry, MEMBER(gid), MEMBER(gid_index), MEMBER(port_num),
                 MEMBER(gid_type).one_of(kGidType), MEMBER(ndev_ifindex));
RDMATRACE_STRUCT(kValues, ibv_values_ex, MEMBER(comp_mask).hex(), INNER("tv_sec", raw_clock.tv_sec),
                 INNER("tv_nsec", raw_clock.tv_nsec));
RDMATRACE_STRUCT(kCompMask, ibv_td_init_attr, MEMBER(comp_mask).hex());

/// Which member of an async event's `element` is meant.
constexpr ObjectKind element_of(int event_type) {
  switch (event_type) {
    case IBV_EVENT_CQ_ERR: return ObjectKind::Cq;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return ObjectKind::Qp;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return ObjectKind::Srq;
    case IBV_EVENT_WQ_FATAL: return ObjectKind::Wq;
    default: return ObjectKind::None;
  }
}
#define ELEMENT(member, kind) INNER(#member, element.member).when(QUERY(element_of(s.event_type) == ObjectKind::kind))
RDMATRACE_STRUCT(kAsyncEvent, ibv_async_event, MEMBER(event_type).one_of(kEventType), ELEMENT(cq, Cq), ELEMENT(qp, Qp),
                 ELEMENT(srq, Srq), ELEMENT(wq, Wq), ELEMENT(port_num, None));
#undef ELEMENT

// Memory.

RDMATRACE_STRUCT(kSge, ibv_sge, MEMBER(addr).address(), MEMBER(length), MEMBER(lkey).key());
RDMATRACE_STRUCT(kMrInitAttr, newer::MrInitAttr, MEMBER(length), MEMBER(access).any_of(kAccess),
                 MEMBER(comp_mask).any_of(kMrInitMask).selector(),
                 MEMBER(iova).address().masked(newer::IBV_REG_MR_MASK_IOVA),
                 MEMBER(addr).masked(newer::IBV_REG_MR_MASK_ADDR), MEMBER(fd).masked(newer::IBV_REG_MR_MASK_FD),
                 MEMBER(fd_offset).masked(newer::IBV_REG_MR_MASK_FD_OFFSET),
                 MEMBER(dmah).masked(newer::IBV_REG_MR_MASK_DMAH), MEMBER(buf).masked(newer::IBV_REG_MR_MASK_BUF));
RDMATRACE_STRUCT(kMwBindInfo, ibv_mw_bind_info, MEMBER(mr), MEMBER(addr).address(), MEMBER(length),
                 MEMBER(mw_access_flags).any_of(kAccess));
RDMATRACE_STRUCT(kMwBind, ibv_mw_bind, MEMBER(wr_id), MEMBER(send_flags).any_of(kSendFlags),
                 MEMBER(bind_info).of(kMwBindInfo));
RDMATRACE_STRUCT(kDmAttr, ibv_alloc_dm_attr, MEMBER(length), MEMBER(log_align_req), MEMBER(comp_mask).hex());
RDMATRACE_STRUCT(kDmahAttr, newer::DmahInitAttr, MEMBER(comp_mask).hex().selector(), MEMBER(cpu_id).masked(1),
                 MEMBER(ph).masked(2), MEMBER(tph_mem_type).masked(4));
RDMATRACE_STRUCT(kParentDomainAttr, ibv_parent_domain_init_attr, MEMBER(pd), MEMBER(td), MEMBER(comp_mask).hex());
RDMATRACE_STRUCT(kXrcdAttr, ibv_xrcd_init_attr, MEMBER(comp_mask).hex(), MEMBER(fd), MEMBER(oflags).hex());

// Addresses.

RDMATRACE_STRUCT(kGlobalRoute, ibv_global_route, MEMBER(dgid), MEMBER(flow_label), MEMBER(sgid_index),
                 MEMBER(hop_limit), MEMBER(traffic_class));
RDMATRACE_STRUCT(kAhAttr, ibv_ah_attr, MEMBER(is_global), MEMBER(grh).of(kGlobalRoute).when(QUERY(s.is_global)),
                 MEMBER(dlid), MEMBER(sl), MEMBER(src_path_bits), MEMBER(static_rate), MEMBER(port_num));
RDMATRACE_STRUCT(kWc, ibv_wc, MEMBER(wr_id), MEMBER(status).one_of(kWcStatus), MEMBER(opcode).one_of(kWcOpcode),
                 MEMBER(byte_len), MEMBER(qp_num).hex(), MEMBER(src_qp).hex(), MEMBER(wc_flags).any_of(kWcFlags),
                 MEMBER(slid), MEMBER(sl), MEMBER(dlid_path_bits));

// Queues.

RDMATRACE_STRUCT(kCqInitAttr, ibv_cq_init_attr_ex, MEMBER(cqe), MEMBER(cq_context), MEMBER(channel),
                 MEMBER(comp_vector), MEMBER(wc_flags).any_of(kCqWcFlags),
                 MEMBER(comp_mask).any_of(kCqInitMask).selector(),
                 MEMBER(flags).any_of(kCqFlags).masked(IBV_CQ_INIT_ATTR_MASK_FLAGS),
                 MEMBER(parent_domain).masked(IBV_CQ_INIT_ATTR_MASK_PD));
RDMATRACE_STRUCT(kModifyCqAttr, ibv_modify_cq_attr, MEMBER(attr_mask).hex(), INNER("cq_count", moderate.cq_count),
                 INNER("cq_period", moderate.cq_period));

RDMATRACE_STRUCT(kQpCap, ibv_qp_cap, MEMBER(max_send_wr), MEMBER(max_recv_wr), MEMBER(max_send_sge),
                 MEMBER(max_recv_sge), MEMBER(max_inline_data));
#define QP_INIT_MEMBERS                                                                                   \
  MEMBER(qp_type).one_of(kQpType), MEMBER(send_cq), MEMBER(recv_cq), MEMBER(srq), MEMBER(cap).of(kQpCap), \
      MEMBER(sq_sig_all), MEMBER(qp_context)
RDMATRACE_STRUCT(kQpInitAttr, ibv_qp_init_attr, QP_INIT_MEMBERS);
RDMATRACE_STRUCT(kRxHashConf, ibv_rx_hash_conf, MEMBER(rx_hash_function), MEMBER(rx_hash_key_len),
                 MEMBER(rx_hash_fields_mask).hex());
RDMATRACE_STRUCT(kQpInitAttrEx, ibv_qp_init_attr_ex, QP_INIT_MEMBERS, MEMBER(comp_mask).any_of(kQpInitMask).selector(),
                 MEMBER(pd).masked(IBV_QP_INIT_ATTR_PD), MEMBER(xrcd).masked(IBV_QP_INIT_ATTR_XRCD),
                 MEMBER(create_flags).any_of(kQpCreateFlags).masked(IBV_QP_INIT_ATTR_CREATE_FLAGS),
                 MEMBER(source_qpn)
                     .hex()
                     .masked(IBV_QP_INIT_ATTR_CREATE_FLAGS)
                     .when(QUERY(s.create_flags& IBV_QP_CREATE_SOURCE_QPN)),
                 MEMBER(max_tso_header).masked(IBV_QP_INIT_ATTR_MAX_TSO_HEADER),
                 MEMBER(rwq_ind_tbl).masked(IBV_QP_INIT_ATTR_IND_TABLE),
                 MEMBER(rx_hash_conf).of(kRxHashConf).masked(IBV_QP_INIT_ATTR_RX_HASH),
                 MEMBER(send_ops_flags).any_of(kSendOps).masked(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
#undef QP_INIT_MEMBERS
RDMATRACE_STRUCT(kQpOpenAttr, ibv_qp_open_attr, MEMBER(comp_mask).hex(), MEMBER(qp_num).hex(), MEMBER(xrcd),
                 MEMBER(qp_type).one_of(kQpType));

RDMATRACE_STRUCT(kQpAttr, ibv_qp_attr, MEMBER(qp_state).one_of(kQpState).masked(IBV_QP_STATE),
                 MEMBER(cur_qp_state).one_of(kQpState).masked(IBV_QP_CUR_STATE),
                 MEMBER(en_sqd_async_notify).masked(IBV_QP_EN_SQD_ASYNC_NOTIFY),
                 MEMBER(qp_access_flags).any_of(kAccess).masked(IBV_QP_ACCESS_FLAGS),
                 MEMBER(pkey_index).masked(IBV_QP_PKEY_INDEX), MEMBER(port_num).masked(IBV_QP_PORT),
                 MEMBER(qkey).key().masked(IBV_QP_QKEY), MEMBER(dest_qp_num).hex().masked(IBV_QP_DEST_QPN),
                 MEMBER(ah_attr).of(kAhAttr).masked(IBV_QP_AV), MEMBER(path_mtu).one_of(kMtu).masked(IBV_QP_PATH_MTU),
                 MEMBER(timeout).masked(IBV_QP_TIMEOUT), MEMBER(retry_cnt).masked(IBV_QP_RETRY_CNT),
                 MEMBER(rnr_retry).masked(IBV_QP_RNR_RETRY), MEMBER(rq_psn).key().masked(IBV_QP_RQ_PSN),
                 MEMBER(sq_psn).key().masked(IBV_QP_SQ_PSN), MEMBER(max_rd_atomic).masked(IBV_QP_MAX_QP_RD_ATOMIC),
                 MEMBER(max_dest_rd_atomic).masked(IBV_QP_MAX_DEST_RD_ATOMIC),
                 MEMBER(min_rnr_timer).masked(IBV_QP_MIN_RNR_TIMER),
                 MEMBER(alt_ah_attr).of(kAhAttr).masked(IBV_QP_ALT_PATH),
                 MEMBER(alt_pkey_index).masked(IBV_QP_ALT_PATH), MEMBER(alt_port_num).masked(IBV_QP_ALT_PATH),
                 MEMBER(alt_timeout).masked(IBV_QP_ALT_PATH),
                 MEMBER(path_mig_state).one_of(kMigState).masked(IBV_QP_PATH_MIG_STATE),
                 MEMBER(cap).of(kQpCap).masked(IBV_QP_CAP), MEMBER(rate_limit).masked(IBV_QP_RATE_LIMIT));
RDMATRACE_STRUCT(kRateLimitAttr, ibv_qp_rate_limit_attr, MEMBER(rate_limit), MEMBER(max_burst_sz),
                 MEMBER(typical_pkt_sz));
RDMATRACE_STRUCT(kEce, ibv_ece, MEMBER(vendor_id).hex(), MEMBER(options).hex(), MEMBER(comp_mask).hex());

RDMATRACE_STRUCT(kSrqAttr, ibv_srq_attr, MEMBER(max_wr), MEMBER(max_sge), MEMBER(srq_limit));
RDMATRACE_STRUCT(kSrqChange, ibv_srq_attr, MEMBER(max_wr).masked(IBV_SRQ_MAX_WR),
                 MEMBER(srq_limit).masked(IBV_SRQ_LIMIT));
RDMATRACE_STRUCT(kSrqInitAttr, ibv_srq_init_attr, MEMBER(attr).of(kSrqAttr), MEMBER(srq_context));
RDMATRACE_STRUCT(kTmCap, ibv_tm_cap, MEMBER(max_num_tags), MEMBER(max_ops));
RDMATRACE_STRUCT(kSrqInitAttrEx, ibv_srq_init_attr_ex, MEMBER(attr).of(kSrqAttr), MEMBER(srq_context),
                 MEMBER(comp_mask).any_of(kSrqInitMask).selector(),
                 MEMBER(srq_type).one_of(kSrqType).masked(IBV_SRQ_INIT_ATTR_TYPE),
                 MEMBER(pd).masked(IBV_SRQ_INIT_ATTR_PD), MEMBER(xrcd).masked(IBV_SRQ_INIT_ATTR_XRCD),
                 MEMBER(cq).masked(IBV_SRQ_INIT_ATTR_CQ), MEMBER(tm_cap).of(kTmCap).masked(IBV_SRQ_INIT_ATTR_TM));
#define IF_TAG_ADD when(QUERY(s.opcode == IBV_WR_TAG_ADD))
RDMATRACE_STRUCT(kOpsWr, ibv_ops_wr, MEMBER(wr_id), MEMBER(opcode).one_of(kOpsOpcode), MEMBER(flags).any_of(kOpsFlags),
                 INNER("unexpected_cnt", tm.unexpected_cnt), INNER("handle", tm.handle),
                 INNER("recv_wr_id", tm.add.recv_wr_id).IF_TAG_ADD, INNER("tag", tm.add.tag).hex().IF_TAG_ADD,
                 INNER("mask", tm.add.mask).hex().IF_TAG_ADD,
                 INNER("sg_list", tm.add.sg_list).of(kSge).times(QUERY(s.tm.add.num_sge)).IF_TAG_ADD);
#undef IF_TAG_ADD

RDMATRACE_STRUCT(kWqInitAttr, ibv_wq_init_attr, MEMBER(wq_type), MEMBER(max_wr), MEMBER(max_sge), MEMBER(pd),
                 MEMBER(cq), MEMBER(comp_mask).hex().selector(),
                 MEMBER(create_flags).any_of(kWqFlags).masked(IBV_WQ_INIT_ATTR_FLAGS));
RDMATRACE_STRUCT(kWqAttr, ibv_wq_attr, MEMBER(attr_mask).any_of(kWqAttrMask).selector(),
                 MEMBER(wq_state).one_of(kWqState).masked(IBV_WQ_ATTR_STATE),
                 MEMBER(curr_wq_state).one_of(kWqState).masked(IBV_WQ_ATTR_CURR_STATE),
                 MEMBER(flags).any_of(kWqFlags).masked(IBV_WQ_ATTR_FLAGS),
                 MEMBER(flags_mask).any_of(kWqFlags).masked(IBV_WQ_ATTR_FLAGS));
RDMATRACE_STRUCT(
    kIndTableAttr, ibv_rwq_ind_table_init_attr, MEMBER(log_ind_tbl_size),
    field<ibv_wq*>("ind_tbl", offsetof(Self, ind_tbl)).pointer().times(QUERY(uint64_t{1} << (s.log_ind_tbl_size & 31))),
    MEMBER(comp_mask).hex());

// Flows and counters.

RDMATRACE_STRUCT(kFlowAttr, ibv_flow_attr, MEMBER(type).one_of(kFlowType), MEMBER(size), MEMBER(priority),
                 MEMBER(num_of_specs), MEMBER(port), MEMBER(flags).hex());
/// Its key material is a secret, so only the lengths are kept.
RDMATRACE_STRUCT(kEspAttr, ibv_flow_action_esp_attr, MEMBER(keymat_proto), MEMBER(keymat_len), MEMBER(replay_proto),
                 MEMBER(replay_len), MEMBER(comp_mask).hex());
RDMATRACE_STRUCT(kCounterAttachAttr, ibv_counter_attach_attr, MEMBER(counter_desc).one_of(kCounterDescription),
                 MEMBER(index), MEMBER(comp_mask).hex());
RDMATRACE_STRUCT(kCompCntrCaps, newer::CompCntrCaps, MEMBER(max_value), MEMBER(max_counters),
                 MEMBER(supported_qp_attach_ops).hex());
RDMATRACE_STRUCT(kCompCntrAttr, newer::CompCntrInitAttr, MEMBER(comp_mask).hex(), MEMBER(type), MEMBER(flags).hex());
RDMATRACE_STRUCT(kCompCntrAttach, newer::QpAttachCompCntrAttr, MEMBER(comp_mask).hex(), MEMBER(op_mask).hex());

// The objects themselves.

RDMATRACE_STRUCT(kContextObject, ibv_context, MEMBER(device).of(kDevice), MEMBER(num_comp_vectors), MEMBER(async_fd));
RDMATRACE_STRUCT(kPdObject, ibv_pd, MEMBER(context));
RDMATRACE_STRUCT(kMrObject, ibv_mr, MEMBER(lkey).key(), MEMBER(rkey).key(), MEMBER(addr), MEMBER(length), MEMBER(pd));
RDMATRACE_STRUCT(kMwObject, ibv_mw, MEMBER(rkey).key(), MEMBER(pd));
RDMATRACE_STRUCT(kCqObject, ibv_cq, MEMBER(cqe), MEMBER(context), MEMBER(channel));
RDMATRACE_STRUCT(kQpObject, ibv_qp, MEMBER(qp_num).hex(), MEMBER(qp_type).one_of(kQpType),
                 MEMBER(state).one_of(kQpState), MEMBER(context), MEMBER(pd), MEMBER(send_cq), MEMBER(recv_cq),
                 MEMBER(srq));
RDMATRACE_STRUCT(kSrqObject, ibv_srq, MEMBER(context), MEMBER(pd));
RDMATRACE_STRUCT(kWqObject, ibv_wq, MEMBER(wq_num).hex(), MEMBER(context), MEMBER(pd), MEMBER(cq));
RDMATRACE_STRUCT(kChannelObject, ibv_comp_channel, MEMBER(fd));

}  // namespace rdmatrace::api
