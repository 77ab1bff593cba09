// Making, changing and destroying objects with bad attributes or in the wrong order.
#include <arpa/inet.h>

#include <cstdio>

#include "case.hpp"
#include "pair.hpp"

namespace cases {
namespace {

// Takes a QP towards RTS with changed attributes, as far as it goes.
void try_path(const Pair::Change& change, const Setup& setup = {}, int mask = rtr_mask) {
  End end(setup);
  tell_hex("qp", end.qp->qp_num);
  ibv_qp_attr attr = end.path();
  change(attr);
  if (ibv_modify_qp(end.qp, &attr, mask)) return perror("ibv_modify_qp to RTR");
  attr.qp_state = IBV_QPS_RTS;
  if (ibv_modify_qp(end.qp, &attr, rts_mask)) return perror("ibv_modify_qp to RTS");
  puts("connected");
}

void try_ah(const Pair::Change& change) {
  End end({.type = IBV_QPT_UD});
  ibv_qp_attr attr = end.path();
  change(attr);
  if (!ibv_create_ah(end.pd, &attr.ah_attr)) perror("ibv_create_ah");
}

void unchanged(ibv_qp_attr&) {}
void without_grh(ibv_qp_attr& attr) { attr.ah_attr.is_global = 0; }
void from_empty_gid(ibv_qp_attr& attr) { attr.ah_attr.grh.sgid_index = 77; }

Pair::Change towards(const char* gid) {
  return [gid](ibv_qp_attr& attr) { NEED(inet_pton(AF_INET6, gid, attr.ah_attr.grh.dgid.raw) == 1); };
}

// Limits

CASE(cq_too_big) {
  ibv_context* context = open_device();
  ibv_cq_init_attr_ex attr{};
  attr.cqe = 40000;
  if (api == Api::Classic) {
    if (!ibv_create_cq(context, attr.cqe, nullptr, nullptr, 0)) perror("ibv_create_cq");
  } else if (!ibv_create_cq_ex(context, &attr)) {
    perror("ibv_create_cq_ex");
  }
}

CASE(qp_too_big) {
  End end;
  ibv_qp_init_attr attr = end.qp_request();
  attr.cap.max_recv_sge = 33;
  if (!ibv_create_qp(end.pd, &attr)) perror("ibv_create_qp");
}

CASE(srq_too_big) {
  ibv_srq_init_attr attr{nullptr, {2000000, 1, 0}};
  if (!ibv_create_srq(End().pd, &attr)) perror("ibv_create_srq");
}

CASE(read_depth_too_big) {
  try_path([](ibv_qp_attr& attr) { attr.max_rd_atomic = 200; });
}

CASE(ok_probe_for_limit) {
  End end;
  ibv_qp_init_attr attr = end.qp_request();
  attr.cap.max_send_sge = 256;
  while (!ibv_create_qp(end.pd, &attr)) NEED(attr.cap.max_send_sge /= 2);
  NEED(attr.cap.max_send_sge == 32);
}

// Ranges

CASE(timeout_too_wide) {
  try_path([](ibv_qp_attr& attr) { attr.timeout = 100; });
}

CASE(no_such_mtu) {
  try_path([](ibv_qp_attr& attr) { attr.path_mtu = static_cast<ibv_mtu>(7); });
}

CASE(no_such_port) {
  ibv_port_attr attr{};
  report("ibv_query_port", ibv_query_port(open_device(), 9, &attr));
}

CASE(no_such_vector) {
  if (!ibv_create_cq(open_device(), 8, nullptr, nullptr, 99)) perror("ibv_create_cq");
}

CASE(ok_widest_values) {
  try_path([](ibv_qp_attr& attr) {
    attr.timeout = attr.min_rnr_timer = 31;
    attr.retry_cnt = attr.rnr_retry = 7;
    attr.sq_psn = attr.rq_psn = 0xffffff;
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 128;
  });
}

// Addresses

CASE(rtr_without_grh) { try_path(without_grh); }
CASE(ah_without_grh) { try_ah(without_grh); }
CASE(rtr_empty_gid) { try_path(from_empty_gid); }
CASE(ah_empty_gid) { try_ah(from_empty_gid); }
CASE(rtr_zero_dgid) { try_path(towards("::")); }

// Index 0 is the port's IPv6 link-local address, and the destination is IPv4.
CASE(rtr_gid_of_other_family) {
  try_path([](ibv_qp_attr& attr) { attr.ah_attr.grh.sgid_index = 0; });
}

// Needs with-wire: lab0 has no neighbours to ask, so every address resolves there.
CASE(rtr_nobody_answers) { try_path(towards("::ffff:198.51.100.77"), {.device = "rxe_a"}); }

CASE(ok_falls_back_on_grh) {
  End end;
  ibv_qp_attr attr = end.path();
  without_grh(attr);
  NEED(ibv_modify_qp(end.qp, &attr, rtr_mask) == EINVAL);
  end.connect();
}

CASE(ok_scans_gid_table) {
  End end;
  int filled = 0;
  for (int index = 0; index < 8; ++index) {
    ibv_gid_entry entry{};
    filled += ibv_query_gid_ex(end.context, 1, index, &entry, 0) == 0;
  }
  NEED(filled == 2);
  end.connect();
}

// Needs with-wire.
CASE(ok_tries_second_address) {
  End end({.device = "rxe_a"});
  ibv_qp_attr attr = end.path();
  towards("::ffff:198.51.100.77")(attr);
  NEED(ibv_modify_qp(end.qp, &attr, rtr_mask) != 0);
  towards("::ffff:198.51.100.2")(attr);
  end.connect(attr);
}

// Masks and transitions

CASE(rtr_missing_attribute) { try_path(unchanged, {}, rtr_mask & ~IBV_QP_MIN_RNR_TIMER); }
CASE(rtr_surplus_attribute) { try_path(unchanged, {}, rtr_mask | IBV_QP_SQ_PSN); }
CASE(ok_optional_attribute) { try_path(unchanged, {}, rtr_mask | IBV_QP_PKEY_INDEX); }

CASE(init_to_rts) {
  End end;
  ibv_qp_attr attr = end.path();
  attr.qp_state = IBV_QPS_RTS;
  if (ibv_modify_qp(end.qp, &attr, rts_mask)) perror("ibv_modify_qp");
}

CASE(ok_reset_and_reconnect) {
  Pair pair;
  pair.connect();
  pair.exchange(3);
  const auto start_again = [](End& end) {
    NEED(end.move_to(IBV_QPS_ERR) == 0 && end.move_to(IBV_QPS_RESET) == 0);
    end.to_init();
  };
  pair.at_a(start_again);
  pair.at_b(start_again);
  pair.connect();
  pair.exchange(3);
}

// Destruction

CASE(pd_busy) {
  End end;
  tell_hex("qp", end.qp->qp_num);
  if (ibv_dealloc_pd(end.pd)) perror("ibv_dealloc_pd");
}

CASE(cq_busy) {
  End end;
  tell_hex("qp", end.qp->qp_num);
  if (ibv_destroy_cq(end.cq)) perror("ibv_destroy_cq");
}

CASE(ok_destroys_in_order) {
  End end({.channel = true, .srq = true});
  NEED(ibv_destroy_qp(end.qp) == 0 && ibv_destroy_srq(end.srq) == 0 && ibv_destroy_cq(end.cq) == 0);
  NEED(ibv_destroy_comp_channel(end.channel) == 0 && ibv_dereg_mr(end.mr) == 0);
  NEED(ibv_dealloc_pd(end.pd) == 0 && ibv_close_device(end.context) == 0);
}

// Failures that no rule is about

CASE(reregister_nothing) {
  End end;
  if (ibv_rereg_mr(end.mr, 0, nullptr, nullptr, 0, 0) != 0) perror("ibv_rereg_mr");
}

// The library answers this by itself, and leaves errno as it was.
CASE(moderation_unsupported) {
  End end;
  ibv_modify_cq_attr attr{IBV_CQ_ATTR_MODERATE, {16, 100}};
  if (ibv_modify_cq(end.cq, &attr)) perror("ibv_modify_cq");
}

}  // namespace
}  // namespace cases
