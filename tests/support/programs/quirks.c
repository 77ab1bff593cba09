/* What a program sees of providers other than rxe. The STANDIN_* variables choose the provider. */
#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>

#include "loop.h"

/* Posts a chain of three with room for one, then a request with room for none. */
static void overfill(char** args) {
  struct loop loop = loop_open();
  for (int id = 1; id < LOOP_DEPTH; id++) NEED(!loop_post(&loop, IBV_WR_SEND, id));
  struct ibv_send_wr wrs[] = {{.wr_id = 101, .next = &wrs[1], .opcode = IBV_WR_SEND},
                              {.wr_id = 102, .next = &wrs[2], .opcode = IBV_WR_SEND},
                              {.wr_id = 103, .opcode = IBV_WR_SEND}};
  struct ibv_send_wr* bad_wr = NULL;
  int result = ibv_post_send(loop.qp, wrs, &bad_wr);
  printf("chain: %d, bad_wr %lu\n", result, bad_wr ? bad_wr->wr_id : 0);
  printf("single: %d\n", loop_post(&loop, IBV_WR_SEND, 104));
}

/* On success bad_wr keeps what the caller left there, which must not be taken for a rejected request. */
static void stale_bad_wr(char** args) {
  struct loop loop = loop_open();
  struct ibv_send_wr wr = {.wr_id = 1, .opcode = IBV_WR_SEND};
  struct ibv_send_wr* bad_wr = &wr;
  int result = ibv_post_send(loop.qp, &wr, &bad_wr);
  printf("%d, bad_wr %s\n", result, bad_wr == &wr ? "kept" : "changed");
}

static const char* presence(int is_set) { return is_set ? "set" : "NULL"; }

/* Programs test slots for NULL to learn what the device can do, and the header's inline verbs fall back on them. */
static void slots(char** args) {
  struct loop loop = loop_open();
  struct ibv_context* context = loop.context;
  struct ibv_port_attr port;
  struct ibv_device_attr_ex device;
  printf("alloc_mw %s, post_srq_recv %s, ", presence(!!context->ops.alloc_mw), presence(!!context->ops.post_srq_recv));
  printf("query_port %s, ", presence(!!verbs_get_ctx_op(context, query_port)));
  printf("create_qp_ex %s\n", presence(!!verbs_get_ctx_op(context, create_qp_ex)));
  NEED(!ibv_query_port(context, 1, &port) && !ibv_query_device_ex(context, NULL, &device));
  printf("port state %d, max_sge %d\n", port.state, device.orig_attr.max_sge);
  NEED(!ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 64}));
  printf("ibv_alloc_dm: %s\n", errno_name(errno));
  loop_writes(&loop, 1, 3);
  loop_close(&loop);
}

static void bad_port(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  errno = EDOM;
  NEED(!ibv_create_ah(loop.pd, &(struct ibv_ah_attr){.port_num = 9}));
  printf("ibv_create_ah: %s\n", errno_name(errno));
}

static int resolve_peer(struct rdma_cm_id** id) {
  struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(7471), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  NEED(!rdma_create_id(NULL, id, NULL, RDMA_PS_TCP));
  return rdma_resolve_addr(*id, NULL, (struct sockaddr*)&peer, 100);
}

static void cm_secret(char** args) {
  struct rdma_cm_id* id;
  NEED(!resolve_peer(&id) && !rdma_resolve_route(id, 100));
  NEED(rdma_connect(id, &(struct rdma_conn_param){.private_data = "SECRET-TOKEN", .private_data_len = 12}));
  printf("rdma_connect: %s\n", errno_name(errno));
}

static void cm_qp(char** args) {
  struct rdma_cm_id* id;
  struct ibv_qp_init_attr attr = {.cap = {.max_send_wr = 4, .max_recv_wr = 4}, .qp_type = IBV_QPT_RC};
  if (resolve_peer(&id))
    printf("rdma_resolve_addr: %s\n", errno_name(errno));
  else
    printf("rdma_create_qp: %s\n", errno_name(rdma_create_qp(id, NULL, &attr) ? errno : 0));
}

