// What the cases of field_cases share.
#pragma once

#include <cstdio>

#include "case.hpp"
#include "pair.hpp"

namespace cases {

// The value that causes the fault, or under --fixed the one that works.
template <class T>
T faulty_or(T faulty, T right) {
  return options.fixed ? right : faulty;
}

// The ends of with-router, on addresses that the router forwards.
constexpr Setup routed_a{.device = "rxe_a", .gid = 2};
constexpr Setup routed_b{.device = "rxe_b", .gid = 2};

// A request that is meant to fail does so soon, and its control has time for a busy guest.
inline void impatient_unless_fixed(ibv_qp_attr& attr) {
  if (!options.fixed) impatient(attr);
}

inline void send_message(Pair& pair, uint32_t length = 100) {
  pair.at_b([&](End& b) { b.receive(length); });
  pair.at_a([&](End& a) {
    a.send(length);
    a.reap();
  });
}

inline void write_and_reap(End& end) {
  end.post(end.request(IBV_WR_RDMA_WRITE, 4096));
  end.reap();
}

}  // namespace cases
