// Queues that fill up or run dry, and requests that do not fit their QP.
#include <cstdio>

#include "case.hpp"
#include "pair.hpp"

namespace cases {
namespace {

// The peer has no receives, so nothing leaves the queue.
void fill_send_queue(End& end, unsigned flags = IBV_SEND_SIGNALED) {
  for (uint64_t id = send_id;; ++id) {
    Request request = end.request(IBV_WR_SEND, 8, id);
    request.wr.send_flags = flags;
    if (const int error = end.try_post(request)) {
      perror("post");
      return tell("returned", error);
    }
  }
}

CASE(send_queue_full) {
  Pair pair;
  pair.connect(retry_rnr_for_ever, retry_rnr_for_ever);
  pair.at_a([](End& a) { fill_send_queue(a); });
}

// Hardware keeps the slot of an unsignalled request until a later completion. rxe frees it on the acknowledgement, so
// here too the peer has to hold the requests up.
CASE(send_queue_unsignalled) {
  Pair pair;
  pair.connect(retry_rnr_for_ever, retry_rnr_for_ever);
  pair.at_a([](End& a) { fill_send_queue(a, 0); });
}

CASE(ok_retries_on_full_queue) {
  Pair pair;
  pair.connect(retry_rnr_for_ever, retry_rnr_for_ever);
  pair.at_a([](End& a) { fill_send_queue(a); });
  pair.at_b([](End& b) {
    for (uint32_t i = 0; i < queue_depth; ++i) b.receive(8);
    b.succeed(queue_depth);
    b.receive(8);
  });
  pair.at_a([](End& a) {
    a.succeed(queue_depth);
    a.send(8, send_id + queue_depth);
    a.reap();
  });
  pair.at_b([](End& b) { b.reap(); });
}

// Far more requests than the CQ holds, with one wr_id for all, but few of them signalled.
CASE(ok_signals_one_in_five) {
  Pair pair({.cqe = 3}, {});
  pair.connect();
  pair.at_a([](End& a) {
    for (int i = 1; i <= 60; ++i) {
      Request request = a.request(IBV_WR_RDMA_WRITE, 8);
      if (i % 5 != 0) request.wr.send_flags = 0;
      a.post(request);
      if (i % 5 == 0) a.succeed();
    }
  });
}

void post_receives(const Setup& setup, uint32_t count) {
  End end(setup);
  for (uint32_t i = 0; i < count; ++i) report("receive", end.try_receive(end.sge(64), receive_id + i));
}

CASE(receive_queue_full) { post_receives({}, queue_depth + 1); }
CASE(srq_full) { post_receives({.srq = true}, queue_depth + 1); }
CASE(ok_receive_queue_just_full) { post_receives({}, queue_depth); }

void send_to_no_receive(const Setup& receiver) {
  Pair pair({}, receiver);
  pair.connect();
  pair.at_a([](End& a) {
    a.send(100);
    a.reap();
  });
}

CASE(no_receive_posted) { send_to_no_receive({}); }
CASE(no_receive_in_srq) { send_to_no_receive({.srq = true}); }

CASE(rnr_for_ever) {
  Pair pair;
  pair.connect(retry_rnr_for_ever, retry_rnr_for_ever);
  pair.hang_at_a([](End& a) {
    a.send(100);
    a.spin();
  });
}

CASE(ok_receive_just_in_time) {
  Pair pair;
  pair.connect(retry_rnr_for_ever, retry_rnr_for_ever);
  pair.at_a([](End& a) {
    a.send(100);
    a.find_nothing();
  });
  pair.at_b([](End& b) {
    b.receive(100);
    b.reap();
  });
  pair.at_a([](End& a) { a.reap(); });
}

CASE(cq_overrun) {
  Pair pair({.cqe = 3}, {});
  pair.connect();
  pair.at_a([](End& a) {
    for (int i = 0; i < 10; ++i) a.post(a.request(IBV_WR_RDMA_WRITE, 8, send_id + i));
    ibv_async_event event{};
    NEED(ibv_get_async_event(a.context, &event) == 0);
    puts(ibv_event_type_str(event.event_type));
    ibv_ack_async_event(&event);
  });
}

CASE(ok_cq_just_full) {
  Pair pair({.cqe = 3}, {});
  pair.connect();
  pair.at_a([](End& a) {
    for (int i = 0; i < 3; ++i) a.post(a.request(IBV_WR_RDMA_WRITE, 8, send_id + i));
    sleep_ms(200);
    a.succeed(3);
  });
}

// The QP's state

CASE(send_in_init) {
  End end;
  tell_hex("qp", end.qp->qp_num);
  report("post", end.try_post(end.request(IBV_WR_SEND, 100)));
  end.find_nothing();
}

CASE(send_in_rtr) {
  End end;
  tell_hex("qp", end.qp->qp_num);
  ibv_qp_attr attr = end.path();
  NEED(ibv_modify_qp(end.qp, &attr, rtr_mask) == 0);
  report("post", end.try_post(end.request(IBV_WR_SEND, 100)));
  end.find_nothing();
}

CASE(receive_in_reset) {
  End end;
  tell_hex("qp", end.qp->qp_num);
  NEED(end.move_to(IBV_QPS_RESET) == 0);
  report("receive", end.try_receive(end.sge(100)));
}

CASE(ok_receive_in_init) {
  Pair pair;
  pair.at_b([](End& b) { b.receive(100); });
  pair.connect();
  pair.at_a([](End& a) {
    a.send(100);
    a.reap();
  });
  pair.at_b([](End& b) { b.reap(); });
}

// The usual drain: move to the error state, post a marker, and poll until it comes back.
CASE(ok_drains) {
  Pair pair;
  pair.connect();
  pair.exchange(3);
  pair.at_a([](End& a) {
    for (int i = 0; i < 4; ++i) a.receive(100, receive_id + i);
    NEED(a.move_to(IBV_QPS_ERR) == 0);
    a.send(0);
    a.reap(5);
    NEED(ibv_destroy_qp(a.qp) == 0);
    a.qp = nullptr;
  });
}

// The shape of a request

void post_changed(ibv_wr_opcode opcode, uint32_t length, const std::function<void(Request&)>& change) {
  Pair pair;
  pair.connect();
  pair.at_a([&](End& a) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr made{};
    NEED(ibv_query_qp(a.qp, &attr, IBV_QP_CAP, &made) == 0);
    tell("max_send_sge", made.cap.max_send_sge);
    tell("max_inline_data", made.cap.max_inline_data);
    Request request = a.request(opcode, length);
    change(request);
    const int error = a.try_post(request);
    report("post", error);
    if (!error) a.reap();
  });
}

void make_inline(Request& request) { request.wr.send_flags |= IBV_SEND_INLINE; }

CASE(too_many_sges) {
  post_changed(IBV_WR_RDMA_WRITE, 8, [](Request& request) { request.sges.resize(19, request.sges[0]); });
}

CASE(inline_too_long) { post_changed(IBV_WR_RDMA_WRITE, 600, make_inline); }

CASE(atomic_misaligned) {
  post_changed(IBV_WR_ATOMIC_FETCH_AND_ADD, 8,
               [](Request& request) { tell_hex("address", request.wr.wr.atomic.remote_addr += 3); });
}

CASE(ok_inline_at_limit) { post_changed(IBV_WR_RDMA_WRITE, 32, make_inline); }

CASE(ok_sges_at_limit) {
  post_changed(IBV_WR_RDMA_WRITE, 8, [](Request& request) { request.sges.resize(2, request.sges[0]); });
}

}  // namespace
}  // namespace cases
