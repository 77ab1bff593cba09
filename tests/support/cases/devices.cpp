// Finding and opening a device, and the descriptors that it takes.
#include <rdma/rdma_cma.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

#include "case.hpp"
#include "cm.hpp"
#include "end.hpp"

namespace cases {
namespace {

constexpr char verbs_node[] = "/dev/infiniband/uverbs0";
constexpr char cm_node[] = "/dev/infiniband/rdma_cm";

// Gives the verbs node a mode, and goes on as a user who does not own it.
void restrict_node(mode_t mode, bool with_udev_link = false) {
  open_device();  // The trace is made at the first RDMA call, while its folder can still be written.
  const dev_t verbs = node_number(verbs_node);
  const dev_t cm = node_number(cm_node);
  replace_dev();
  make_node(verbs_node, mode, verbs);
  make_node(cm_node, 0666, cm);
  if (with_udev_link) {
    const std::string link = "/dev/char/" + std::to_string(major(verbs)) + ":" + std::to_string(minor(verbs));
    NEED(mkdir("/dev/char", 0755) == 0 && symlink(verbs_node, link.c_str()) == 0);
  }
  become_nobody();
}

void open_first_device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  if (!devices || !devices[0]) {
    puts("no RDMA device found");
  } else if (!ibv_open_device(devices[0])) {
    perror("ibv_open_device");
  } else {
    puts("opened");
  }
}

CASE(open_forbidden) {
  restrict_node(0600);
  open_first_device();
}

// With udev's link in place the library's second try fails as its first did, so the error keeps its name.
CASE(open_forbidden_plainly) {
  restrict_node(0600, true);
  open_first_device();
}

CASE(cm_resolve_forbidden) {
  restrict_node(0600);
  rdma_cm_id* id = make_id();
  if (rdma_resolve_addr(id, nullptr, Endpoint(7471), resolve_timeout_ms)) perror("rdma_resolve_addr");
}

CASE(ok_open_as_nobody) {
  restrict_node(0666);
  open_first_device();
}

CASE(node_missing) {
  hide_folder("/dev/infiniband");
  open_first_device();
}

CASE(provider_missing) {
  hide_folder("/etc/libibverbs.d");
  open_first_device();
}

CASE(cm_out_of_fds) {
  set_limit(RLIMIT_NOFILE, 32);
  rdma_cm_id* id = nullptr;
  while (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0) continue;
  perror("rdma_create_id");
}

std::vector<ibv_comp_channel*> use_up_descriptors(ibv_context* context) {
  set_limit(RLIMIT_NOFILE, 32);
  std::vector<ibv_comp_channel*> channels;
  while (ibv_comp_channel* channel = ibv_create_comp_channel(context)) channels.push_back(channel);
  perror("ibv_create_comp_channel");
  return channels;
}

CASE(channels_out_of_fds) { use_up_descriptors(open_device()); }

CASE(ok_descriptor_freed) {
  ibv_context* context = open_device();
  NEED(ibv_destroy_comp_channel(use_up_descriptors(context).back()) == 0);
  NEED(ibv_create_comp_channel(context));
}

CASE(ok_ids_share_a_channel) {
  set_limit(RLIMIT_NOFILE, 32);
  rdma_event_channel* channel = rdma_create_event_channel();
  NEED(channel);
  for (int i = 0; i < 40; ++i) make_id(channel);
}

// The probes that NCCL makes at start-up.
CASE(ok_feature_probes) {
  End end;
  NEED(!ibv_reg_dmabuf_mr(end.pd, 0, 0, 0, -1, 0));
  ibv_ece ece{};
  NEED(ibv_query_ece(end.qp, &ece) == EOPNOTSUPP);
  end.connect();
  end.post(end.request(IBV_WR_RDMA_WRITE, 8));
  end.succeed();
}

}  // namespace
}  // namespace cases
