// Checks a request's buffers against the registrations and the rights at both ends.
#include <algorithm>

#include "tracer/api/constants.hpp"
#include "tracer/api/requests.hpp"
#include "viewer/rules/engine/forks.hpp"
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Region;

/// One range of memory that a request touches through a key.
struct Access {
  const Qp& qp;  // Through which it is reached.
  bool is_remote;
  uint32_t key;
  uint64_t address;
  uint64_t length;
  uint32_t right;
  Time from;  // It was in use between these, on the clock of the process that has the memory.
  Time until;
  const model::Srq* srq = nullptr;  // Its receives are checked against its own PD, and not the QP's.
};

uint32_t remote_right_of(uint8_t opcode) {
  return format::is_atomic(opcode)    ? IBV_ACCESS_REMOTE_ATOMIC
         : opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                      : IBV_ACCESS_REMOTE_WRITE;
}

std::optional<std::string> overrun_of(const Access& access, const Region& region) {
  if (access.address < region.start)
    return fmt::format("starts {} before", count_text(region.start - access.address, "byte"));
  const uint64_t offset = access.address - region.start;
  if (offset > region.length)
    return fmt::format("starts {} past the end of", count_text(offset - region.length, "byte"));
  if (access.length <= region.length - offset) return std::nullopt;
  return fmt::format("ends {} past", count_text(access.length - (region.length - offset), "byte"));
}

/// How a remote address that misses its region was damaged on its way from the peer, if undoing that makes it fit.
std::optional<std::string> damage_to(const Access& access, const Region& region) {
  const auto fits = [&](uint64_t address) {
    Access repaired = access;
    repaired.address = address;
    return !overrun_of(repaired, region);
  };
  if (!access.is_remote) return std::nullopt;
  if (access.address <= UINT32_MAX && fits(region.start >> 32 << 32 | access.address))
    return "was cut to its low 32 bits; send all 64, as with htobe64";
  if (fits(__builtin_bswap64(access.address))) return "has its bytes swapped; convert it once at each end";
  if (fits(region.start + access.address)) return "looks like an offset; add the address at which the MR starts";
  return std::nullopt;
}

/// A key means something only on the device that gave it out.
Verdict key_of_other_device(const Context& context, const Access& access, const std::string& key) {
  const Process& owner = *access.qp.process;
  const model::Device* wanted = owner.device(access.qp.context);
  const Region* region = owner.region(0, access.key, access.is_remote, access.from);
  const model::Device* other = region != nullptr ? owner.device(region->context) : nullptr;
  if (wanted == nullptr || other == nullptr || region->life.made.time > access.from ||
      region->life.ended_before(access.from))
    return std::nullopt;
  return Finding{.rule = access.is_remote ? Rule::RemoteBuffer : Rule::LocalBuffer,
                 .reason = fmt::format("{} belongs to another device", key),
                 .cause = fmt::format("{} was registered on {}, and {} is on {}", object_name(region->id),
                                      base::printable(other->name), qp_text(access.qp), base::printable(wanted->name)),
                 .evidence = {"it was registered " + context.when_and_where(owner, region->life.made)},
                 .fix = "register the memory on each device, and use the key of the device that the QP is on",
                 .values = {{access.is_remote ? "rkey" : "lkey", access.key}, {"device", base::printable(other->name)}},
                 .likely = !owner.knows_all_keys(access.from),
                 .culprits = Processes{&owner}};
}

using Inherited = std::pair<const Region*, const Process*>;

/// The region that a forked child has from its parent, whose trace alone describes it.
Inherited inherited_region(const Context& context, const Access& access) {
  const Process& child = *access.qp.process;
  const Process* parent = parent_of(context, child);
  const Time forked = child.trace->start();
  const Region* region = parent != nullptr ? parent->region(0, access.key, access.is_remote, forked) : nullptr;
  if (region == nullptr || region->life.made.time > forked || region->life.ended_before(forked)) return {};
  return {region, parent};
}

