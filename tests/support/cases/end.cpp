#include "end.hpp"

#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace cases {

using Clock = std::chrono::steady_clock;

ibv_context* open_device(const char* name) {
  ibv_device** devices = ibv_get_device_list(nullptr);
  NEED(devices);
  ibv_device** device = devices;
  while (*device && strcmp((*device)->name, name) != 0) ++device;
  NEED(*device);
  ibv_context* context = ibv_open_device(*device);
  NEED(context);
  ibv_free_device_list(devices);
  return context;
}

End::End(const Setup& wanted) : setup(wanted), context(open_device(wanted.device)) {
  NEED(ibv_query_gid(context, 1, setup.gid, &gid) == 0);
  NEED(pd = ibv_alloc_pd(context));
  NEED(buffer = static_cast<char*>(aligned_alloc(4096, 2 * buffer_size)));
  NEED(mr = ibv_reg_mr(pd, buffer, buffer_size, setup.mr_access));
  if (setup.channel) NEED(channel = ibv_create_comp_channel(context));
  if (setup.srq) {
    ibv_srq_init_attr attr{nullptr, {queue_depth, 1, 0}};
    NEED(srq = ibv_create_srq(pd, &attr));
  }
  make_cq();
  make_qp();
  to_init();
  peer = address();
}

void End::make_cq() {
  if (api == Api::Classic) {
    NEED(cq = ibv_create_cq(context, setup.cqe, nullptr, channel, 0));
    return;
  }
  ibv_cq_init_attr_ex attr{};
  attr.cqe = setup.cqe;
  attr.channel = channel;
  if (api == Api::Extended) attr.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP;
  NEED(cq_ex = ibv_create_cq_ex(context, &attr));
  cq = ibv_cq_ex_to_cq(cq_ex);
}

void End::make_qp() {
  ibv_qp_init_attr plain = qp_request();
  if (api == Api::Classic) {
    NEED(qp = ibv_create_qp(pd, &plain));
    return;
  }
  ibv_qp_init_attr_ex attr{};
  attr.send_cq = attr.recv_cq = cq;
  attr.srq = srq;
  attr.cap = plain.cap;
  attr.qp_type = setup.type;
  attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.pd = pd;
  attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
  if (setup.type == IBV_QPT_RC) {
    attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
                           IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  }
  NEED(qp = ibv_create_qp_ex(context, &attr));
  NEED(qp_ex = ibv_qp_to_qp_ex(qp));
}

Address End::address() const { return {gid, qp->qp_num, mr->rkey, reinterpret_cast<uintptr_t>(buffer)}; }

ibv_qp_init_attr End::qp_request() const {
  return {nullptr, cq, cq, srq, {queue_depth, queue_depth, 2, 1, 32}, setup.type, 0};
}

void End::to_init() {
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_INIT;
  attr.port_num = 1;
  attr.qp_access_flags = setup.qp_access;
  attr.qkey = qkey;
  const int by_type = setup.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  NEED(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | by_type) == 0);
}

int End::move_to(ibv_qp_state state) {
  ibv_qp_attr attr{};
  attr.qp_state = state;
  return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

ibv_qp_attr End::path() const {
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_RTR;
  attr.path_mtu = IBV_MTU_1024;
  attr.dest_qp_num = peer.qp_num;
  attr.rq_psn = attr.sq_psn = first_psn;
  attr.max_rd_atomic = attr.max_dest_rd_atomic = 1;
  attr.min_rnr_timer = 1;
  attr.timeout = 18;  // A second a try: a busy emulated guest must not look like a lost path.
  attr.retry_cnt = 7;
  attr.rnr_retry = 2;
  attr.ah_attr.is_global = 1;
  attr.ah_attr.port_num = 1;
  attr.ah_attr.grh.dgid = peer.gid;
  attr.ah_attr.grh.sgid_index = setup.gid;
  attr.ah_attr.grh.hop_limit = 64;
  return attr;
}

void End::connect(ibv_qp_attr attr) {
  const bool datagram = setup.type == IBV_QPT_UD;
  NEED(ibv_modify_qp(qp, &attr, datagram ? IBV_QP_STATE : rtr_mask) == 0);
  attr.qp_state = IBV_QPS_RTS;
  NEED(ibv_modify_qp(qp, &attr, datagram ? IBV_QP_STATE | IBV_QP_SQ_PSN : rts_mask) == 0);
  if (datagram) NEED(ah = ibv_create_ah(pd, &attr.ah_attr));
}

ibv_sge End::sge(uint32_t length) const { return {reinterpret_cast<uintptr_t>(buffer), length, mr->lkey}; }

Request End::request(ibv_wr_opcode opcode, uint32_t length, uint64_t id) {
  ibv_send_wr wr{};
  wr.wr_id = id;
  wr.opcode = opcode;
  wr.send_flags = IBV_SEND_SIGNALED;
  if (setup.type == IBV_QPT_UD) {
    wr.wr.ud = {ah, peer.qp_num, qkey};
  } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr.wr.atomic = {peer.buffer, 1, 0, peer.rkey};
  } else if (opcode != IBV_WR_SEND) {
    wr.wr.rdma = {peer.buffer, peer.rkey};
  }
  return {wr, {sge(length)}};
}

