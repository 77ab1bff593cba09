// Checks a request's buffers against the registrations and the rights at both ends.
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
  const model::Srq* srq = nullptr;         // Its receives are checked against its own PD, and not the QP's.
  const read::Request* request = nullptr;  // Set if it is remote.

  [[nodiscard]] Rule rule() const { return is_remote ? Rule::RemoteBuffer : Rule::LocalBuffer; }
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

/// How an address that misses its region came to be wrong, if undoing that makes it fit.
std::optional<std::string> damage_to(const Access& access, const Region& region) {
  const auto fits = [&](uint64_t address) {
    Access repaired = access;
    repaired.address = address;
    return !overrun_of(repaired, region);
  };
  if (region.address != 0 && fits(access.address - region.address + region.start))
    return fmt::format("that is a virtual address, and {} {}; give {}the offset from {}", object_name(region.id),
                       (region.access & IBV_ACCESS_ZERO_BASED) != 0
                           ? "has IBV_ACCESS_ZERO_BASED"
                           : "was registered with iova " + hex_text(region.start),
                       region.start != 0 ? "the iova plus " : "", hex_text(region.address));
  if (!access.is_remote) return std::nullopt;
  if (access.address <= UINT32_MAX && fits(region.start >> 32 << 32 | access.address))
    return "remote_addr was cut to its low 32 bits; send all 64, as with htobe64";
  if (fits(__builtin_bswap64(access.address))) return "remote_addr has its bytes swapped; convert it once at each end";
  if (fits(region.start + access.address))
    return "remote_addr looks like an offset; add the address at which the MR starts";
  return std::nullopt;
}

/// The region that the key stands for, and the process whose trace describes it: a forked child has its parent's.
std::pair<const Region*, const Process*> region_of(const Access& access) {
  const Process& user = *access.qp.process;
  const Region* own = user.region(access.qp.context, access.key, access.is_remote, access.from);
  const Process* parent = own == nullptr || !own->is_described ? user.parent : nullptr;
  const Region* inherited =
      parent != nullptr ? parent->region(0, access.key, access.is_remote, user.trace->start()) : nullptr;
  return inherited != nullptr && inherited->life.includes(user.trace->start()) ? std::pair(inherited, parent)
                                                                               : std::pair(own, &user);
}

/// The live MR or window through which the access would have been allowed, whatever its key. Null if there is none.
const Region* fit_region(const Access& access) {
  const Process& owner = *access.qp.process;
  const auto found = std::ranges::find_if(owner.regions, [&](const Region& each) {
    const bool is_usable = !each.binding || (access.is_remote && each.binding->qp == access.qp.id);
    return each.is_described && is_usable && each.life.includes(access.from) && each.start != 0 &&
           owner.same_domain(each.pd, access.srq != nullptr ? access.srq->pd : access.qp.pd) == true &&
           !overrun_of(access, each) && (each.access & access.right) == access.right;
  });
  return found != owner.regions.end() ? &*found : nullptr;
}

/// Says what a key that no region has is instead, as far as it matches anything.
void add_what_key_is(const Access& access, Finding& finding) {
  const auto is = [&](std::string cause, std::string fix) {
    std::tie(finding.cause, finding.fix) = std::tie(cause, fix);
  };
  const Process& owner = *access.qp.process;
  const auto has_key = [&](const Qp* qp, uint64_t key, bool is_remote) {
    return qp != nullptr && key <= UINT32_MAX &&
           qp->process->region(qp->context, key, is_remote, access.from) != nullptr;
  };
  for (const auto& [id, window] : owner.windows) {
    if (((window.first_key ^ access.key) & kKeyIndexBits) == 0)
      return is(fmt::format("it is a key of the window {}, {}", object_name(id),
                            access.is_remote ? "which was not bound with it" : "and a window has no lkey"),
                access.is_remote ? "bind the window first, and hand out the rkey of that bind" : finding.fix);
  }
  const read::Request* request = access.request;
  if (request != nullptr && format::is_atomic(request->opcode) && has_key(&access.qp, request->extra.first, true))
    return is("compare_add holds the peer's rkey, so the request was filled in through wr.rdma",
              "give an atomic its address and its rkey in wr.atomic, which is laid out differently");
  if (request != nullptr && access.key == 0 && access.address == 0) {
    // Where no message has passed, private data is how a program most often learns its peer's buffer.
    const model::CmId* id = access.qp.counts.sends == 0 ? find_in(owner.ids, access.qp.cm_id) : nullptr;
    const bool may_be_send = request->opcode == IBV_WR_RDMA_WRITE;
    is(fmt::format("remote_addr and rkey are both 0, so they were never filled in{}",
                   may_be_send ? ", or else the opcode was never set: IBV_WR_RDMA_WRITE is 0 too" : ""),
       fmt::format("set remote_addr and rkey to those of the peer's MR{}",
                   may_be_send ? "; for a message, set opcode to IBV_WR_SEND" : ""));
    if (id == nullptr) return;
    finding.cause += fmt::format("; the peer gave private_data_len {} to {}", id->private_length, id->step_name());
    finding.fix += id->private_length != 0 ? "; copy private data before rdma_ack_cm_event, which frees it"
                                           : "; an event's private data is padded with zeros, even where none was sent";
    return;
  }
  if (access.address != 0 && has_key(&access.qp, access.address, access.is_remote))
    return is("the address holds a valid key, so the two were swapped",
              "give the key and the address in their own places");
  if (access.key == 0) return is("a key of 0 was most likely never set", finding.fix);
  if (has_key(&access.qp, __builtin_bswap32(access.key), access.is_remote))
    return is("with its bytes swapped, it is the key of one", "convert the key once at each end, or at neither");
  if (has_key(&access.qp, access.key, !access.is_remote))
    return is(fmt::format("it is the {} of one", access.is_remote ? "lkey" : "rkey"), finding.fix);
  if (has_key(access.qp.peer, access.key, true))
    is(fmt::format("it is a key of the other end, {}", process_text(*access.qp.peer->process)), finding.fix);
}

