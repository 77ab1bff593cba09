// Requests whose failure shows late, elsewhere or not at all.
#include <cstdlib>

#include "field.hpp"

namespace cases {
namespace {

// A timeout of 40 is too wide for its field, and the fallback after that failure lowers the MTU at one end only.
CASE(fallback_splits_mtu) {
  Pair pair;
  pair.at_b([](End& b) { b.connect(); });
  pair.at_a([](End& a) {
    ibv_qp_attr attr = a.path();
    NEED(ibv_modify_qp(a.qp, &attr, rtr_mask) == 0);
    attr.qp_state = IBV_QPS_RTS;
    attr.timeout = faulty_or(40, 18);
    if (ibv_modify_qp(a.qp, &attr, rts_mask) != 0) {
      NEED(a.move_to(IBV_QPS_RESET) == 0);
      a.to_init();
      attr = a.path();
      attr.path_mtu = IBV_MTU_512;
      sleep_ms(100);
      a.connect(attr);
    }
    write_and_reap(a);
  });
}

// The request fails into a send CQ that the program never polls, and the flush of a receive is all that it sees.
void fail_unpolled(const Setup& peer, ibv_wr_opcode opcode) {
  Pair pair({}, options.fixed ? Setup{} : peer);
  pair.at_a([](End& a) {
    ibv_qp_init_attr request = a.qp_request();
    NEED(request.send_cq = ibv_create_cq(a.context, 16, nullptr, nullptr, 0));
    NEED(a.qp = ibv_create_qp(a.pd, &request));
    a.to_init();
    a.receive(256);
  });
  pair.connect();
  pair.at_a([&](End& a) { a.post(a.request(opcode, 64)); });
  if (options.fixed) {
    pair.at_b([](End& b) {
      b.send(8);
      b.succeed();
    });
  }
  pair.at_a([](End& a) { a.reap(); });
}

CASE(first_error_unpolled) { fail_unpolled({.mr_access = IBV_ACCESS_LOCAL_WRITE}, IBV_WR_RDMA_READ); }
CASE(first_error_unpolled_qp_access) { fail_unpolled({.qp_access = IBV_ACCESS_REMOTE_READ}, IBV_WR_RDMA_WRITE); }

// Each message finds no receive at first. min_rnr_timer 0, which rdma_cm leaves, stands for the longest wait.
CASE(rnr_stalls) {
  Pair pair;
  pair.connect(retry_rnr_for_ever, [](ibv_qp_attr& attr) { attr.min_rnr_timer = faulty_or(0, 12); });
  for (int i = 0; i < 3; ++i) {
    pair.at_a([](End& a) {
      a.send(100);
      sleep_ms(30);
    });
    pair.at_b([](End& b) {
      b.receive(100);
      b.succeed();
    });
    pair.at_a([](End& a) { a.succeed(); });
  }
}

CASE(send_buffer_reused) {
  Pair pair;
  pair.connect(retry_rnr_for_ever);
  pair.at_a([](End& a) {
    a.send(100);
    a.buffer += faulty_or(0, 100);
    a.send(100, send_id + 1);
  });
  pair.at_b([](End& b) {
    b.receive(100);
    b.buffer += 100;
    b.receive(100);
    b.succeed(2);
  });
  pair.at_a([](End& a) { a.succeed(2); });
}

// The program picks a handler by the opcode of a completion, without looking at its status.
CASE(dispatch_on_failed_completion) {
  Pair pair;
  pair.connect();
  pair.at_a([](End& a) {
    a.receive(256);
    NEED(a.move_to(IBV_QPS_ERR) == 0);
    const ibv_wc wc = a.await();
    if (!options.fixed || wc.status == IBV_WC_SUCCESS) abort();
  });
}

CASE(abort_on_failed_completion) {
  Pair pair({}, {.mr_access = faulty_or<int>(IBV_ACCESS_LOCAL_WRITE, all_access)});
  pair.connect();
  pair.at_a([](End& a) {
    a.post(a.request(IBV_WR_RDMA_WRITE, 64));
    if (a.await().status != IBV_WC_SUCCESS) abort();
  });
}

constexpr Setup ud{.type = IBV_QPT_UD};

void send_datagram(End& end) {
  end.send(100);
  end.succeed();
}

void look_for_datagram(End& end) { options.fixed ? end.reap() : end.find_nothing(); }

CASE(ud_no_such_qp) {
  Pair pair(ud);
  pair.connect();
  pair.at_b([](End& b) { b.receive(256); });
  pair.at_a([](End& a) {
    a.peer.qp_num += faulty_or(0x5000, 0);
    tell_hex("wrong_qp", a.peer.qp_num);
    send_datagram(a);
  });
  pair.at_b(look_for_datagram);
}

// Needs with-router. The AH leads back to the sender's own port.
CASE(ud_wrong_address) {
  Pair pair({.type = IBV_QPT_UD, .device = "rxe_a", .gid = 2}, {.type = IBV_QPT_UD, .device = "rxe_b", .gid = 2});
  pair.at_b([](End& b) {
    // Each device numbers its own QPs, and a's must have no QP of this number.
    ibv_qp_init_attr request = b.qp_request();
    for (int i = 0; i < 40; ++i) NEED(ibv_destroy_qp(b.qp) == 0 && (b.qp = ibv_create_qp(b.pd, &request)));
    b.to_init();
    b.connect();
    b.receive(256);
  });
  pair.at_a([](End& a) {
    if (!options.fixed) a.peer.gid = a.gid;
    a.connect();
    send_datagram(a);
  });
  pair.at_b(look_for_datagram);
}

CASE(ud_peer_not_ready) {
  Pair pair(ud);
  pair.at_b([](End& b) { b.receive(256); });
  pair.at_a([](End& a) {
    a.connect();
    send_datagram(a);
  });
  pair.at_b([](End& b) { b.connect(); });
  // A protocol over UD sends again, as UCX does while it wires up.
  if (options.fixed) pair.at_a(send_datagram);
  pair.at_b(look_for_datagram);
}

// In the control the peer has had its message, and only a last acknowledgement comes too late.
CASE(ud_peer_gone) {
  Pair pair(ud);
  pair.connect();
  pair.exchange(faulty_or(0, 1));
  pair.at_b([](End& b) {
    b.receive(256);
    NEED(ibv_destroy_qp(b.qp) == 0);
    b.qp = nullptr;
  });
  pair.at_a([](End& a) {
    send_datagram(a);
    a.find_nothing();
  });
}

}  // namespace
}  // namespace cases
