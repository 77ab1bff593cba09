// The structs that programs pass to libibverbs, and what they can read of the objects that it returns.
#pragma once

#include "tracer/api/constants.hpp"
#include "tracer/api/describe.hpp"

namespace rdmatrace::api {

// Devices and ports.

RDMATRACE_STRUCT(kDevice, ibv_device, PUBLIC(name), PUBLIC(dev_name), MEMBER(node_type).one_of(kNodeType),
                 MEMBER(transport_type).one_of(kTransportType));

RDMATRACE_STRUCT(kDeviceAttr, ibv_device_attr, PUBLIC(fw_ver), MEMBER(node_guid).key().swapped(),
                 MEMBER(sys_image_guid).key().swapped(), PUBLIC(max_mr_size), PUBLIC(page_size_cap).hex(),
                 PUBLIC(vendor_id).hex(), PUBLIC(vendor_part_id), PUBLIC(hw_ver), PUBLIC(max_qp), PUBLIC(max_qp_wr),
                 MEMBER(device_cap_flags).any_of(kDeviceCaps), PUBLIC(max_sge), PUBLIC(max_sge_rd), PUBLIC(max_cq),
                 PUBLIC(max_cqe), PUBLIC(max_mr), PUBLIC(max_pd), PUBLIC(max_qp_rd_atom), PUBLIC(max_res_rd_atom),
                 PUBLIC(max_qp_init_rd_atom), MEMBER(atomic_cap).one_of(kAtomicCap), PUBLIC(max_mw),
                 PUBLIC(max_mcast_grp), PUBLIC(max_mcast_qp_attach), PUBLIC(max_total_mcast_qp_attach), PUBLIC(max_ah),
                 PUBLIC(max_srq), PUBLIC(max_srq_wr), PUBLIC(max_srq_sge), PUBLIC(max_pkeys),
                 PUBLIC(local_ca_ack_delay), PUBLIC(phys_port_cnt));

/// For a member of a struct that has grown: whether the size in argument `Index` reaches it.
template <size_t Index, size_t Offset>
uint64_t reaches(const Scope& scope) {
  return scope.words[Index] > Offset;
}
#define IF_SIZED(index, member) MEMBER(member).when(reaches<index, offsetof(Self, member)>)

RDMATRACE_STRUCT(kOdpCaps, ibv_odp_caps, PUBLIC(general_caps).hex(),
                 INNER("rc_odp_caps", per_transport_caps.rc_odp_caps).as_public().hex(),
                 INNER("uc_odp_caps", per_transport_caps.uc_odp_caps).as_public().hex(),
                 INNER("ud_odp_caps", per_transport_caps.ud_odp_caps).as_public().hex());
RDMATRACE_STRUCT(kDeviceAttrEx, ibv_device_attr_ex, MEMBER(orig_attr).of(kDeviceAttr),
                 IF_SIZED(3, odp_caps).of(kOdpCaps), IF_SIZED(3, completion_timestamp_mask).as_public().hex(),
                 IF_SIZED(3, hca_core_clock).as_public(), IF_SIZED(3, device_cap_flags_ex).as_public().hex(),
                 IF_SIZED(3, max_wq_type_rq).as_public(), IF_SIZED(3, raw_packet_caps).as_public().hex(),
                 IF_SIZED(3, max_dm_size).as_public(), IF_SIZED(3, phys_port_cnt_ex).as_public());

#define PORT_MEMBERS                                                                                              \
  MEMBER(state).one_of(kPortState), MEMBER(max_mtu).one_of(kMtu), MEMBER(active_mtu).one_of(kMtu),                \
      PUBLIC(gid_tbl_len), PUBLIC(port_cap_flags).hex(), PUBLIC(max_msg_sz), PUBLIC(bad_pkey_cntr),               \
      PUBLIC(qkey_viol_cntr), PUBLIC(pkey_tbl_len), PUBLIC(lid), PUBLIC(sm_lid), PUBLIC(lmc), PUBLIC(max_vl_num), \
      PUBLIC(sm_sl), PUBLIC(subnet_timeout), PUBLIC(init_type_reply), PUBLIC(active_width), PUBLIC(active_speed), \
      PUBLIC(phys_state), MEMBER(link_layer).one_of(kLinkLayer)
/// As much as the exported ibv_query_port writes.
RDMATRACE_STRUCT(kShortPortAttr, ibv_port_attr, PORT_MEMBERS);
RDMATRACE_STRUCT(kPortAttr, ibv_port_attr, PORT_MEMBERS, PUBLIC(flags).hex(),
                 IF_SIZED(3, port_cap_flags2).as_public().hex(),
                 field<uint32_t>("active_speed_ex", newer::kActiveSpeedExOffset)
                     .as_public()
                     .when(reaches<3, newer::kActiveSpeedExOffset>));
#undef PORT_MEMBERS
#undef IF_SIZED

RDMATRACE_STRUCT(kGidEntry, ibv_gid_entry, MEMBER(gid), PUBLIC(gid_index), PUBLIC(port_num),
                 MEMBER(gid_type).one_of(kGidType), PUBLIC(ndev_ifindex));
RDMATRACE_STRUCT(kValues, ibv_values_ex, PUBLIC(comp_mask).hex(), INNER("tv_sec", raw_clock.tv_sec).as_public(),
                 INNER("tv_nsec", raw_clock.tv_nsec).as_public());
RDMATRACE_STRUCT(kCompMask, ibv_td_init_attr, PUBLIC(comp_mask).hex());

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
                 ELEMENT(srq, Srq), ELEMENT(wq, Wq), ELEMENT(port_num, None).as_public());
