// The structs of librdmacm.
#pragma once

#include "tracer/api/verbs_structs.hpp"

namespace rdmatrace::api {

#define PRIVATE_DATA PUBLIC(private_data_len), MEMBER(private_data).private_bytes(QUERY(s.private_data_len))
RDMATRACE_STRUCT(kConnParam, rdma_conn_param, PRIVATE_DATA, PUBLIC(responder_resources), PUBLIC(initiator_depth),
                 PUBLIC(flow_control), PUBLIC(retry_count), PUBLIC(rnr_retry_count), PUBLIC(srq), PUBLIC(qp_num).hex());
RDMATRACE_STRUCT(kUdParam, rdma_ud_param, PRIVATE_DATA, MEMBER(ah_attr).of(kAhAttr), PUBLIC(qp_num).hex(),
                 MEMBER(qkey).key());
#undef PRIVATE_DATA

/// Which member of an event's `param` is filled. An event that the program still holds keeps its id alive.
inline bool has_ud_param(const rdma_cm_event& event) {
  if (event.event == RDMA_CM_EVENT_MULTICAST_JOIN) return true;
  return event.event == RDMA_CM_EVENT_ESTABLISHED && event.id != nullptr && event.id->qp_type == IBV_QPT_UD;
}
inline bool has_conn_param(const rdma_cm_event& event) {
  return event.event >= RDMA_CM_EVENT_CONNECT_REQUEST && event.event <= RDMA_CM_EVENT_ESTABLISHED &&
         !has_ud_param(event);
}

#define EVENT_MEMBERS                                             \
  MEMBER(event).one_of(kCmEventType), PUBLIC(status), MEMBER(id), \
      MEMBER(listen_id).when(QUERY(s.event == RDMA_CM_EVENT_CONNECT_REQUEST))
RDMATRACE_STRUCT(kCmEventHead, rdma_cm_event, EVENT_MEMBERS);
RDMATRACE_STRUCT(kCmEvent, rdma_cm_event, EVENT_MEMBERS,
                 INNER("conn", param.conn).of(kConnParam).when(QUERY(has_conn_param(s))),
                 INNER("ud", param.ud).of(kUdParam).when(QUERY(has_ud_param(s))));
#undef EVENT_MEMBERS

RDMATRACE_STRUCT(kAddrInfo, rdma_addrinfo, MEMBER(ai_flags).any_of(kAddrInfoFlags), MEMBER(ai_family).one_of(kFamily),
                 MEMBER(ai_qp_type).one_of(kQpType), MEMBER(ai_port_space).one_of(kPortSpace),
                 MEMBER(ai_src_addr).when(QUERY(s.ai_src_len)), MEMBER(ai_dst_addr).when(QUERY(s.ai_dst_len)),
                 PUBLIC(ai_route_len), PUBLIC(ai_connect_len));
RDMATRACE_STRUCT(kJoinAttr, rdma_cm_join_mc_attr_ex, PUBLIC(comp_mask).hex(), MEMBER(join_flags).one_of(kJoinFlags),
                 MEMBER(addr));

#define IF_SET(member) MEMBER(member).when(QUERY(s.member != nullptr))
/// `event` is the latest event of a synchronous id.
RDMATRACE_STRUCT(kCmIdObject, rdma_cm_id, MEMBER(ps).one_of(kPortSpace), MEMBER(channel),
                 INNER("src_addr", route.addr.src_addr).when(QUERY(s.route.addr.src_addr.sa_family)),
                 INNER("dst_addr", route.addr.dst_addr).when(QUERY(s.route.addr.dst_addr.sa_family)), IF_SET(verbs),
                 PUBLIC(port_num).when(QUERY(s.port_num)), IF_SET(qp), IF_SET(srq), IF_SET(event).of(kCmEventHead));
#undef IF_SET
RDMATRACE_STRUCT(kCmChannelObject, rdma_event_channel, PUBLIC(fd));

}  // namespace rdmatrace::api
