// A send queue that is too large as a whole, although each of its sizes is within the device's limits.
#include <algorithm>

#include "viewer/glossary/providers.hpp"
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

constexpr uint64_t round_up(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

/// A QP that does not say which operations it will use gets room for all that its type has.
uint64_t header_size(const glossary::SendRing& ring, int64_t type, const Value& operations) {
  const auto uses = [&](uint64_t flags) {
    return operations ? (operations.number() & flags) != 0 : type != IBV_QPT_UD;
  };
  const uint64_t header =
      uses(IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV)                         ? ring.window_header
      : uses(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD) ? ring.atomic_header
      : uses(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ)
          ? ring.rdma_header
          : ring.send_header;
  return header + (type == IBV_QPT_UD ? ring.address : 0);
}

}  // namespace

Verdict send_ring_too_large(const Context& /*context*/, const FailedCall& failed) {
  const std::optional<glossary::SendRing>& ring = failed.process.provider(failed.context()).send_ring;
  const int64_t type = failed.parameter("qp_type").integer();
  // The provider refuses it before it asks the kernel.
  if (!ring || !failed.makes(ObjectKind::Qp) || failed.error != EINVAL || failed.syscall != nullptr ||
      type < IBV_QPT_RC || type > IBV_QPT_UD)
    return std::nullopt;
  const Value cap = failed.parameter("cap");
  const auto depth = static_cast<uint32_t>(cap["max_send_wr"].number());
  const auto sges = static_cast<uint32_t>(cap["max_send_sge"].number());
  const auto inline_size = static_cast<uint32_t>(cap["max_inline_data"].number());
  const uint64_t for_sges = uint64_t{sges} * ring->per_sge;
  const uint64_t for_inline =
      inline_size != 0 ? round_up(uint64_t{inline_size} + ring->inline_header, ring->per_sge) : 0;
  const uint64_t size = header_size(*ring, type, failed.parameter("send_ops_flags")) + std::max(for_sges, for_inline);
  const uint64_t blocks = round_up(size, ring->block) / ring->block;
  const uint64_t limit = failed.device()->limits["max_qp_wr"].number();
  if (depth <= limit / blocks || blocks > ring->most_blocks) return std::nullopt;
  return Finding{
      .rule = Rule::LimitExceeded,
      .reason = fmt::format("max_send_wr {} is too many for requests of this size; {} fit", depth, limit / blocks),
      .cause = fmt::format("max_qp_wr of {} is {}, but it counts blocks of {} bytes, and with max_send_sge {} and "
                           "max_inline_data {} each request takes {} of them",
                           base::printable(failed.device()->name), limit, ring->block, sges, inline_size, blocks),
      .fix = fmt::format("ask for at most {}{}, or for fewer SGEs and less inline data", limit / blocks,
                         setting_text(failed.process, failed.failure.call.at.site, Setting::SendQueue)),
      .values = {{"max_send_wr", depth}, {"max_qp_wr", limit}, {"blocks_per_request", blocks}}};
}

}  // namespace rdmatrace::rules