#undef ELEMENT

// Memory.

RDMATRACE_STRUCT(kSge, ibv_sge, MEMBER(addr).address(), PUBLIC(length), MEMBER(lkey).key());
RDMATRACE_STRUCT(kMrInitAttr, newer::MrInitAttr, PUBLIC(length), MEMBER(access).any_of(kAccess),
                 MEMBER(comp_mask).any_of(kMrInitMask).selector(),
                 MEMBER(iova).address().masked(newer::IBV_REG_MR_MASK_IOVA),
                 MEMBER(addr).masked(newer::IBV_REG_MR_MASK_ADDR), PUBLIC(fd).masked(newer::IBV_REG_MR_MASK_FD),
                 PUBLIC(fd_offset).masked(newer::IBV_REG_MR_MASK_FD_OFFSET),
                 MEMBER(dmah).masked(newer::IBV_REG_MR_MASK_DMAH), MEMBER(buf).masked(newer::IBV_REG_MR_MASK_BUF));
RDMATRACE_STRUCT(kMwBindInfo, ibv_mw_bind_info, MEMBER(mr), MEMBER(addr).address(), PUBLIC(length),
                 MEMBER(mw_access_flags).any_of(kAccess));
RDMATRACE_STRUCT(kMwBind, ibv_mw_bind, MEMBER(wr_id).redacted_as(Privacy::WrId), MEMBER(send_flags).any_of(kSendFlags),
                 MEMBER(bind_info).of(kMwBindInfo));
RDMATRACE_STRUCT(kDmAttr, ibv_alloc_dm_attr, PUBLIC(length), PUBLIC(log_align_req), PUBLIC(comp_mask).hex());
RDMATRACE_STRUCT(kDmahAttr, newer::DmahInitAttr, PUBLIC(comp_mask).hex().selector(), PUBLIC(cpu_id).masked(1),
                 PUBLIC(ph).masked(2), PUBLIC(tph_mem_type).masked(4));
RDMATRACE_STRUCT(kParentDomainAttr, ibv_parent_domain_init_attr, MEMBER(pd), MEMBER(td), PUBLIC(comp_mask).hex());
RDMATRACE_STRUCT(kXrcdAttr, ibv_xrcd_init_attr, PUBLIC(comp_mask).hex(), PUBLIC(fd), PUBLIC(oflags).hex());

// Addresses.

RDMATRACE_STRUCT(kGlobalRoute, ibv_global_route, MEMBER(dgid), PUBLIC(flow_label), PUBLIC(sgid_index),
                 PUBLIC(hop_limit), PUBLIC(traffic_class));
RDMATRACE_STRUCT(kAhAttr, ibv_ah_attr, PUBLIC(is_global), MEMBER(grh).of(kGlobalRoute).when(QUERY(s.is_global)),
                 PUBLIC(dlid), PUBLIC(sl), PUBLIC(src_path_bits), PUBLIC(static_rate), PUBLIC(port_num));
RDMATRACE_STRUCT(kWc, ibv_wc, MEMBER(wr_id).redacted_as(Privacy::WrId), MEMBER(status).one_of(kWcStatus),
                 MEMBER(opcode).one_of(kWcOpcode), PUBLIC(byte_len), PUBLIC(qp_num).hex(), PUBLIC(src_qp).hex(),
                 MEMBER(wc_flags).any_of(kWcFlags), PUBLIC(slid), PUBLIC(sl), PUBLIC(dlid_path_bits));