int End::try_post(Request request) {
  if (qp_ex) return post_extended(request);
  request.wr.sg_list = request.sges.data();
  request.wr.num_sge = static_cast<int>(request.sges.size());
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &request.wr, &bad);
}

int End::post_extended(const Request& request) {
  const auto& [wr, sges] = request;
  ibv_wr_start(qp_ex);
  qp_ex->wr_id = wr.wr_id;
  qp_ex->wr_flags = wr.send_flags;
  switch (wr.opcode) {
    case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp_ex, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr); break;
    case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(qp_ex, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr, 0); break;
    case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp_ex, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr); break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      ibv_wr_atomic_fetch_add(qp_ex, wr.wr.atomic.rkey, wr.wr.atomic.remote_addr, wr.wr.atomic.compare_add);
      break;
    default: NEED(wr.opcode == IBV_WR_SEND); ibv_wr_send(qp_ex);
  }
  if (setup.type == IBV_QPT_UD) ibv_wr_set_ud_addr(qp_ex, wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey);
  if (wr.send_flags & IBV_SEND_INLINE) {
    ibv_wr_set_inline_data(qp_ex, reinterpret_cast<void*>(sges[0].addr), sges[0].length);
  } else if (sges.size() == 1) {
    ibv_wr_set_sge(qp_ex, sges[0].lkey, sges[0].addr, sges[0].length);
  } else {
    ibv_wr_set_sge_list(qp_ex, sges.size(), sges.data());
  }
  return ibv_wr_complete(qp_ex);
}

int End::try_receive(ibv_sge into, uint64_t id) {
  ibv_recv_wr wr{id, nullptr, &into, 1};
  ibv_recv_wr* bad = nullptr;
  return srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

bool End::poll(ibv_wc& wc) {
  wc = {};
  if (!cq_ex) return ibv_poll_cq(cq, 1, &wc) == 1;
  ibv_poll_cq_attr attr{};
  if (ibv_start_poll(cq_ex, &attr) != 0) return false;
  wc.wr_id = cq_ex->wr_id;
  wc.status = cq_ex->status;
  if (api == Api::Extended) {
    wc.qp_num = ibv_wc_read_qp_num(cq_ex);
    wc.src_qp = ibv_wc_read_src_qp(cq_ex);
  }
  ibv_end_poll(cq_ex);
  return true;
}

ibv_wc End::await() {
  const auto deadline = Clock::now() + std::chrono::seconds(20);
  ibv_wc wc;
  while (!poll(wc)) {
    NEED(Clock::now() < deadline);
    sleep_ms(1);
  }
  return wc;
}

void End::reap(int count) {
  while (count--) print(await());
}

void End::succeed(int count) {
  while (count--) NEED(await().status == IBV_WC_SUCCESS);
}

void End::find_nothing() {
  ibv_wc wc;
  for (int tries = 0; tries < 30; ++tries, sleep_ms(10)) {
    if (poll(wc)) return print(wc);
  }
  puts("no completion");
}

void End::spin() {
  puts("spinning");
  // The pause leaves the guest's processors to the cases that run beside this one.
  for (ibv_wc wc;; sleep_ms(2)) {
    if (poll(wc)) print(wc);
  }
}

void print(const ibv_wc& wc) {
  printf("wc wr_id %" PRIu64 " status %d (%s) qp_num 0x%x src_qp 0x%x\n", wc.wr_id, wc.status,
         ibv_wc_status_str(wc.status), wc.qp_num, wc.src_qp);
}

void impatient(ibv_qp_attr& attr) {
  attr.timeout = 14;
  attr.retry_cnt = 3;
}

void retry_rnr_for_ever(ibv_qp_attr& attr) {
  attr.rnr_retry = 7;
  attr.min_rnr_timer = 20;  // 10 ms, so that the retries do not fill a processor.
}

}  // namespace cases
