// Faults reproduced from public bug reports. Each comment gives the report and the cause that is reproduced.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "cm.hpp"
#include "field.hpp"

namespace cases {
namespace {

[[noreturn]] void give_up(const char* call) {
  perror(call);
  exit(1);
}

rdma_cm_id* listener_with_backlog(int backlog) {
  rdma_cm_id* listener = make_id_with_channel();
  bind_any_port(listener);
  NEED(rdma_listen(listener, backlog) == 0);
  return listener;
}

// An id with a channel and a QP, ready for rdma_connect.
rdma_cm_id* client_of(rdma_cm_id* listener) {
  rdma_cm_id* id = make_id_with_channel();
  NEED(rdma_resolve_addr(id, nullptr, Endpoint(ntohs(rdma_get_src_port(listener))), resolve_timeout_ms) == 0);
  expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
  NEED(rdma_resolve_route(id, resolve_timeout_ms) == 0);
  expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
  NEED(try_create_qp(id) == 0);
  return id;
}

rdma_cm_id* accept_next(rdma_cm_id* listener, rdma_conn_param param = {}) {
  rdma_cm_id* id = expect(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
  NEED(try_create_qp(id) == 0 && rdma_accept(id, &param) == 0);
  return id;
}

// https://github.com/kvcache-ai/Mooncake/issues/3639
// After ibv_fork_init each registration splits a mapping, until vm.max_map_count is reached. Changes a sysctl.
CASE(registrations_split_mappings) {
  constexpr size_t page = 4096;
  constexpr size_t count = 300;
  if (!options.fixed) NEED(ibv_fork_init() == 0);
  End end;
  auto* pool =
      static_cast<char*>(mmap(nullptr, 2 * count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const auto set_most_mappings = [](int most) { NEED(std::ofstream("/proc/sys/vm/max_map_count") << most); };
  set_most_mappings(500);
  size_t done = 0;
  while (done < count && ibv_reg_mr(end.pd, pool + 2 * done * page, page, all_access) != nullptr) ++done;
  const int error = errno;
  set_most_mappings(65530);
  errno = error;
  if (done < count) give_up("ibv_reg_mr");
}

// https://github.com/NVIDIA/nccl/issues/1333
// The address behind the GID is taken away and given back under a running job, at another index. Needs with-wire.
CASE(gid_index_moves) {
  Pair pair({.device = "rxe_a"}, {.device = "rxe_b"});
  pair.connect(impatient_unless_fixed);
  pair.exchange(3);
  pair.at_a([](End&) {
    shell(faulty_or("ip address delete 198.51.100.1/24 dev wire_a && ip address add 198.51.100.1/24 dev wire_a",
                    "ip address add 203.0.113.1/24 dev wire_a"));
    sleep_ms(300);
  });
  send_message(pair);
}

// https://github.com/ovis-hpc/ldms/pull/2259
// A connection request carries at most 56 bytes of private data.
CASE(private_data_too_long) {
  rdma_cm_id* listener = listener_with_backlog(4);
  rdma_cm_id* id = client_of(listener);
  const std::array<char, 64> greeting{};
  rdma_conn_param param{};
  param.private_data = greeting.data();
  param.private_data_len = faulty_or(64, 56);
  if (rdma_connect(id, &param) != 0) give_up("rdma_connect");
  accept_next(listener);
  expect(id, RDMA_CM_EVENT_ESTABLISHED);
}

// https://github.com/spdk/spdk/issues/2429
// The client's rnr_retry comes from the server's rdma_accept, which leaves it 0, whatever the client asked for.
CASE(accept_leaves_rnr_retry_0) {
  rdma_cm_id* listener = listener_with_backlog(4);
  rdma_cm_id* client = client_of(listener);
  rdma_conn_param param{};
  param.retry_count = param.rnr_retry_count = 7;
  NEED(rdma_connect(client, &param) == 0);
  param.rnr_retry_count = faulty_or(0, 7);
  rdma_cm_id* server = accept_next(listener, param);
  expect(client, RDMA_CM_EVENT_ESTABLISHED);
  ibv_send_wr send{};
  send.wr_id = send_id;
  send.opcode = IBV_WR_SEND;
  send.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* bad_send = nullptr;
  NEED(ibv_post_send(client->qp, &send, &bad_send) == 0);
  sleep_ms(300);
  ibv_recv_wr receive{receive_id, nullptr, nullptr, 0};
  ibv_recv_wr* bad_receive = nullptr;
  NEED(ibv_post_recv(server->qp, &receive, &bad_receive) == 0);
  ibv_wc wc{};
  while (ibv_poll_cq(client->send_cq, 1, &wc) == 0) sleep_ms(10);
  print(wc);
}

// https://github.com/w180112/RDMA-example/issues/3
// The buffer's address passes through htonl and ntohl, and loses its upper half.
CASE(remote_address_cut_to_32_bits) {
  Pair pair;
  pair.connect();
  pair.at_a([](End& a) {
    if (!options.fixed) a.peer.buffer = ntohl(htonl(a.peer.buffer));
    write_and_reap(a);
  });
}

// https://github.com/chimera-nas/libevpl/pull/89
// The peer registers its buffer on each device, and hands out the rkey of the wrong one. Needs with-router.
CASE(rkey_of_other_device) {
  Pair pair(routed_a, routed_b);
  pair.connect();
  pair.at_b([](End& b) {
    ibv_mr* other = ibv_reg_mr(ibv_alloc_pd(open_device()), b.buffer, buffer_size, all_access);
    NEED(other && other->rkey != b.mr->rkey);
    if (!options.fixed) b.mr = other;
  });
  pair.at_a(write_and_reap);
}

// https://github.com/spdk/spdk/issues/1184
// The device is removed under a listening target. The control removes another one.
CASE(device_removed) {
  shell(
      "ip link add spare type dummy && ip address add 192.0.2.129/25 dev spare && ip link set spare up && "
      "rdma link add rxe_spare type rxe netdev spare");
  rdma_cm_id* listener = make_id_with_channel();
  NEED(rdma_bind_addr(listener, Endpoint(0, faulty_or("192.0.2.129", "192.0.2.1"))) == 0);
  NEED(rdma_listen(listener, 4) == 0);
  shell("ip link delete spare &");  // It ends only once no process has the device open.
  if (options.fixed) return sleep_ms(300);
  expect(listener, RDMA_CM_EVENT_DEVICE_REMOVAL);
  exit(1);
}

// https://github.com/meta-pytorch/monarch/pull/2219
// Two layers each destroy the same CQ.
CASE(cq_destroyed_twice) {
  End end;
  NEED(ibv_destroy_qp(end.qp) == 0 && ibv_destroy_cq(end.cq) == 0);
  kill_after_ms(20'000);
  if (!options.fixed) report("ibv_destroy_cq", ibv_destroy_cq(end.cq));
}

// https://github.com/Li-Weihang/python_rdma_test/issues/1
// Writes vanish from the size at which a packet passes 1500 bytes. The report names no cause; this reproduces the
// likely one, a hop with a smaller MTU than the two ports. Needs with-router, and changes the router.
CASE(network_drops_large_packets) {
  shell(faulty_or("ip -n router link set side_a mtu 600", "ip -n router link set side_a mtu 1500"));
  Pair pair(routed_a, routed_b);
  pair.connect(impatient_unless_fixed);
  pair.exchange(3);
  pair.at_a(write_and_reap);
}

// https://github.com/apache/brpc/issues/1183
// The PD is made on a configured device, and the address resolves to another. Needs with-router.
CASE(pd_of_other_device) {
  rdma_cm_id* id = resolved_id(7502);
  ibv_pd* pd = ibv_alloc_pd(faulty_or(open_device("rxe_b"), id->verbs));
  ibv_qp_init_attr attr{};
  attr.qp_type = IBV_QPT_RC;
  attr.cap = {16, 16, 1, 1, 0};
  if (rdma_create_qp(id, pd, &attr) != 0) give_up("rdma_create_qp");
}

// https://github.com/spdk/spdk/issues/903
// A QP is destroyed while its completions are still in the CQ, and the program aborts on a qp_num that it does not
// know.
CASE(completion_after_destroy) {
  Pair pair({.srq = true}, {});
  pair.connect();
  pair.at_a([](End& a) { a.receive(100); });
  pair.at_b([](End& b) {
    b.send(100);
    b.succeed();
  });
  pair.at_a([](End& a) {
    if (options.fixed) a.succeed();
    NEED(ibv_destroy_qp(a.qp) == 0);
    if (ibv_wc wc{}; a.poll(wc)) abort();
  });
}

// https://github.com/pmem/rpma/pull/101
// A synchronous rdma_connect consumes ESTABLISHED. The id is then moved to a channel, and the event is awaited there.
CASE(migrate_after_connect) {
  std::array<int, 2> ready{};
  uint16_t port = 0;
  NEED(pipe(ready.data()) == 0);
  if (fork() == 0) {
    rdma_cm_id* listener = listener_with_backlog(1);
    port = ntohs(rdma_get_src_port(listener));
    NEED(write(ready[1], &port, sizeof port) == sizeof port);
    accept_next(listener);
    expect(listener, RDMA_CM_EVENT_ESTABLISHED);
    expect(listener, RDMA_CM_EVENT_DISCONNECTED);
    exit(0);
  }
  NEED(read(ready[0], &port, sizeof port) == sizeof port);
  rdma_cm_id* id = resolved_id(port);
  rdma_event_channel* channel = rdma_create_event_channel();
  if (options.fixed) NEED(rdma_migrate_id(id, channel) == 0);
  NEED(try_create_qp(id) == 0 && rdma_connect(id, nullptr) == 0);
  if (!options.fixed) {
    NEED(rdma_migrate_id(id, channel) == 0);
    alarm(3);
  }
  expect(id, RDMA_CM_EVENT_ESTABLISHED);
  sleep_ms(300);
  NEED(rdma_disconnect(id) == 0);
}

// https://github.com/chimera-nas/chimera/issues/950
// Each chunk of a reply is written to the first of the peer's buffers, and the program finds its data wrong.
CASE(chunks_written_to_one_place) {
  Pair pair;
  pair.connect();
  pair.at_a([](End& a) {
    for (uint64_t chunk = 0; chunk < 4; ++chunk) {
      Request write = a.request(IBV_WR_RDMA_WRITE, 1024, send_id + chunk);
      write.sges.front().addr += chunk * 1024;
      write.wr.wr.rdma.remote_addr += options.fixed ? chunk * 1024 : 0;
      a.post(write);
    }
    a.succeed(4);
  });
  if (!options.fixed) exit(1);
}

// https://github.com/bytedance/InfiniStore/pull/160
// Eight reads are kept posted, and max_rd_atomic lets one be in flight.
CASE(one_read_at_a_time) {
  const auto set_depth = [](ibv_qp_attr& attr) { attr.max_rd_atomic = attr.max_dest_rd_atomic = faulty_or(1, 8); };
  Pair pair;
  pair.connect(set_depth, set_depth);
  pair.at_a([](End& a) {
    for (uint64_t read = 0; read < 64; ++read) {
      Request request = a.request(IBV_WR_RDMA_READ, 512);
      request.sges.front().addr += read % 8 * 512;
      a.post(request);
      if (read % 8 == 7) a.succeed(8);
    }
  });
}

// https://github.com/openvstorage/volumedriver/issues/184
// More clients connect at once than the listener's backlog holds.
CASE(backlog_too_small) {
  rdma_cm_id* listener = listener_with_backlog(faulty_or(2, 8));
  const std::array clients = {client_of(listener), client_of(listener), client_of(listener)};
  for (rdma_cm_id* client : clients) {
    NEED(rdma_connect(client, nullptr) == 0);
    sleep_ms(100);
  }
  if (!options.fixed) {
    expect(clients.back(), RDMA_CM_EVENT_UNREACHABLE);
    exit(1);
  }
  for (rdma_cm_id* client : clients) {
    accept_next(listener);
    expect(client, RDMA_CM_EVENT_ESTABLISHED);
  }
}

}  // namespace
}  // namespace cases
