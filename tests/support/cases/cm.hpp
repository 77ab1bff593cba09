// What the cases that use rdma_cm share.
#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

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

}  // namespace cases
