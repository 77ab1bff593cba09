// Crashes, most of them on the NULL of a constructor that failed.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "case.hpp"
#include "end.hpp"

namespace cases {
namespace {

ibv_qp_init_attr oversized_qp(const End& end) {
  ibv_qp_init_attr attr = end.qp_request();
  attr.cap.max_send_wr = 5000000;
  return attr;
}

CASE(null_qp) {
  End end;
  ibv_qp_init_attr attr = oversized_qp(end);
  ibv_qp* qp = ibv_create_qp(end.pd, &attr);
  printf("QPN %u\n", qp->qp_num);
}

CASE(null_mr) {
  End end;
  ibv_mr* mr = ibv_reg_mr(end.pd, end.buffer, buffer_size, int{IBV_ACCESS_REMOTE_WRITE});
  printf("lkey %u\n", mr->lkey);
}

// The crash is inside the library.
CASE(null_cq) {
  ibv_cq* cq = ibv_create_cq(open_device(), 40000, nullptr, nullptr, 0);
  ibv_resize_cq(cq, 16);
}

void announce_crash(int signal_number, siginfo_t* info, void*) {
  dprintf(STDERR_FILENO, "Caught signal %d (Segmentation fault: address not mapped to object at address %p)\n",
          signal_number, info->si_addr);
}

// As in UCX and Open MPI, the host's handler comes first, so the tracer never sees the signal.
CASE(null_qp_with_own_handler) {
  struct sigaction action {};
  action.sa_sigaction = announce_crash;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  NEED(sigaction(SIGSEGV, &action, nullptr) == 0);
  null_qp();
}

CASE(ok_null_is_tested) {
  End end;
  for (ibv_qp_init_attr attr : {oversized_qp(end), end.qp_request()}) {
    if (ibv_qp* qp = ibv_create_qp(end.pd, &attr)) return tell_hex("qp", qp->qp_num);
  }
  NEED(!"a small QP can be made");
}

// A constructor did return NULL, but the crash is far from address 0.
CASE(wild_pointer) {
  ok_null_is_tested();
  *reinterpret_cast<volatile int*>(0x7654321000) = 1;
}

CASE(aborts) {
  End end;
  abort();
}

CASE(ok_terminated) {
  End end;
  raise(SIGTERM);
}

}  // namespace
}  // namespace cases