Verdict unknown_key(const Context& context, const Access& access, const std::string& key, const std::string& whose) {
  const Process& owner = *access.qp.process;
  const Region* elsewhere = owner.region(0, access.key, access.is_remote, access.from);
  if (elsewhere != nullptr && elsewhere->life.includes(access.from)) {
    return Finding{.rule = access.rule(),
                   .reason = key + " belongs to another device",
                   .cause = fmt::format("{} was registered on {} {}, and {} is on {}", object_name(elsewhere->id),
                                        device_text(owner, elsewhere->context),
                                        context.when_and_where(owner, elsewhere->life.made), qp_text(access.qp),
                                        device_text(owner, access.qp.context)),
                   .fix = "register the memory on each device, and use the key of the device that the QP is on",
                   .values = {{"device", device_text(owner, elsewhere->context)}},
                   .likely = !owner.knows(kKeys, access.from),
                   .culprits = Processes{&owner}};
  }
  // A bind is a request, so its record may be overwritten.
  const auto is_window = [](const auto& entry) { return format::kind_of(entry.first) == ObjectKind::Mw; };
  if (!owner.knows(kKeys, access.from) ||
      (access.is_remote && !owner.knows(kTraffic) && std::ranges::any_of(owner.live, is_window)))
    return std::nullopt;
  return Finding{access.rule(), fmt::format("{} is not the key of any of {} MRs", key, whose),
                 process_text(owner) + " registered no memory with that key",
                 access.is_remote ? "use the rkey of the peer's MR, and check its byte order on the way"
                                  : "use the lkey of the MR that holds the buffer"};
}

/// `buffer` is what to call the memory, such as "its buffer".
Verdict misused_region(const Context& context, const Access& access, const Process& owner, const Region& region,
                       const std::string& key, const std::string& buffer, const std::string& whose) {
  const std::string name = fmt::format("{} {}", whose, object_name(region.id));
  const std::string noun = (access.is_remote ? whose : "its") + (region.binding ? " window" : " MR");
  const std::optional<std::string> overrun = region.is_described ? overrun_of(access, region) : std::nullopt;
  const ObjectId pd = access.srq != nullptr ? access.srq->pd : access.qp.pd;
  const bool is_alive = !region.life.ended_before(access.from);
  Finding finding{access.rule()};
  if (is_alive && region.binding && region.binding->type == IBV_MW_TYPE_2 && region.binding->qp != access.qp.id) {
    finding = {access.rule(), key + " is of a window that was bound through another QP",
               fmt::format("{} is of type 2, and serves only {}", name, object_name(region.binding->qp)),
               "bind the window through the QP that the request arrives at"};
  } else if (is_alive && &owner == access.qp.process && owner.same_domain(region.pd, pd) == false) {
    finding = of_other_pd(access.rule(), fmt::format("{} ({})", name, key), region.pd,
                          access.srq != nullptr ? object_name(access.srq->id) : qp_text(access.qp), pd);
    finding.values = {{"pd", object_name(region.pd)}};
  } else if (is_alive && overrun) {
    return Finding{
        .rule = access.rule(),
        .reason = fmt::format("{} {} {}", buffer, *overrun, noun),
        .cause = fmt::format(
            "it is {} at {}, and {} covers {} to {}{}", bytes_text(access.length), hex_text(access.address), key,
            hex_text(region.start), hex_text(region.start + region.length),
            region.address != 0 && region.address != region.start ? ", which are not virtual addresses" : ""),
        .fix = damage_to(access, region).value_or("correct the address or the length, or register the whole buffer"),
        .values = {{"length", access.length}, {"mr_length", region.length}}};
  } else if (is_alive && region.is_described && (region.access & access.right) != access.right) {
    finding = {
        .rule = access.rule(),
        .reason = fmt::format("{} lacks {}", noun, access_text(access.right)),
        .cause = fmt::format("{}, with {}, was registered with access {}", name, key, access_text(region.access)),
        .fix = fmt::format("{} it with {}", region.binding ? "bind" : "register", access_text(access.right)),
        .values = {{"missing_access", access_text(access.right)}}};
  } else if (region.life.ended && region.life.ended_before(std::max(access.from, access.until))) {
    finding = {
        .rule = access.rule(),
        .reason = key + " is stale",
        .cause = fmt::format("{} was {} {}", name, region.ended_by, context.when_and_where(owner, *region.life.ended)),
        .fix = "keep the memory registered until every request that uses it has completed",
        .values = {{"key_was", region.ended_by}},
        .likely = is_alive,  // The request may have been done with it by then.
        .rests_on_order = true};
  } else {
    return std::nullopt;
  }
  finding.culprits = Processes{&owner};
  return finding;
}