/// `buffer` is what to call the memory, such as "its buffer".
Verdict check(const Context& context, const Access& access, const std::string& buffer, const std::string& whose) {
  const Process& user = *access.qp.process;
  const std::string key = fmt::format("{} {}", access.is_remote ? "rkey" : "lkey", hex_text(access.key));
  const Region* own = user.region(access.qp.context, access.key, access.is_remote, access.from);
  const auto [inherited, parent] =
      own == nullptr || !own->is_described ? inherited_region(context, access) : Inherited{};
  const Region* region = inherited != nullptr ? inherited : own;
  const Process& owner = inherited != nullptr ? *parent : user;
  Finding finding{.rule = access.is_remote ? Rule::RemoteBuffer : Rule::LocalBuffer};
  finding.values.emplace_back(access.is_remote ? "rkey" : "lkey", access.key);
  if (region == nullptr) {
    if (Verdict verdict = key_of_other_device(context, access, key)) return verdict;
    // A bind is a request, so its record may be overwritten.
    if (access.is_remote && owner.traffic_whole_from != 0 && std::ranges::any_of(owner.live, [](const auto& entry) {
          return format::kind_of(entry.first) == ObjectKind::Mw;
        }))
      return std::nullopt;
    if (!owner.knows_all_keys(access.from)) return std::nullopt;
    finding.reason = fmt::format("{} is not the key of any of {} MRs", key, whose);
    finding.cause = fmt::format("{} registered no memory with that key", process_text(owner));
    finding.fix = access.is_remote ? "use the rkey of the peer's MR, and check its byte order on the way"
                                   : "use the lkey of the MR that holds the buffer";
    return finding;
  }

  const std::string name = fmt::format("{} {}", whose, object_name(region->id));
  const auto stale = [&] {
    finding.reason = fmt::format("{} is stale", key);
    finding.cause = fmt::format("{} was {} {}", name, region->ended_by,
                                context.when_and_where(owner, region->life.ended.value_or(Moment{})));
    finding.fix = "keep the memory registered until every request that uses it has completed";
    finding.values.emplace_back("key_was", region->ended_by);
    finding.culprits = Processes{&owner};
  };
  const std::optional<std::string> overrun = region->is_described ? overrun_of(access, *region) : std::nullopt;
  const ObjectId pd = access.srq != nullptr ? access.srq->pd : access.qp.pd;
  const char* noun = region->binding ? "window" : "MR";
  if (region->life.ended_before(access.from)) {
    stale();
  } else if (region->binding && region->binding->type == IBV_MW_TYPE_2 && region->binding->qp != access.qp.id) {
    finding.reason = fmt::format("{} is of a window that was bound through another QP", key);
    finding.cause = fmt::format("{} is of type 2, and serves only {}", name, object_name(region->binding->qp));
    finding.fix = "bind the window through the QP that the request arrives at";
    finding.culprits = Processes{&owner};
  } else if (inherited == nullptr && owner.same_domain(region->pd, pd) == false) {
    finding.reason = fmt::format("{} belongs to another PD", key);
    finding.cause =
        fmt::format("{} is in {}, and {} in {}", name, object_name(region->pd),
                    access.srq != nullptr ? object_name(access.srq->id) : qp_text(access.qp), object_name(pd));
    finding.fix = fmt::format("register the memory in {}", object_name(pd));
    finding.values.emplace_back("pd", object_name(region->pd));
    finding.culprits = Processes{&owner};
  } else if (overrun) {
    finding.reason = fmt::format("{} {} {} {}", buffer, *overrun, access.is_remote ? whose : "its", noun);
    finding.cause =
        fmt::format("it is {} at {}, and {} covers {} to {}", bytes_text(access.length), hex_text(access.address), key,
                    hex_text(region->start), hex_text(region->start + region->length));
    finding.fix = "correct the address or the length, or register the whole buffer";
    if (const std::optional<std::string> damage = damage_to(access, *region)) finding.fix = "remote_addr " + *damage;
    finding.values.insert(finding.values.end(), {{"length", access.length}, {"mr_length", region->length}});
  } else if (region->is_described && (region->access & access.right) != access.right) {
    const std::string right = describe::flags_text(api::kAccess, access.right);
    finding.reason = fmt::format("{} {} lacks {}", access.is_remote ? whose : "its", noun, right);
    finding.cause = fmt::format("{}, with {}, was registered with access {}", name, key,
                                describe::flags_text(api::kAccess, region->access));
    finding.fix = fmt::format("{} it with {}", region->binding ? "bind" : "register", right);
    finding.values.emplace_back("missing_access", right);
    finding.culprits = Processes{&owner};
  } else if (region->life.ended_before(access.until)) {
    // The request may have been done with it by then.
    stale();
    finding.likely = true;
  } else {
    return std::nullopt;
  }
  finding.evidence.push_back(fmt::format("{} has {}, and was registered {}", name, bytes_text(region->length),
                                         context.when_and_where(owner, region->life.made)));
  return finding;
}

/// The peer's trace shows an invalidation only once its program has polled that message.
Verdict invalidated_by_sender(const Context& context, const FailedRequest& failed) {
  const auto flow = std::ranges::find_if(failed.qp.flows, [&](const model::Flow& each) {
    return each.last.request.opcode == IBV_WR_SEND_WITH_INV &&
           each.last.request.imm_data == failed.work->request.rkey &&
           each.last.posted.time <= failed.work->posted.time && each.last.position < failed.work->position;
  });
  if (flow == failed.qp.flows.end() || !failed.is_any({IBV_WC_REM_ACCESS_ERR})) return std::nullopt;
  return Finding{.rule = Rule::RemoteBuffer,
                 .reason = fmt::format("rkey {} is stale", hex_text(failed.work->request.rkey)),
                 .cause = fmt::format("this QP had invalidated it with {}, {}", work_text(flow->last),
                                      context.when_and_where(*failed.qp.process, flow->last.posted)),
                 .fix = "invalidate a key only after the last request that uses it",
                 .values = {{"rkey", failed.work->request.rkey}}};
}

}  // namespace

