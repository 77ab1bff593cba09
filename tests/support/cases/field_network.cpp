// The wrong address among a port's several, and links that do not carry what they are given.
#include "field.hpp"

namespace cases {
namespace {

// Only a goes to RTR, where the kernel looks up the peer's address.
void try_to_connect(Pair& pair) {
  pair.at_a([](End& a) {
    ibv_qp_attr attr = a.path();
    report("ibv_modify_qp", ibv_modify_qp(a.qp, &attr, rtr_mask));
  });
}

Pair routed_pair(int gid) {
  return Pair({.device = "rxe_a", .gid = faulty_or(gid, 2)}, {.device = "rxe_b", .gid = faulty_or(gid, 2)});
}

// These need with-router.

void send_from_gid(int gid) {
  Pair pair = routed_pair(gid);
  pair.connect(impatient_unless_fixed);
  send_message(pair);
}

CASE(unrouted_gid) { send_from_gid(1); }
CASE(gid_tables_in_different_orders) { send_from_gid(3); }

CASE(link_local_gid) {
  Pair pair = routed_pair(0);
  try_to_connect(pair);
}

CASE(path_mtu_above_port) {
  const auto change = [](ibv_qp_attr& attr) {
    impatient_unless_fixed(attr);
    attr.path_mtu = faulty_or(IBV_MTU_4096, IBV_MTU_1024);
  };
  Pair pair(routed_a, routed_b);
  pair.connect(change, change);
  pair.at_a(write_and_reap);
}

// Side b hands out a bad GID, and never gets as far as using it.

void connect_to_gid(int gid) {
  Pair pair({}, {.gid = faulty_or(gid, gid_index)});
  try_to_connect(pair);
}

CASE(peer_reads_empty_gid) { connect_to_gid(7); }
CASE(peer_reads_link_local_gid) { connect_to_gid(0); }

// These need with-wire.

CASE(both_addresses_on_one_host) {
  if (!options.fixed) shell("for end in a b; do echo 0 >/proc/sys/net/ipv4/conf/wire_$end/accept_local; done");
  Pair pair({.device = "rxe_a"}, {.device = "rxe_b"});
  try_to_connect(pair);
}

// The link is back by the time the failure is polled. The control has nothing under way meanwhile.
CASE(link_flaps) {
  Pair pair({.device = "rxe_a"}, {.device = "rxe_b"});
  pair.connect(impatient_unless_fixed);
  pair.exchange(3);
  pair.at_a([](End& a) {
    shell("ip link set wire_b down");
    if (!options.fixed) a.post(a.request(IBV_WR_RDMA_WRITE, 64));
    sleep_ms(1000);
    shell("ip link set wire_b up");
    for (ibv_port_attr port{}; port.state != IBV_PORT_ACTIVE; sleep_ms(100))
      NEED(ibv_query_port(a.context, 1, &port) == 0);
    if (!options.fixed) a.reap();
  });
}

}  // namespace
}  // namespace cases
