// The CM events and asynchronous events that report a failure. The recorder, `show --failed` and the diagnosis all
// ask here.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "tracer/api/newer.hpp"

namespace rdmatrace::api {

/// RDMA_CM_EVENT_DISCONNECTED is not among them, whatever its status: it is also how a healthy connection ends.
constexpr bool is_bad_cm_event(int64_t type) {
  switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
    case newer::RDMA_CM_EVENT_ADDRINFO_ERROR: return true;
    default: return false;
  }
}

constexpr bool is_bad_async_event(int64_t type) {
  switch (type) {
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_WQ_FATAL: return true;
    default: return false;
  }
}

}  // namespace rdmatrace::api
