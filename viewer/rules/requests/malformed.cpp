// Requests that break the limits of their own QP or port.
#include <algorithm>

#include "tracer/api/constants.hpp"
#include "tracer/api/requests.hpp"
#include "viewer/glossary/providers.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

Finding invalid(const Work& work, std::string_view what, std::string cause, std::string fix) {
  return {.rule = Rule::RequestInvalid,
          .reason = fmt::format("{} {}", work_text(work), what),
          .cause = std::move(cause),
          .fix = std::move(fix),
          .values = {{"length", work.request.length}, {"num_sge", work.request.num_sge}}};
}

Verdict over_capacity(const Qp& qp, const Work& work) {
  if (!qp.cap) return std::nullopt;
  const read::Request& request = work.request;
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0 && !work.is_receive;
  if (is_inline && request.length > qp.cap->max_inline_data) {
    return invalid(work, "is too long to be sent inline",
                   fmt::format("it has {}, and max_inline_data of {} is {}", bytes_text(request.length), qp_text(qp),
                               qp.cap->max_inline_data),
                   "leave IBV_SEND_INLINE out for it, or ask for more max_inline_data when making the QP");
  }
  const std::string_view name = work.is_receive ? "max_recv_sge" : "max_send_sge";
  const uint32_t limit = work.is_receive ? qp.cap->max_recv_sge : qp.cap->max_send_sge;
  if (static_cast<uint32_t>(request.num_sge) <= limit || (work.is_receive && qp.srq != 0) ||
      (is_inline && work.has_length()))
    return std::nullopt;
  return invalid(work, "has too many SGEs",
                 fmt::format("num_sge is {}, and {} of {} is {}", request.num_sge, name, qp_text(qp), limit),
                 fmt::format("use fewer SGEs, or ask for a larger {} when making the QP", name));
}

/// The operations of each transport, from ibv_post_send(3).
bool has_operation(int type, uint8_t opcode) {
  if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_DRIVER1) return true;
  if (opcode == IBV_WR_TSO) return type != IBV_QPT_RC && type != IBV_QPT_UC;
  if (type == IBV_QPT_UC)
    return opcode != IBV_WR_RDMA_READ && !format::is_atomic(opcode) && opcode <= IBV_WR_SEND_WITH_INV;
  return type != IBV_QPT_UD;
}

Verdict wrong_opcode(const Qp& qp, const Work& work) {
  const uint8_t opcode = work.request.opcode;
  const bool needs_rc = opcode == IBV_WR_RDMA_READ || format::is_atomic(opcode);
  if (!work.is_from_ring && std::ranges::count(api::kWrOpcodeValues, opcode) == 0) {
    return invalid(work, "has no known opcode", fmt::format("opcode is {}, which is no enum ibv_wr_opcode", opcode),
                   "use a constant that begins with IBV_WR_, and check that the request is not left uninitialised");
  }
  if (!work.is_from_ring && !has_operation(qp.type, opcode)) {
    return invalid(work, "is not possible on " + type_text(qp.type),
                   fmt::format("{} is of type {}, which lacks that operation", qp_text(qp), type_text(qp.type)),
                   opcode == IBV_WR_TSO ? "use a UD or raw packet QP for it" : "use an RC QP for it");
  }
  if (needs_rc && (work.request.send_flags & IBV_SEND_INLINE) != 0) {
    return invalid(work, "cannot be inline", "IBV_SEND_INLINE is only for sends and writes",
                   "leave IBV_SEND_INLINE out");
  }
  if (!work.is_signalled && qp.process->provider(qp.context).needs_signalled_sends) {
    return invalid(work, "is not signalled", "this device takes only requests that ask for a completion",
                   "set IBV_SEND_SIGNALED on every request, or make the QP with sq_sig_all");
  }
  if (qp.is_datagram() && !work.request.has_destination && !work.is_from_ring) {
    return invalid(work, "has no destination", "ibv_wr_set_ud_addr was not called for it",
                   "call ibv_wr_set_ud_addr after each operation on a UD QP");
  }
  if ((qp.is_datagram() || qp.is_srd) && work.request.has_destination && work.request.ah == 0) {
    return invalid(work, "has no address handle", "wr.ud.ah is NULL",
                   "make one with ibv_create_ah, and check that this succeeds");
  }
  return std::nullopt;
}

Verdict bad_atomic(const Work& work) {
  constexpr uint64_t kWord = 8;
  const read::Request& request = work.request;
  if (!format::is_atomic(request.opcode)) return std::nullopt;
  if (request.remote_addr % kWord != 0) {
    return invalid(work, "is misaligned",
                   fmt::format("remote_addr {} is not a multiple of 8", hex_text(request.remote_addr)),
                   "align the remote word to 8 bytes");
  }
  if (request.length >= kWord || !work.has_length()) return std::nullopt;
  return invalid(work, "has no room for its result",
                 fmt::format("its buffer has {}, and an atomic returns 8", bytes_text(request.length)),
                 "give it one SGE of 8 bytes");
}

Verdict too_long(const Qp& qp, const Work& work) {
  const model::Port* port = qp.process->port(qp.context, qp.port);
  const bool is_rdma = format::has_remote_buffer(work.request.opcode);
  if (port == nullptr || (is_rdma && qp.process->provider(qp.context).rdma_has_own_limit)) return std::nullopt;
  const model::PortState& state = port->near(work.posted.time);
  const uint64_t limit = qp.is_datagram() ? mtu_bytes(state.active_mtu) : state.max_message;
  if (limit == 0 || work.request.length <= limit || work.request.opcode == IBV_WR_TSO) return std::nullopt;
  return invalid(
      work, qp.is_datagram() ? "is longer than the MTU" : "is longer than the port allows",
      fmt::format("it has {}, and the {} of {} is {}", bytes_text(work.request.length),
                  qp.is_datagram() ? "active MTU" : "max_msg_sz", port_text(*qp.process, qp.context, qp.port), limit),
      "split the message");
}

}  // namespace

Verdict malformed(const Qp& qp, const Work& work) {
  // A program that writes its own requests is not bound by the capacities that the verbs granted.
  if (Verdict verdict = work.is_from_ring ? std::nullopt : over_capacity(qp, work); verdict || work.is_receive)
    return verdict;
  if (Verdict verdict = wrong_opcode(qp, work)) return verdict;
  if (Verdict verdict = bad_atomic(work)) return verdict;
  return too_long(qp, work);
}

Verdict malformed_request(const Context& /*context*/, const FailedRequest& failed) {
  return failed.work != nullptr ? malformed(failed.qp, *failed.work) : std::nullopt;
}

}  // namespace rdmatrace::rules