static void poll_extended(struct ibv_cq* base) {
  struct ibv_cq_ex* cq = (struct ibv_cq_ex*)base;
  NEED(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
  printf("polled %lu\n", cq->wr_id);
  ibv_end_poll(cq);
}

static void efa_objects(char** args) {
  struct loop loop = loop_on(ibv_open_device(first_device()));
  struct efadv_cq_init_attr efa_cq = {0};
  struct efadv_qp_init_attr efa_qp = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
  struct ibv_cq_init_attr_ex cq_attr = {.cqe = 8};
  NEED(loop.cq = ibv_cq_ex_to_cq(efadv_create_cq(loop.context, &cq_attr, &efa_cq, sizeof efa_cq)));
  struct ibv_qp_init_attr plain = loop_qp_attr(&loop, IBV_QPT_DRIVER);
  struct ibv_qp_init_attr_ex extended = loop_qp_attr_ex(&loop, IBV_QPT_DRIVER);
  NEED(loop.qp = efadv_create_driver_qp(loop.pd, &plain, EFADV_QP_DRIVER_TYPE_SRD));
  struct ibv_qp_ex* sender = ibv_qp_to_qp_ex(efadv_create_qp_ex(loop.context, &extended, &efa_qp, sizeof efa_qp));
  connect_to_itself(loop.qp);
  connect_to_itself(&sender->qp_base);

  struct ibv_ah_attr path = own_path(loop.context);
  struct ibv_ah* ah = ibv_create_ah(loop.pd, &path);
  NEED(!loop_post_recv(&loop, 9));
  ibv_wr_start(sender);
  ibv_wr_send(sender);
  ibv_wr_set_ud_addr(sender, ah, loop.qp->qp_num, 0x1111);
  ibv_wr_set_sge(sender, loop.mr->lkey, (uintptr_t)loop.buffer, 8);
  NEED(!ibv_wr_complete(sender));
  poll_extended(loop.cq);
}

/* As libfabric's direct data path does, takes a CQ for itself. The call is newer than the installed libefa. */
static void efa_own_queues(char** args) {
  struct loop loop = loop_open();
  int (*query_cq)(struct ibv_cq*, void*, uint32_t) =
      dlvsym(dlopen("libefa.so.1", RTLD_NOW), "efadv_query_cq", "EFA_1.4");
  uint64_t attr[4] = {0};
  NEED(query_cq && !query_cq(loop.cq, attr, sizeof attr));
}

static struct ibv_qp* srd_qp(const struct loop* loop) {
  struct ibv_qp_init_attr attr = loop_qp_attr(loop, IBV_QPT_DRIVER);
  struct ibv_qp* qp = efadv_create_driver_qp(loop->pd, &attr, EFADV_QP_DRIVER_TYPE_SRD);
  NEED(qp);
  connect_to_itself(qp);
  return qp;
}

/* Sends so many messages in pairs to a receiver that is late with every tenth receive, and sends again what is refused,
 * as libfabric does. With "gone", the receiver is then destroyed before one more message. */
static void srd(char** args) {
  struct loop sender = loop_on(ibv_open_device(first_device()));
  struct loop receiver = sender;
  NEED(sender.cq = ibv_create_cq(sender.context, LOOP_DEPTH, NULL, NULL, 0));
  NEED(receiver.cq = ibv_create_cq(sender.context, LOOP_DEPTH, NULL, NULL, 0));
  sender.qp = srd_qp(&sender);
  receiver.qp = srd_qp(&receiver);
  struct ibv_ah_attr path = own_path(sender.context);
  struct ibv_send_wr wr = {.sg_list = &(struct ibv_sge){(uintptr_t)sender.buffer, 8, sender.mr->lkey},
                           .num_sge = 1,
                           .opcode = IBV_WR_SEND,
                           .send_flags = IBV_SEND_SIGNALED,
                           .wr.ud = {ibv_create_ah(sender.pd, &path), receiver.qp->qp_num, 0x1111}};
  struct ibv_send_wr* bad_wr;
  for (uint64_t sent = 0; sent < (uint64_t)number(args[0]); sent += 2) {
    for (wr.wr_id = 1; wr.wr_id <= 2; wr.wr_id++) {
      if ((sent + wr.wr_id) % 10 != 0) NEED(!loop_post_recv(&receiver, 9));
      NEED(!ibv_post_send(sender.qp, &wr, &bad_wr));
    }
    for (int done = 0; done < 2;) {
      struct ibv_wc wc = await_completion(sender.cq);
      wr.wr_id = wc.wr_id;
      if (wc.status == IBV_WC_SUCCESS) done += await_completion(receiver.cq).status == IBV_WC_SUCCESS;
      if (wc.status != IBV_WC_SUCCESS) NEED(!loop_post_recv(&receiver, 9) && !ibv_post_send(sender.qp, &wr, &bad_wr));
    }
  }
  if (strcmp(args[1], "gone") != 0) return;
  NEED(!ibv_destroy_qp(receiver.qp) && !ibv_post_send(sender.qp, &wr, &bad_wr));
  struct ibv_wc wc = await_completion(sender.cq);
  printf("status %d, vendor_err %u\n", wc.status, wc.vendor_err);
  exit(1);
}

int main(int argc, char** argv) {
  static const struct scenario table[] = {SCENARIO(overfill),    SCENARIO(stale_bad_wr),   SCENARIO(slots),
                                          SCENARIO(bad_port),    SCENARIO(cm_qp),          SCENARIO(cm_secret),
                                          SCENARIO(efa_objects), SCENARIO(efa_own_queues), SCENARIO(srd)};
  return RUN_SCENARIO(table, argc, argv);
}