Verdict local_buffer(const Context& context, const FailedRequest& failed) {
  const Work* work = failed.work;
  if (work == nullptr || (!work->is_receive && (work->request.send_flags & IBV_SEND_INLINE) != 0)) return std::nullopt;
  const bool is_written =
      work->is_receive || work->request.opcode == IBV_WR_RDMA_READ || format::is_atomic(work->request.opcode);
  const model::Srq* srq = work->is_receive ? find_in(failed.qp.process->srqs, failed.qp.srq) : nullptr;
  for (const read::Sge& sge : work->sges()) {
    const uint32_t right = is_written ? uint32_t{IBV_ACCESS_LOCAL_WRITE} : 0;
    const Access access = {failed.qp,         false,          sge.lkey, sge.addr, sge.length, right,
                           work->posted.time, failed.noticed, srq};
    const std::string buffer =
        work->sges().size() > 1 ? fmt::format("its SGE {}", &sge - work->sges().data()) : "its buffer";
    if (Verdict verdict = sge.length != 0 ? check(context, access, buffer, "the process's") : std::nullopt)
      return verdict;
  }
  return std::nullopt;
}

Verdict remote_buffer(const Context& context, const FailedRequest& failed) {
  const Work* work = failed.work;
  if (work == nullptr || !format::has_remote_buffer(work->request.opcode) || work->is_receive) return std::nullopt;
  const read::Request& request = work->request;
  const uint64_t length = format::is_atomic(request.opcode) ? sizeof(uint64_t) : request.length;
  const Qp* original = inherited_from(context, failed.qp);
  if (const Qp* peer = original != nullptr ? original->peer : failed.peer()) {
    const Access access = {*peer,
                           true,
                           request.rkey,
                           request.remote_addr,
                           length,
                           remote_right_of(request.opcode),
                           model::on_clock_of(*peer, failed.qp, work->posted.time),
                           failed.noticed_at_peer()};
    Verdict verdict = length != 0 ? check(context, access, "the remote buffer", "the peer's") : std::nullopt;
    if (!verdict) verdict = invalidated_by_sender(context, failed);
    // With status 10, nothing else about the key is wrong.
    if (verdict && failed.is_any({IBV_WC_REM_ACCESS_ERR})) verdict->likely = false;
    // With no status, only an estimate of the other host's clock says that the key was already stale.
    const bool is_dated = verdict && verdict->values.back().name == "key_was";
    if (is_dated && !failed.status && !model::share_a_clock(*peer->process, *failed.qp.process)) verdict->likely = true;
    if (verdict) verdict->evidence.push_back("the peer is " + qp_text(*peer, failed.qp));
    return verdict;
  }
  if (!failed.is_any({IBV_WC_REM_ACCESS_ERR})) return std::nullopt;
  return Finding{.rule = Rule::RemoteBuffer,
                 .reason = "the peer refused access to its memory",
                 .cause = fmt::format("it asked for {} at {} with rkey {}", bytes_text(length),
                                      hex_text(request.remote_addr), hex_text(request.rkey)),
                 .evidence = {untraced_peer_text(context, failed.qp)},
                 .fix = fmt::format("check at the peer that this rkey is alive, in its QP's PD, covers that range and "
                                    "has {}, and that its QP allows that too",
                                    describe::flags_text(api::kAccess, remote_right_of(request.opcode))),
                 .likely = true,
                 .culprits = Processes{}};
}

Verdict qp_access(const Context& context, const FailedRequest& failed) {
  const Work* work = failed.work;
  const Qp* peer = failed.qp.peer;
  if (work == nullptr || work->is_receive || peer == nullptr || !peer->access || peer->is_opaque ||
      !format::has_remote_buffer(work->request.opcode))
    return std::nullopt;
  const uint32_t right = remote_right_of(work->request.opcode);
  if ((*peer->access & right) != 0) return std::nullopt;
  const std::string name = describe::flags_text(api::kAccess, right);
  Finding finding{.rule = Rule::QpAccess,
                  .reason = "the peer's QP does not allow " + name,
                  .cause = fmt::format("qp_access_flags of {} is {}", qp_text(*peer, failed.qp),
                                       describe::flags_text(api::kAccess, *peer->access)),
                  .evidence = {"that QP was made " + context.when_and_where(*peer->process, peer->life.made)},
                  .fix = fmt::format("add {} to qp_access_flags at the peer: the MR's rights are not enough", name),
                  .culprits = Processes{peer->process}};
  if (peer->cm_id != 0)
    finding.fix =
        "give responder_resources of at least 1 in the peer's rdma_conn_param, from which librdmacm sets these "
        "rights";
  return finding;
}

}  // namespace rdmatrace::rules
