/* A host that installs a seccomp filter after its set-up. The filter kills it for any system call but the few that the
 * host and the stand-in libraries make themselves. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loop.h"

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* The tracer's state for so many threads needs more memory than it starts with. */
enum { THREADS = 300 };

/* Past libc, so that the tracer cannot know of it. */
static long bare_prctl(long option, long mode, const void* filter) {
#if defined(__x86_64__)
  long result = SYS_prctl;
  __asm__ volatile("syscall" : "+a"(result) : "D"(option), "S"(mode), "d"(filter) : "rcx", "r11", "memory");
  return result;
#else
  register long result __asm__("x0") = option;
  register long second __asm__("x1") = mode;
  register const void* third __asm__("x2") = filter;
  register long call __asm__("x8") = SYS_prctl;
  __asm__ volatile("svc 0" : "+r"(result) : "r"(second), "r"(third), "r"(call) : "memory");
  return result;
#endif
}

/* It holds for the calling thread alone. */
static void enter_sandbox(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                ALLOW(read),
                                ALLOW(write),
                                ALLOW(exit),
                                ALLOW(exit_group),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  NEED(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  NEED(getenv("BARE_PRCTL") ? !bare_prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
                            : !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

/* Returning would have glibc make system calls of its own. */
static void* first_calls_in_sandbox(void* loop) {
  enter_sandbox();
  loop_writes(loop, 1, 10);
  syscall(SYS_exit, 0);
  return NULL;
}

static void wait_for_event(const struct loop* loop) {
  static struct ibv_cq* cq;
  static void* context;
  NEED(!ibv_req_notify_cq(loop->cq, 0) && !loop_post(loop, IBV_WR_RDMA_WRITE, 1));
  NEED(!ibv_get_cq_event(loop->cq->channel, &cq, &context));
  ibv_ack_cq_events(cq, 1);
  await_completion(cq);
}

/* The second request is refused, and bad_wr is not on the stack. */
static void post_bad_chain(const struct loop* loop) {
  static struct ibv_send_wr* bad_wr;
  struct ibv_send_wr garbage = {.sg_list = (struct ibv_sge*)8, .num_sge = 1000, .opcode = IBV_WR_SEND};
  struct ibv_send_wr good = {.next = &garbage, .opcode = IBV_WR_SEND};
  NEED(ibv_post_send(loop->qp, &good, &bad_wr) && bad_wr == &garbage);
}

/* Leaves by exit, or with the argument `_exit` by that. */
int main(int argc, char** argv) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  struct loop spare = loop;
  NEED(loop.cq = ibv_create_cq(loop.context, 2 * LOOP_DEPTH, NULL, ibv_create_comp_channel(loop.context), 0));
  loop_add_qp(&loop, RNR_RETRY_FOR_EVER);
  loop_add_qp(&spare, RNR_RETRY_FOR_EVER);
  puts("set up");
  fflush(stdout);
  for (int i = 0; i < THREADS; i++) {
    pthread_t thread;
    NEED(!pthread_create(&thread, NULL, first_calls_in_sandbox, &loop) && !pthread_join(thread, NULL));
  }
  enter_sandbox();
  loop_writes(&loop, 1, 200000);
  wait_for_event(&loop);
  post_bad_chain(&spare);
  NEED(!loop_post_overrun(&loop, 4242));
  printf("status %d\n", await_completion(loop.cq).status);
  fflush(stdout);
  if (argc > 1) _exit(0);
  return 0;
}