// Queues.

RDMATRACE_STRUCT(kCqInitAttr, ibv_cq_init_attr_ex, PUBLIC(cqe), MEMBER(cq_context), MEMBER(channel),
                 PUBLIC(comp_vector), MEMBER(wc_flags).any_of(kCqWcFlags),
                 MEMBER(comp_mask).any_of(kCqInitMask).selector(),
                 MEMBER(flags).any_of(kCqFlags).masked(IBV_CQ_INIT_ATTR_MASK_FLAGS),
                 MEMBER(parent_domain).masked(IBV_CQ_INIT_ATTR_MASK_PD));
RDMATRACE_STRUCT(kModifyCqAttr, ibv_modify_cq_attr, PUBLIC(attr_mask).hex(),
                 INNER("cq_count", moderate.cq_count).as_public(), INNER("cq_period", moderate.cq_period).as_public());

RDMATRACE_STRUCT(kQpCap, ibv_qp_cap, PUBLIC(max_send_wr), PUBLIC(max_recv_wr), PUBLIC(max_send_sge),
                 PUBLIC(max_recv_sge), PUBLIC(max_inline_data));
#define QP_INIT_MEMBERS                                                                                   \
  MEMBER(qp_type).one_of(kQpType), MEMBER(send_cq), MEMBER(recv_cq), MEMBER(srq), MEMBER(cap).of(kQpCap), \
      PUBLIC(sq_sig_all), MEMBER(qp_context)
RDMATRACE_STRUCT(kQpInitAttr, ibv_qp_init_attr, QP_INIT_MEMBERS);
RDMATRACE_STRUCT(kRxHashConf, ibv_rx_hash_conf, PUBLIC(rx_hash_function), PUBLIC(rx_hash_key_len),
                 PUBLIC(rx_hash_fields_mask).hex());
