// Objects that are used when they no longer can be, that never came to be, or that are never destroyed.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "field.hpp"

namespace cases {
namespace {

CASE(post_after_destroy) {
  End end;
  end.connect();
  write_and_reap(end);
  kill_after_ms(20'000);
  if (!options.fixed) std::thread([&] { NEED(ibv_destroy_qp(end.qp) == 0); }).join();
  write_and_reap(end);
}

// The control destroys a QP too, and the next one is likely to get its address.
CASE(modify_after_destroy) {
  End end;
  ibv_qp_init_attr request = end.qp_request();
  NEED(ibv_destroy_qp(end.qp) == 0);
  if (options.fixed) NEED(end.qp = ibv_create_qp(end.pd, &request));
  kill_after_ms(20'000);
  report("ibv_modify_qp", end.move_to(IBV_QPS_RESET));
}

// The child goes on, as after daemon(). The parent stays only so that the test can wait for both.
void go_on_in_child() {
  const pid_t child = fork();
  NEED(child >= 0);
  if (child == 0) return tell("child_pid", getpid());
  NEED(waitpid(child, nullptr, 0) == child);
  _exit(0);
}

void write_after(void (*change)()) {
  if (options.fixed) change();
  End end;
  end.connect();
  if (!options.fixed) change();
  const int error = end.try_post(end.request(IBV_WR_RDMA_WRITE, 64));
  report("ibv_post_send", error);
  if (error != 0) exit(1);
  end.reap();
}

CASE(fork_after_open) { write_after(go_on_in_child); }
CASE(user_changed_after_open) { write_after(become_nobody); }

// Soft-RoCE refuses a child's sends, but its receives go through shared memory, as all requests do on a card.
CASE(overrun_of_inherited_mr) {
  End end;
  end.connect();
  int posted[2];
  NEED(pipe(posted) == 0);
  char byte = 0;
  if (fork() == 0) {
    tell("child_pid", getpid());
    end.buffer += buffer_size - faulty_or(36, 100);
    end.receive(100);
    NEED(write(posted[1], &byte, 1) == 1);
    end.reap();
    exit(0);
  }
  NEED(read(posted[0], &byte, 1) == 1);
  Request request = end.request(IBV_WR_SEND, 100);
  request.wr.send_flags = 0;
  end.post(request);
  wait(nullptr);
}

ibv_qp* create_qp_with_tso(const End& end) {
  ibv_qp_init_attr_ex attr{};
  attr.send_cq = attr.recv_cq = end.cq;
  attr.qp_type = IBV_QPT_RC;
  attr.cap = {8, 8, 1, 1, 0};
  attr.pd = end.pd;
  attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.send_ops_flags = IBV_QP_EX_WITH_SEND | faulty_or<int>(IBV_QP_EX_WITH_TSO, 0);
  return ibv_create_qp_ex(end.context, &attr);
}

CASE(null_qp_ex) { NEED(ibv_qp_to_qp_ex(create_qp_with_tso(End()))); }

CASE(abort_on_missing_timestamps) {
  ibv_cq_init_attr_ex attr{};
  attr.cqe = 16;
  attr.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | faulty_or<int>(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0);
  if (ibv_create_cq_ex(open_device(), &attr) == nullptr) abort();
}

// Evicted QPs are put in the error state and never destroyed, until the quota of the process's cgroup is spent.
CASE(qp_leak) {
  shell(
      "cd /sys/fs/cgroup && { [ -e cgroup.procs ] || mount -t cgroup2 none .; } && cd /sys/fs/cgroup && "
      "echo +rdma >cgroup.subtree_control && mkdir -p quota && echo rxe0 hca_object=43 >quota/rdma.max && "
      "echo $PPID >quota/cgroup.procs");
  End end;
  ibv_qp_init_attr request = end.qp_request();
  for (int i = 0; i < 80; ++i) {
    NEED(end.move_to(IBV_QPS_ERR) == 0);
    if (options.fixed) NEED(ibv_destroy_qp(end.qp) == 0);
    end.qp = ibv_create_qp(end.pd, &request);
    if (end.qp == nullptr) {
      perror("ibv_create_qp");
      exit(1);
    }
    end.to_init();
  }
}

}  // namespace
}  // namespace cases
