// Waiting for events, and acknowledging them.
#include <cstdio>

#include "case.hpp"
#include "pair.hpp"

namespace cases {
namespace {

constexpr Setup with_channel{.channel = true};

void arm(End& end) { NEED(ibv_req_notify_cq(end.cq, 0) == 0); }
void write(End& end, uint64_t id = send_id) { end.post(end.request(IBV_WR_RDMA_WRITE, 8, id)); }

void await_cq_event(End& end) {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  puts("waiting for an event");
  NEED(ibv_get_cq_event(end.channel, &cq, &context) == 0);
}

void destroy_qp(End& end) {
  puts("destroying");
  NEED(ibv_destroy_qp(end.qp) == 0);
  end.qp = nullptr;
}

CASE(unacked_cq_event) {
  Pair pair(with_channel, {});
  pair.connect();
  pair.hang_at_a([](End& a) {
    arm(a);
    write(a);
    await_cq_event(a);
    destroy_qp(a);
    ibv_destroy_cq(a.cq);
  });
}

// Acknowledging takes a lock, so programs are advised to do it for many events at once.
CASE(ok_acks_at_the_end) {
  Pair pair(with_channel, {});
  pair.connect();
  pair.at_a([](End& a) {
    for (int i = 0; i < 3; ++i) {
      arm(a);
      write(a);
      await_cq_event(a);
      a.succeed();
    }
    destroy_qp(a);
    ibv_ack_cq_events(a.cq, 3);
    NEED(ibv_destroy_cq(a.cq) == 0);
  });
}

// Brings about an async event that is no error, on a's SRQ.
ibv_async_event reach_srq_limit(Pair& pair) {
  ibv_async_event event{};
  pair.connect();
  pair.at_a([](End& a) {
    a.receive(100);
    ibv_srq_attr attr{0, 0, 1};
    NEED(ibv_modify_srq(a.srq, &attr, IBV_SRQ_LIMIT) == 0);
  });
  pair.at_b([](End& b) {
    b.send(100);
    b.succeed();
  });
  pair.at_a([&](End& a) {
    a.succeed();
    NEED(ibv_get_async_event(a.context, &event) == 0);
    puts(ibv_event_type_str(event.event_type));
    destroy_qp(a);
  });
  return event;
}

CASE(unacked_async_event) {
  Pair pair({.srq = true}, {});
  reach_srq_limit(pair);
  pair.hang_at_a([](End& a) { ibv_destroy_srq(a.srq); });
}

CASE(ok_acks_async_event) {
  Pair pair({.srq = true}, {});
  ibv_async_event event = reach_srq_limit(pair);
  pair.at_a([&](End& a) {
    ibv_ack_async_event(&event);
    NEED(ibv_destroy_srq(a.srq) == 0);
  });
}

// Only completions that arrive after the CQ is armed raise an event.
void arm_too_late(End& end) {
  write(end);
  sleep_ms(500);
  arm(end);
}

CASE(armed_too_late) {
  Pair pair(with_channel, {});
  pair.connect();
  pair.hang_at_a([](End& a) {
    arm_too_late(a);
    await_cq_event(a);
  });
}

CASE(not_armed_again) {
  Pair pair(with_channel, {});
  pair.connect();
  pair.hang_at_a([](End& a) {
    arm(a);
    write(a, send_id - 1);
    await_cq_event(a);
    ibv_ack_cq_events(a.cq, 1);
    a.succeed();
    write(a);
    await_cq_event(a);
  });
}

CASE(ok_polls_after_arming) {
  Pair pair(with_channel, {});
  pair.connect();
  pair.at_a([](End& a) {
    arm_too_late(a);
    a.succeed();
    write(a);
    await_cq_event(a);
    ibv_ack_cq_events(a.cq, 1);
    a.reap();
  });
}

CASE(blocks_on_silent_peer) {
  Pair pair(with_channel, {});
  pair.connect();
  pair.exchange(3);
  pair.hang_at_a([](End& a) {
    a.receive(100);
    arm(a);
    a.find_nothing();
    await_cq_event(a);
  });
}

}  // namespace
}  // namespace cases