RDMATRACE_STRUCT(kQpInitAttrEx, ibv_qp_init_attr_ex, QP_INIT_MEMBERS, MEMBER(comp_mask).any_of(kQpInitMask).selector(),
                 MEMBER(pd).masked(IBV_QP_INIT_ATTR_PD), MEMBER(xrcd).masked(IBV_QP_INIT_ATTR_XRCD),
                 MEMBER(create_flags).any_of(kQpCreateFlags).masked(IBV_QP_INIT_ATTR_CREATE_FLAGS),
                 PUBLIC(source_qpn)
                     .hex()
                     .masked(IBV_QP_INIT_ATTR_CREATE_FLAGS)
                     .when(QUERY(s.create_flags& IBV_QP_CREATE_SOURCE_QPN)),
                 PUBLIC(max_tso_header).masked(IBV_QP_INIT_ATTR_MAX_TSO_HEADER),
                 MEMBER(rwq_ind_tbl).masked(IBV_QP_INIT_ATTR_IND_TABLE),
                 MEMBER(rx_hash_conf).of(kRxHashConf).masked(IBV_QP_INIT_ATTR_RX_HASH),
                 MEMBER(send_ops_flags).any_of(kSendOps).masked(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
#undef QP_INIT_MEMBERS
RDMATRACE_STRUCT(kQpOpenAttr, ibv_qp_open_attr, PUBLIC(comp_mask).hex(), PUBLIC(qp_num).hex(), MEMBER(xrcd),
                 MEMBER(qp_type).one_of(kQpType));

RDMATRACE_STRUCT(
    kQpAttr, ibv_qp_attr, MEMBER(qp_state).one_of(kQpState).masked(IBV_QP_STATE),
    MEMBER(cur_qp_state).one_of(kQpState).masked(IBV_QP_CUR_STATE),
    PUBLIC(en_sqd_async_notify).masked(IBV_QP_EN_SQD_ASYNC_NOTIFY),
    MEMBER(qp_access_flags).any_of(kAccess).masked(IBV_QP_ACCESS_FLAGS), PUBLIC(pkey_index).masked(IBV_QP_PKEY_INDEX),
    PUBLIC(port_num).masked(IBV_QP_PORT), MEMBER(qkey).key().masked(IBV_QP_QKEY),
    PUBLIC(dest_qp_num).hex().masked(IBV_QP_DEST_QPN), MEMBER(ah_attr).of(kAhAttr).masked(IBV_QP_AV),
    MEMBER(path_mtu).one_of(kMtu).masked(IBV_QP_PATH_MTU), PUBLIC(timeout).masked(IBV_QP_TIMEOUT),
    PUBLIC(retry_cnt).masked(IBV_QP_RETRY_CNT), PUBLIC(rnr_retry).masked(IBV_QP_RNR_RETRY),
    MEMBER(rq_psn).redacted_as(Privacy::Psn).key().masked(IBV_QP_RQ_PSN),
    MEMBER(sq_psn).redacted_as(Privacy::Psn).key().masked(IBV_QP_SQ_PSN),
    PUBLIC(max_rd_atomic).masked(IBV_QP_MAX_QP_RD_ATOMIC), PUBLIC(max_dest_rd_atomic).masked(IBV_QP_MAX_DEST_RD_ATOMIC),
    PUBLIC(min_rnr_timer).masked(IBV_QP_MIN_RNR_TIMER), MEMBER(alt_ah_attr).of(kAhAttr).masked(IBV_QP_ALT_PATH),
    PUBLIC(alt_pkey_index).masked(IBV_QP_ALT_PATH), PUBLIC(alt_port_num).masked(IBV_QP_ALT_PATH),
    PUBLIC(alt_timeout).masked(IBV_QP_ALT_PATH), MEMBER(path_mig_state).one_of(kMigState).masked(IBV_QP_PATH_MIG_STATE),
    MEMBER(cap).of(kQpCap).masked(IBV_QP_CAP), PUBLIC(rate_limit).masked(IBV_QP_RATE_LIMIT));
RDMATRACE_STRUCT(kRateLimitAttr, ibv_qp_rate_limit_attr, PUBLIC(rate_limit), PUBLIC(max_burst_sz),
                 PUBLIC(typical_pkt_sz));
RDMATRACE_STRUCT(kEce, ibv_ece, PUBLIC(vendor_id).hex(), PUBLIC(options).hex(), PUBLIC(comp_mask).hex());

RDMATRACE_STRUCT(kSrqAttr, ibv_srq_attr, PUBLIC(max_wr), PUBLIC(max_sge), PUBLIC(srq_limit));
RDMATRACE_STRUCT(kSrqChange, ibv_srq_attr, PUBLIC(max_wr).masked(IBV_SRQ_MAX_WR),
                 PUBLIC(srq_limit).masked(IBV_SRQ_LIMIT));
RDMATRACE_STRUCT(kSrqInitAttr, ibv_srq_init_attr, MEMBER(attr).of(kSrqAttr), MEMBER(srq_context));
RDMATRACE_STRUCT(kTmCap, ibv_tm_cap, PUBLIC(max_num_tags), PUBLIC(max_ops));
RDMATRACE_STRUCT(kSrqInitAttrEx, ibv_srq_init_attr_ex, MEMBER(attr).of(kSrqAttr), MEMBER(srq_context),
                 MEMBER(comp_mask).any_of(kSrqInitMask).selector(),
                 MEMBER(srq_type).one_of(kSrqType).masked(IBV_SRQ_INIT_ATTR_TYPE),
                 MEMBER(pd).masked(IBV_SRQ_INIT_ATTR_PD), MEMBER(xrcd).masked(IBV_SRQ_INIT_ATTR_XRCD),
                 MEMBER(cq).masked(IBV_SRQ_INIT_ATTR_CQ), MEMBER(tm_cap).of(kTmCap).masked(IBV_SRQ_INIT_ATTR_TM));
#define IF_TAG_ADD when(QUERY(s.opcode == IBV_WR_TAG_ADD))
RDMATRACE_STRUCT(kOpsWr, ibv_ops_wr, MEMBER(wr_id).redacted_as(Privacy::WrId), MEMBER(opcode).one_of(kOpsOpcode),
                 MEMBER(flags).any_of(kOpsFlags), INNER("unexpected_cnt", tm.unexpected_cnt).as_public(),
                 INNER("handle", tm.handle).as_public(),
                 INNER("recv_wr_id", tm.add.recv_wr_id).redacted_as(Privacy::WrId).IF_TAG_ADD,
                 INNER("tag", tm.add.tag).as_public().hex().IF_TAG_ADD,
                 INNER("mask", tm.add.mask).as_public().hex().IF_TAG_ADD,
                 INNER("sg_list", tm.add.sg_list).of(kSge).times(QUERY(s.tm.add.num_sge)).IF_TAG_ADD);
#undef IF_TAG_ADD

RDMATRACE_STRUCT(kWqInitAttr, ibv_wq_init_attr, PUBLIC(wq_type), PUBLIC(max_wr), PUBLIC(max_sge), MEMBER(pd),
                 MEMBER(cq), PUBLIC(comp_mask).hex().selector(),
                 MEMBER(create_flags).any_of(kWqFlags).masked(IBV_WQ_INIT_ATTR_FLAGS));
RDMATRACE_STRUCT(kWqAttr, ibv_wq_attr, MEMBER(attr_mask).any_of(kWqAttrMask).selector(),
                 MEMBER(wq_state).one_of(kWqState).masked(IBV_WQ_ATTR_STATE),
                 MEMBER(curr_wq_state).one_of(kWqState).masked(IBV_WQ_ATTR_CURR_STATE),
                 MEMBER(flags).any_of(kWqFlags).masked(IBV_WQ_ATTR_FLAGS),
                 MEMBER(flags_mask).any_of(kWqFlags).masked(IBV_WQ_ATTR_FLAGS));
RDMATRACE_STRUCT(
    kIndTableAttr, ibv_rwq_ind_table_init_attr, PUBLIC(log_ind_tbl_size),
    field<ibv_wq*>("ind_tbl", offsetof(Self, ind_tbl)).pointer().times(QUERY(uint64_t{1} << (s.log_ind_tbl_size & 31))),
    PUBLIC(comp_mask).hex());

// Flows and counters.

RDMATRACE_STRUCT(kFlowAttr, ibv_flow_attr, MEMBER(type).one_of(kFlowType), PUBLIC(size), PUBLIC(priority),
                 PUBLIC(num_of_specs), PUBLIC(port), PUBLIC(flags).hex());
/// Its key material is a secret, so only the lengths are kept.
RDMATRACE_STRUCT(kEspAttr, ibv_flow_action_esp_attr, PUBLIC(keymat_proto), PUBLIC(keymat_len), PUBLIC(replay_proto),
                 PUBLIC(replay_len), PUBLIC(comp_mask).hex());
RDMATRACE_STRUCT(kCounterAttachAttr, ibv_counter_attach_attr, MEMBER(counter_desc).one_of(kCounterDescription),
                 PUBLIC(index), PUBLIC(comp_mask).hex());
RDMATRACE_STRUCT(kCompCntrCaps, newer::CompCntrCaps, PUBLIC(max_value), PUBLIC(max_counters),
                 PUBLIC(supported_qp_attach_ops).hex());
RDMATRACE_STRUCT(kCompCntrAttr, newer::CompCntrInitAttr, PUBLIC(comp_mask).hex(), PUBLIC(type), PUBLIC(flags).hex());
RDMATRACE_STRUCT(kCompCntrAttach, newer::QpAttachCompCntrAttr, PUBLIC(comp_mask).hex(), PUBLIC(op_mask).hex());

// The objects themselves.

RDMATRACE_STRUCT(kContextObject, ibv_context, MEMBER(device).of(kDevice), PUBLIC(num_comp_vectors), PUBLIC(async_fd));
RDMATRACE_STRUCT(kPdObject, ibv_pd, MEMBER(context));
RDMATRACE_STRUCT(kMrObject, ibv_mr, MEMBER(lkey).key(), MEMBER(rkey).key(), MEMBER(addr), PUBLIC(length), MEMBER(pd));
RDMATRACE_STRUCT(kMwObject, ibv_mw, MEMBER(rkey).key(), MEMBER(pd));
RDMATRACE_STRUCT(kCqObject, ibv_cq, PUBLIC(cqe), MEMBER(context), MEMBER(channel));
RDMATRACE_STRUCT(kQpObject, ibv_qp, PUBLIC(qp_num).hex(), MEMBER(qp_type).one_of(kQpType),
                 MEMBER(state).one_of(kQpState), MEMBER(context), MEMBER(pd), MEMBER(send_cq), MEMBER(recv_cq),
                 MEMBER(srq));
RDMATRACE_STRUCT(kSrqObject, ibv_srq, MEMBER(context), MEMBER(pd));
RDMATRACE_STRUCT(kWqObject, ibv_wq, PUBLIC(wq_num).hex(), MEMBER(context), MEMBER(pd), MEMBER(cq));
RDMATRACE_STRUCT(kChannelObject, ibv_comp_channel, PUBLIC(fd));

}  // namespace rdmatrace::api
