// Faults of the peer, or of the way to it.
#include <cstdio>

#include "case.hpp"
#include "pair.hpp"

namespace cases {
namespace {

void send_and_reap(End& end) {
  end.send(100);
  end.reap();
}

void post_receive(End& end) { end.receive(buffer_size); }

// Gives up after about a second, which healthy traffic does not come near.
void fairly_patient(ibv_qp_attr& attr) {
  attr.timeout = 16;
  attr.retry_cnt = 3;
}

CASE(peer_not_ready) {
  Pair pair;
  pair.at_a([](End& a) {
    ibv_qp_attr attr = a.path();
    impatient(attr);
    a.connect(attr);
    send_and_reap(a);
  });
}

// The first try is dropped, and a retry finds the peer ready.
CASE(ok_peer_ready_just_in_time) {
  Pair pair;
  pair.at_a([](End& a) {
    a.connect();
    a.send(100);
    sleep_ms(100);
  });
  pair.at_b([](End& b) {
    post_receive(b);
    b.connect();
    b.reap();
  });
  pair.at_a([](End& a) { a.reap(); });
}

// Ends that disagree

void send_despite(const Pair::Change& change_a, const Pair::Change& change_b, uint32_t length = 100) {
  Pair pair;
  pair.at_b(post_receive);
  pair.connect(
      [&](ibv_qp_attr& attr) {
        fairly_patient(attr);
        if (change_a) change_a(attr);
      },
      change_b);
  pair.at_a([&](End& a) {
    a.send(length);
    a.reap();
  });
  pair.at_b([](End& b) { b.find_nothing(); });
}

Pair::Change expecting_psn(uint32_t psn) {
  return [psn](ibv_qp_attr& attr) { attr.rq_psn = psn; };
}

void small_mtu(ibv_qp_attr& attr) { attr.path_mtu = IBV_MTU_256; }
void wrong_qp_number(ibv_qp_attr& attr) { tell_hex("wrong_qp", attr.dest_qp_num += 0x10000); }

CASE(mtu_above_peers) { send_despite({}, small_mtu, 3000); }
CASE(mtu_below_peers) { send_despite(small_mtu, {}, 3000); }
CASE(psn_ahead_of_peers) { send_despite({}, expecting_psn(4000)); }
CASE(psn_behind_peers) { send_despite({}, expecting_psn(6000)); }
CASE(sends_to_wrong_qp) { send_despite(wrong_qp_number, {}); }
CASE(answers_to_wrong_qp) { send_despite({}, wrong_qp_number); }

void read_with_depths(uint8_t initiator, uint8_t responder) {
  Pair pair;
  pair.connect(
      [&](ibv_qp_attr& attr) {
        fairly_patient(attr);
        attr.max_rd_atomic = initiator;
      },
      [&](ibv_qp_attr& attr) { attr.max_dest_rd_atomic = responder; });
  pair.at_a([](End& a) {
    for (int i = 0; i < 8; ++i) a.post(a.request(IBV_WR_RDMA_READ, 4096, send_id + i));
    a.reap(8);
  });
}

// rxe answers reads as they come, so only a depth of 0 is too small for it.
CASE(peer_accepts_no_reads) { read_with_depths(16, 0); }
CASE(ok_peer_accepts_more_reads) { read_with_depths(4, 16); }

// Each direction has a PSN of its own, and one of them wraps around.
CASE(ok_psns_differ_by_direction) {
  Pair pair;
  pair.connect([](ibv_qp_attr& attr) { attr.sq_psn = 0xfffffe; }, expecting_psn(0xfffffe));
  pair.exchange(5);
}

// A peer that goes away or falls silent

// Needs two processes.
CASE(peer_killed) {
  Pair pair;
  pair.connect(fairly_patient);
  pair.exchange(3);
  pair.at_b(post_receive);
  pair.kill_b();
  pair.at_a(send_and_reap);
}

void destroy_qp(End& end) {
  NEED(ibv_destroy_qp(end.qp) == 0);
  end.qp = nullptr;
}

CASE(peer_destroyed_its_qp) {
  Pair pair;
  pair.connect(fairly_patient);
  pair.exchange(3);
  pair.at_b(destroy_qp);
  pair.at_a(send_and_reap);
}

CASE(ok_peer_leaves_when_done) {
  Pair pair;
  pair.connect();
  pair.at_a(post_receive);
  pair.exchange(3);
  pair.at_b(destroy_qp);
  pair.at_a(destroy_qp);
}

CASE(spins_on_silent_peer) {
  Pair pair;
  pair.connect();
  pair.exchange(3);
  pair.hang_at_a([](End& a) {
    post_receive(a);
    a.spin();
  });
}

CASE(ok_peer_is_slow) {
  Pair pair;
  pair.connect();
  pair.at_a([](End& a) {
    post_receive(a);
    for (int i = 0; i < 8; ++i) a.find_nothing();
  });
  pair.at_b(send_and_reap);
  pair.at_a([](End& a) { a.reap(); });
}

// A timeout of 0 never expires, and no trace can say what became of the peer.
CASE(spins_on_unknown_peer) {
  End end;
  tell_hex("qp", end.qp->qp_num);
  ibv_qp_attr attr = end.path();
  wrong_qp_number(attr);
  attr.timeout = 0;
  end.connect(attr);
  for (int i = 0; i < 3; ++i) end.send(100, send_id + i);
  kill_after_ms(hang_ms);
  end.spin();
}

// The fabric. These need with-wire.

constexpr Setup on_wire_a{.device = "rxe_a"};
constexpr Setup on_wire_b{.device = "rxe_b"};

// Frames go to an address that nobody has, while both ports stay active.
void cut_path() { shell("ip neighbour replace 198.51.100.2 lladdr 02:00:00:00:00:99 dev wire_a"); }
void mend_path() { shell("ip neighbour delete 198.51.100.2 dev wire_a"); }

void set_port(bool up) { shell(up ? "ip link set wire_a up" : "ip link set wire_a down"); }

CASE(path_lost) {
  Pair pair(on_wire_a, on_wire_b);
  pair.connect(fairly_patient);
  pair.exchange(3);
  pair.at_b(post_receive);
  pair.at_a([](End& a) {
    cut_path();
    send_and_reap(a);
  });
  pair.at_b([](End& b) { b.find_nothing(); });
}

CASE(ok_path_returns_in_time) {
  Pair pair(on_wire_a, on_wire_b);
  pair.connect();
  pair.exchange(3);
  pair.at_b(post_receive);
  pair.at_a([](End& a) {
    cut_path();
    a.send(100);
    a.find_nothing();
    mend_path();
    a.reap();
  });
  pair.at_b([](End& b) { b.reap(); });
}

CASE(port_down) {
  Pair pair(on_wire_a, on_wire_b);
  pair.connect(fairly_patient);
  pair.exchange(3);
  pair.at_b(post_receive);
  pair.at_a([](End& a) {
    set_port(false);
    send_and_reap(a);
  });
}

// Taking the interface down moves all its QPs to the error state, so the program resets its own.
CASE(ok_port_flaps_while_idle) {
  Pair pair(on_wire_a, on_wire_b);
  pair.at_a([](End& a) {
    set_port(false);
    set_port(true);
    for (ibv_port_attr port{}; port.state != IBV_PORT_ACTIVE; sleep_ms(100)) {
      NEED(ibv_query_port(a.context, 1, &port) == 0);
    }
    NEED(a.move_to(IBV_QPS_RESET) == 0);
    a.to_init();
  });
  pair.connect();
  pair.exchange(3);
}

}  // namespace
}  // namespace cases
