/* The slots of ibv_cq_ex. As on real devices, a field has a reader only if the CQ was made with its flag. */
#include "provider.h"

static const struct ibv_wc* current(struct ibv_cq_ex* cq) { return &((struct cq*)cq)->current.wc; }

static int next_poll(struct ibv_cq_ex* extended) {
  struct cq* cq = (struct cq*)extended;
  if (!take_completion(cq, &cq->current)) return ENOENT;
  extended->wr_id = cq->current.wc.wr_id;
  extended->status = cq->current.wc.status;
  return 0;
}

static int start_poll(struct ibv_cq_ex* cq, struct ibv_poll_cq_attr* attr) { return next_poll(cq); }

/* A real provider gives the entry back to the device here, so a later read sees junk. */
static void end_poll(struct ibv_cq_ex* cq) { memset(&((struct cq*)cq)->current, 0xee, sizeof(struct completion)); }

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex* cq) { return current(cq)->opcode; }
static uint32_t read_vendor_err(struct ibv_cq_ex* cq) { return current(cq)->vendor_err; }
static unsigned read_wc_flags(struct ibv_cq_ex* cq) { return current(cq)->wc_flags; }
static uint32_t read_byte_len(struct ibv_cq_ex* cq) { return current(cq)->byte_len; }
static __be32 read_imm_data(struct ibv_cq_ex* cq) { return current(cq)->imm_data; }
static uint32_t read_qp_num(struct ibv_cq_ex* cq) { return current(cq)->qp_num; }
static uint32_t read_src_qp(struct ibv_cq_ex* cq) { return current(cq)->src_qp; }
static uint32_t read_slid(struct ibv_cq_ex* cq) { return current(cq)->slid; }
static uint8_t read_sl(struct ibv_cq_ex* cq) { return current(cq)->sl; }
static uint8_t read_dlid_path_bits(struct ibv_cq_ex* cq) { return current(cq)->dlid_path_bits; }

struct ibv_cq_ex* standin_create_cq(struct ibv_context* context, struct ibv_cq_init_attr_ex* attr) {
  if (attr->wc_flags & ~(uint64_t)IBV_WC_STANDARD_FLAGS) return fail_with(EOPNOTSUPP);
  struct ibv_cq_ex* cq = (struct ibv_cq_ex*)new_cq(context, attr);
  if (!cq) return NULL;
  cq->start_poll = start_poll;
  cq->next_poll = next_poll;
  cq->end_poll = end_poll;
  cq->read_opcode = read_opcode;
  cq->read_vendor_err = read_vendor_err;
  cq->read_wc_flags = read_wc_flags;
  if (attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) cq->read_byte_len = read_byte_len;
  if (attr->wc_flags & IBV_WC_EX_WITH_IMM) cq->read_imm_data = read_imm_data;
  if (attr->wc_flags & IBV_WC_EX_WITH_QP_NUM) cq->read_qp_num = read_qp_num;
  if (attr->wc_flags & IBV_WC_EX_WITH_SRC_QP) cq->read_src_qp = read_src_qp;
  if (attr->wc_flags & IBV_WC_EX_WITH_SLID) cq->read_slid = read_slid;
  if (attr->wc_flags & IBV_WC_EX_WITH_SL) cq->read_sl = read_sl;
  if (attr->wc_flags & IBV_WC_EX_WITH_DLID_PATH_BITS) cq->read_dlid_path_bits = read_dlid_path_bits;
  return cq;
}