Verdict check(const Context& context, const Access& access, const std::string& buffer, const std::string& whose) {
  const char* kind = access.is_remote ? "rkey" : "lkey";
  const std::string key = fmt::format("{} {}", kind, hex_text(access.key));
  const auto [region, owner] = region_of(access);
  Verdict verdict = region != nullptr ? misused_region(context, access, *owner, *region, key, buffer, whose)
                                      : unknown_key(context, access, key, whose);
  if (verdict) verdict->values.insert(verdict->values.begin(), {kind, access.key});
  if (verdict && region != nullptr)
    verdict->evidence.push_back(fmt::format("{} {} has {}, and was registered {}", whose, object_name(region->id),
                                            bytes_text(region->length),
                                            context.when_and_where(*owner, region->life.made)));
  // Where a window was meant, or the address was damaged, another key would only get around the mistake.
  const bool may_be_wrong_key =
      region == nullptr || (!region->binding && !(overrun_of(access, *region) && damage_to(access, *region)));
  if (const Region* fit = verdict && may_be_wrong_key ? fit_region(access) : nullptr; fit != nullptr && fit != region)
    verdict->fix =
        fmt::format("use {} {} of {} {}, which allows this very access; otherwise {}", kind,
                    hex_text(access.is_remote ? fit->rkey : fit->lkey), whose, object_name(fit->id), verdict->fix);
  if (verdict && region == nullptr && !verdict->culprits) add_what_key_is(access, *verdict);
  return verdict;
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
  const Qp* original = failed.qp.inherited_from();
  if (const Qp* peer = original != nullptr ? original->peer : failed.peer()) {
    Access access = {*peer,
                     true,
                     request.rkey,
                     request.remote_addr,
                     length,
                     remote_right_of(request.opcode),
                     model::on_clock_of(*peer, failed.qp, work->posted.time),
                     model::on_clock_of(*peer, failed.qp, failed.noticed),
                     nullptr,
                     &request};
    Verdict verdict = length != 0 ? check(context, access, "the remote buffer", "the peer's") : std::nullopt;
    if (!verdict) verdict = invalidated_by_sender(context, failed);
    // With status 10, nothing else about the key is wrong.
    if (verdict && failed.is_any({IBV_WC_REM_ACCESS_ERR})) verdict->likely = false;
    // A busy host spoils the estimate of its clock, so an MR that seems to have gone just after may have gone before.
    if (!verdict && length != 0 && failed.is_any({IBV_WC_REM_ACCESS_ERR}) && !share_a_clock(*peer, failed.qp)) {
      access.until += kSendDelay;
      verdict = check(context, access, "the remote buffer", "the peer's");
    }
    // With no status, only an estimate of the other host's clock says that the key was already stale.
    if (verdict && verdict->rests_on_order && !failed.status && !share_a_clock(*peer, failed.qp))
      verdict->likely = true;
    if (verdict) verdict->evidence.push_back("it was sent to " + qp_text(*peer, failed.qp));
    return verdict;
  }
  if (!failed.is_any({IBV_WC_REM_ACCESS_ERR})) return std::nullopt;
  return Finding{.rule = Rule::RemoteBuffer,
                 .reason = "the peer refused access to its memory",
                 .cause = fmt::format("it asked for {} at {} with rkey {}", bytes_text(length),
                                      hex_text(request.remote_addr), hex_text(request.rkey)),
                 .fix = fmt::format("check at the peer that this rkey is alive, in its QP's PD, covers that range and "
                                    "has {}, and that its QP allows that too",
                                    access_text(remote_right_of(request.opcode))),
                 .evidence = {untraced_peer_text(context, failed.qp)},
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
  Finding finding{
      .rule = Rule::QpAccess,
      .reason = "the peer's QP does not allow " + access_text(right),
      .cause = fmt::format("qp_access_flags of {} is {}", qp_text(*peer, failed.qp), access_text(*peer->access)),
      .evidence = {"that QP was made " + context.when_and_where(*peer->process, peer->life.made)},
      .culprits = Processes{peer->process}};
  return with_cm_depth(context, failed.qp, std::move(finding));
}

}  // namespace rdmatrace::rules
