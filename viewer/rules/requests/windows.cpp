// Memory windows: what a bind requires, and which keys can be invalidated.
#include "tracer/api/constants.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Region;

constexpr uint32_t kKeyIndexBits = 0xffffff00;

Finding misused_window(std::string reason, std::string cause, std::string fix) {
  return {.rule = Rule::MemoryWindow, .reason = std::move(reason), .cause = std::move(cause), .fix = std::move(fix)};
}

Verdict unfit_window(const Qp& qp, const Region& window) {
  const model::Binding& binding = *window.binding;
  const std::string name = object_name(window.id);
  if (binding.type != 0 && binding.is_posted != (binding.type == IBV_MW_TYPE_2))
    return misused_window(fmt::format("{} is of type {}, and cannot be bound in this way", name, binding.type),
                          binding.is_posted ? "it was bound with IBV_WR_BIND_MW" : "it was bound with ibv_bind_mw",
                          "bind a window of type 1 with ibv_bind_mw, and one of type 2 with IBV_WR_BIND_MW");
  if (qp.process->same_domain(window.pd, qp.pd) == false)
    return misused_window(
        name + " belongs to another PD",
        fmt::format("it is in {}, and {} in {}", object_name(window.pd), qp_text(qp), object_name(qp.pd)),
        "allocate the window in the PD of the QP and the MR");
  if (binding.type != IBV_MW_TYPE_2) return std::nullopt;
  if (binding.was_bound && qp.process->traffic_whole_from == 0)
    return misused_window(name + " was still bound",
                          "a window of type 2 can be bound again only once it has been invalidated",
                          "invalidate its rkey first, with IBV_WR_LOCAL_INV or the peer's IBV_WR_SEND_WITH_INV");
  if (((window.rkey ^ binding.first_key) & kKeyIndexBits) != 0)
    return misused_window(fmt::format("rkey {} is not a key of {}", hex_text(window.rkey), name),
                          fmt::format("only the low 8 bits of its key, {}, may change", hex_text(binding.first_key)),
                          "make the new key with ibv_inc_rkey");
  if (window.length == 0)
    return misused_window(name + " was bound with a length of 0", "only a window of type 1 is unbound in that way",
                          "invalidate a window of type 2 with IBV_WR_LOCAL_INV");
  return std::nullopt;
}

Verdict unfit_region(const Qp& qp, const Region& window, const Region& mr) {
  const std::string name = object_name(mr.id);
  if (mr.life.ended_before(window.life.made.time))
    return misused_window(fmt::format("{} had been {}", name, mr.ended_by), "a window needs an MR that is registered",
                          "keep the MR until its windows are gone");
  if (qp.process->same_domain(mr.pd, qp.pd) == false)
    return misused_window(name + " belongs to another PD",
                          fmt::format("it is in {}, and {} in {}", object_name(mr.pd), qp_text(qp), object_name(qp.pd)),
                          "register the memory in the PD of the QP and the window");
  if (!mr.is_described) return std::nullopt;
  const bool lets_peer_write = (window.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const uint32_t missing = (IBV_ACCESS_MW_BIND | (lets_peer_write ? IBV_ACCESS_LOCAL_WRITE : 0)) & ~mr.access;
  if (missing != 0)
    return misused_window(
        fmt::format("{} lacks {}, which this window needs", name, describe::flags_text(api::kAccess, missing)),
        "it was registered with access " + describe::flags_text(api::kAccess, mr.access),
        "register it with " + describe::flags_text(api::kAccess, missing));
  const bool is_inside =
      window.start >= mr.start && window.length <= mr.length && window.start - mr.start <= mr.length - window.length;
  if (is_inside || window.length == 0 || (window.access & IBV_ACCESS_ZERO_BASED) != 0) return std::nullopt;
  return misused_window(fmt::format("the range of {} leaves {}", object_name(window.id), name),
                        fmt::format("it is {} at {}, and the MR covers {} to {}", bytes_text(window.length),
                                    hex_text(window.start), hex_text(mr.start), hex_text(mr.start + mr.length)),
                        "bind the window within its MR");
}

/// ibv_bind_mw leaves no request in the trace, so the binding is found by its QP and its time.
Verdict bad_bind(const Context& context, const FailedRequest& failed) {
  const Qp& qp = failed.qp;
  const Region* window = nullptr;
  for (const Region& each : qp.process->regions) {
    const Time made = each.life.made.time;
    const bool is_it = failed.work != nullptr
                           ? made == failed.work->posted.time && each.rkey == failed.work->request.rkey
                           : made > qp.sends.last_success && made <= failed.noticed;
    if (each.binding && each.binding->qp == qp.id && is_it && (window == nullptr || made < window->life.made.time))
      window = &each;
  }
  if (window == nullptr) return std::nullopt;
  const Region* mr = nullptr;
  for (const Region& each : qp.process->regions) {
    if (each.id == window->binding->mr && each.life.made.time <= window->life.made.time &&
        (mr == nullptr || each.life.made.time > mr->life.made.time))
      mr = &each;
  }
  Verdict verdict = unfit_window(qp, *window);
  if (!verdict && mr != nullptr) verdict = unfit_region(qp, *window, *mr);
  if (verdict)
    verdict->evidence.push_back(fmt::format("{} was bound {}", object_name(window->id),
                                            context.when_and_where(*qp.process, window->life.made)));
  return verdict;
}

/// `owner` is the QP whose process holds the key, and `time` is on its clock.
Verdict bad_invalidation(const Context& context, const Qp& owner, uint32_t key, Time time, std::string_view whose) {
  const Process& process = *owner.process;
  const Region* region = process.region(owner.context, key, true, time - 1);
  const std::string reason =
      fmt::format("invalidate_rkey {} is not the key of any of {} bound windows", hex_text(key), whose);
  const std::string fix = "invalidate the key that a window of type 2 was last bound with, and only once";
  if (process.traffic_whole_from != 0 || !process.knows_all_keys(time)) return std::nullopt;
  if (region == nullptr) return misused_window(reason, process_text(process) + " bound no window with that key", fix);
  const std::string name = object_name(region->id);
  if (!region->binding || region->binding->type == IBV_MW_TYPE_1)
    return misused_window(
        fmt::format("invalidate_rkey {} is the key of {}, which cannot be invalidated", hex_text(key), name),
        "only a window of type 2 can be, and not an MR or a window of type 1", fix);
  if (!region->life.ended_before(time - 1)) return std::nullopt;
  return misused_window(reason,
                        fmt::format("{} was {} {}", name, region->ended_by,
                                    context.when_and_where(process, region->life.ended.value_or(Moment{}))),
                        fix);
}

}  // namespace

Verdict memory_window(const Context& context, const FailedRequest& failed) {
  const Work* work = failed.work;
  if (work == nullptr) return bad_bind(context, failed);
  if (work->is_receive || work->is_from_ring) return std::nullopt;
  const read::Request& request = work->request;
  if (request.opcode == IBV_WR_BIND_MW) return bad_bind(context, failed);
  if (request.opcode == IBV_WR_LOCAL_INV)
    return bad_invalidation(context, failed.qp, request.imm_data, work->posted.time, "the process's");
  const Qp* peer = failed.qp.peer;
  if (request.opcode != IBV_WR_SEND_WITH_INV || peer == nullptr) return std::nullopt;
  return bad_invalidation(context, *peer, request.imm_data, model::on_clock_of(*peer, failed.qp, work->posted.time),
                          "the peer's");
}

}  // namespace rdmatrace::rules
