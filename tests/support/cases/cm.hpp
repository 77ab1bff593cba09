// What the cases that use rdma_cm share.
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <cstdio>

#include "host.hpp"

namespace cases {

constexpr int resolve_timeout_ms = 2000;

class Endpoint {
 public:
  explicit Endpoint(uint16_t port, const char* host = "192.0.2.1") {
    address_.sin_family = AF_INET;
    address_.sin_port = htons(port);
    NEED(inet_pton(AF_INET, host, &address_.sin_addr) == 1);
  }

  operator sockaddr*() { return reinterpret_cast<sockaddr*>(&address_); }

 private:
  sockaddr_in address_{};
};

// With no channel, calls on the id wait for their own events.
inline rdma_cm_id* make_id(rdma_event_channel* channel = nullptr, rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = nullptr;
  NEED(rdma_create_id(channel, &id, nullptr, space) == 0);
  return id;
}

inline int try_create_qp(rdma_cm_id* id, uint32_t max_send_sge = 1) {
  ibv_qp_init_attr attr{};
  attr.qp_type = id->qp_type;
  attr.cap = {16, 16, max_send_sge, 1, 0};
  return rdma_create_qp(id, nullptr, &attr);
}

inline rdma_cm_id* make_id_with_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  NEED(channel);
  return make_id(channel);
}

// Takes, prints and acknowledges the next event, and returns the id that it is about.
inline rdma_cm_id* expect(rdma_cm_id* id, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  NEED(rdma_get_cm_event(id->channel, &event) == 0);
  printf("%s, status %d\n", rdma_event_str(event->event), event->status);
  NEED(event->event == type);
  rdma_cm_id* subject = event->id;
  NEED(rdma_ack_cm_event(event) == 0);
  return subject;
}

inline rdma_cm_id* resolved_id(uint16_t port, rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = make_id(nullptr, space);
  NEED(rdma_resolve_addr(id, nullptr, Endpoint(port), resolve_timeout_ms) == 0);
  NEED(rdma_resolve_route(id, resolve_timeout_ms) == 0);
  return id;
}

// The kernel picks the port, so that cases can run side by side.
inline uint16_t bind_any_port(rdma_cm_id* id) {
  NEED(rdma_bind_addr(id, Endpoint(0)) == 0);
  const uint16_t port = ntohs(rdma_get_src_port(id));
  tell("port", port);
  return port;
}

}  // namespace cases
