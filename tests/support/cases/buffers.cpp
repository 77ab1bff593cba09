// Requests whose memory, key or rights are wrong, at either end.
#include <cstdio>

#include "case.hpp"
#include "pair.hpp"

namespace cases {
namespace {

using Fault = std::function<void(End&, Request&)>;

// Posts one request at a, after `fault` has changed it, and prints its completion.
void attempt(Pair& pair, ibv_wr_opcode opcode, uint32_t length, const Fault& fault = {}) {
  pair.at_a([&](End& a) {
    Request request = a.request(opcode, length);
    if (fault) fault(a, request);
    a.post(request);
    a.reap();
  });
}

void register_in_other_pd(End& end) {
  ibv_pd* other = ibv_alloc_pd(end.context);
  NEED(other);
  NEED(end.mr = ibv_reg_mr(other, end.buffer, buffer_size, all_access));
  tell_hex("key", end.mr->lkey);
}

void deregister(End& end) {
  NEED(ibv_dereg_mr(end.mr) == 0);
  end.mr = nullptr;
}

// The local buffer

CASE(sge_past_local_mr) {
  Pair pair;
  pair.connect();
  pair.at_b([](End& b) { b.receive(buffer_size); });
  pair.at_a([](End& a) {
    for (int i = 1; i <= 4; ++i) a.receive(256, receive_id + i);
    Request request = a.request(IBV_WR_SEND, 100);
    request.sges[0].addr += buffer_size - 36;
    a.post(request);
    a.reap(5);
  });
}

CASE(stale_lkey) {
  Pair pair;
  pair.connect();
  attempt(pair, IBV_WR_RDMA_WRITE, 100, [](End& a, Request&) { deregister(a); });
}

CASE(lkey_of_other_pd) {
  Pair pair;
  pair.connect();
  pair.at_a(register_in_other_pd);
  attempt(pair, IBV_WR_RDMA_WRITE, 100);
}

CASE(read_into_read_only_mr) {
  Pair pair({.mr_access = 0}, {});
  pair.connect();
  attempt(pair, IBV_WR_RDMA_READ, 100);
}

CASE(receive_past_local_mr) {
  Pair pair;
  pair.connect();
  pair.at_b([](End& b) {
    ibv_sge sge = b.sge(100);
    sge.addr += buffer_size - 36;
    NEED(b.try_receive(sge) == 0);
  });
  attempt(pair, IBV_WR_SEND, 100);
  pair.at_b([](End& b) { b.reap(); });
}

// Inline data is copied during the post, so its key is never looked at.
CASE(ok_inline_needs_no_key) {
  Pair pair;
  pair.connect();
  char unregistered[16] = {};
  attempt(pair, IBV_WR_RDMA_WRITE, 0, [&](End&, Request& request) {
    request.wr.send_flags |= IBV_SEND_INLINE;
    request.sges = {{reinterpret_cast<uintptr_t>(unregistered), sizeof unregistered, 0}};
  });
}

// The remote buffer

CASE(write_past_remote_mr) {
  Pair pair;
  pair.connect();
  attempt(pair, IBV_WR_RDMA_WRITE, 164,
          [](End&, Request& request) { request.wr.wr.rdma.remote_addr += buffer_size - 100; });
}

CASE(stale_rkey) {
  Pair pair;
  pair.connect();
  pair.at_b(deregister);
  attempt(pair, IBV_WR_RDMA_READ, 100);
}

CASE(rkey_of_other_pd) {
  Pair pair;
  pair.connect();
  pair.at_b(register_in_other_pd);
  attempt(pair, IBV_WR_RDMA_WRITE, 100);
}

CASE(mr_lacks_remote_write) {
  Pair pair({}, {.mr_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ});
  pair.connect();
  attempt(pair, IBV_WR_RDMA_WRITE, 100);
}

CASE(qp_lacks_remote_read) {
  Pair pair({}, {.qp_access = IBV_ACCESS_REMOTE_WRITE});
  pair.connect();
  attempt(pair, IBV_WR_RDMA_READ, 100);
}

CASE(ok_last_byte_of_both_mrs) {
  Pair pair;
  pair.connect();
  attempt(pair, IBV_WR_RDMA_WRITE, 100, [](End&, Request& request) {
    request.sges[0].addr += buffer_size - 100;
    request.wr.wr.rdma.remote_addr += buffer_size - 100;
  });
}

CASE(ok_least_rights) {
  Pair pair({.mr_access = IBV_ACCESS_LOCAL_WRITE, .qp_access = 0},
            {.mr_access = IBV_ACCESS_REMOTE_READ, .qp_access = IBV_ACCESS_REMOTE_READ});
  pair.connect();
  attempt(pair, IBV_WR_RDMA_READ, 100);
}

CASE(ok_registers_again) {
  Pair pair;
  pair.connect();
  const auto register_again = [](End& end) {
    deregister(end);
    NEED(end.mr = ibv_reg_mr(end.pd, end.buffer, buffer_size, all_access));
  };
  attempt(pair, IBV_WR_RDMA_WRITE, 100);
  pair.at_a(register_again);
  pair.at_b(register_again);
  attempt(pair, IBV_WR_RDMA_WRITE, 100);
}

// The size of a receive

void send_into(uint32_t receive_length) {
  Pair pair;
  pair.connect();
  pair.at_b([&](End& b) { b.receive(receive_length); });
  attempt(pair, IBV_WR_SEND, 100);
  pair.at_b([](End& b) { b.reap(); });
}

CASE(clean_rc) { send_into(256); }
CASE(receive_too_small) { send_into(64); }
CASE(ok_receive_fits_exactly) { send_into(100); }

// The data of a write goes to the MR, so the receive that its immediate consumes needs no room.
CASE(ok_immediate_needs_no_room) {
  Pair pair;
  pair.connect();
  pair.at_b([](End& b) { b.receive(0); });
  attempt(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 100);
  pair.at_b([](End& b) { b.reap(); });
}

}  // namespace
}  // namespace cases
