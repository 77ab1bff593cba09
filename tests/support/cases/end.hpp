// One healthy end of a connection, which each case then breaks in one way.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "host.hpp"

namespace cases {

constexpr uint32_t buffer_size = 8192;
constexpr uint32_t queue_depth = 15;  // rxe rounds a queue up to a power of two, less one.
constexpr int gid_index = 1;
constexpr uint32_t qkey = 0x1111;
constexpr uint32_t first_psn = 5000;
constexpr uint32_t grh_size = 40;

// Unlike any other number in a finding, so that a test cannot find them there by chance.
constexpr uint64_t send_id = 7001;
constexpr uint64_t receive_id = 8001;

constexpr int all_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr int rtr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int rts_mask =
    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

enum class Api {
  Classic,       // ibv_post_send and ibv_poll_cq
  Extended,      // ibv_wr_* and an extended CQ
  ExtendedBare,  // The same, with a CQ that gives no qp_num or any other optional field.
};

// The API of every End in this process.
inline Api api = Api::Classic;

struct Setup {
  ibv_qp_type type = IBV_QPT_RC;
  const char* device = "rxe0";
  int gid = gid_index;
  int cqe = 64;
  int mr_access = all_access;
  int qp_access = all_access;
  bool channel = false;
  bool srq = false;
};

// What an end tells its peer.
struct Address {
  ibv_gid gid;
  uint32_t qp_num;
  uint32_t rkey;
  uint64_t buffer;
};

struct Request {
  ibv_send_wr wr;
  std::vector<ibv_sge> sges;
};

ibv_context* open_device(const char* name = "rxe0");

// Nothing is destroyed unless a case does so: the trace should end with the fault.
struct End {
  // Makes everything, and leaves the QP in INIT. Until `peer` is set, the end is its own peer.
  explicit End(const Setup& wanted = {});

  Address address() const;
  ibv_qp_init_attr qp_request() const;
  void to_init();
  int move_to(ibv_qp_state state);

  // Attributes for both RTR and RTS.
  ibv_qp_attr path() const;
  void connect(ibv_qp_attr attr);
  void connect() { connect(path()); }

  ibv_sge sge(uint32_t length) const;
  // A signalled request from the start of this end's buffer, to the start of the peer's where that applies.
  Request request(ibv_wr_opcode opcode, uint32_t length, uint64_t id = send_id);

  // The try_ forms return the call's result, and the others need it to succeed.
  int try_post(Request request);
  void post(const Request& request) { NEED(try_post(request) == 0); }
  void send(uint32_t length, uint64_t id = send_id) { post(request(IBV_WR_SEND, length, id)); }
  int try_receive(ibv_sge into, uint64_t id = receive_id);
  void receive(uint32_t length, uint64_t id = receive_id) { NEED(try_receive(sge(length), id) == 0); }

  bool poll(ibv_wc& wc);
  ibv_wc await();
  void reap(int count = 1);     // Awaits completions and prints them.
  void succeed(int count = 1);  // Awaits completions and needs them to succeed.
  void find_nothing();          // Polls for a moment, and prints whatever came.
  [[noreturn]] void spin();     // Polls until the process is killed, and prints whatever comes.

  Setup setup;
  ibv_context* context;
  ibv_pd* pd;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq;
  ibv_cq_ex* cq_ex = nullptr;
  ibv_srq* srq = nullptr;
  ibv_qp* qp;
  ibv_qp_ex* qp_ex = nullptr;
  ibv_ah* ah = nullptr;
  char* buffer;  // Twice as long as its MR, so that an overrun stays in mapped memory.
  ibv_mr* mr;
  ibv_gid gid;
  Address peer;

 private:
  void make_cq();
  void make_qp();
  int post_extended(const Request& request);
};

void print(const ibv_wc& wc);

// Lets a request run out of retries in about a quarter of a second.
void impatient(ibv_qp_attr& attr);
void retry_rnr_for_ever(ibv_qp_attr& attr);

}  // namespace cases
