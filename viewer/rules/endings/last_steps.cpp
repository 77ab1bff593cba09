// What a process was last told before it gave up with no failure. The trace cannot show what the program made of that,
// so each cause here states what happened. It is marked likely only if programs often get that very thing wrong.
#include "viewer/rules/endings/crash.hpp"
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {
namespace {

/// What a request does, and what to check if it succeeded and the result is not what the program expects.
struct Effect {
  int opcode;
  std::string_view meaning;
  std::string_view check;
};

constexpr Effect kEffects[] = {
    {IBV_WR_RDMA_WRITE, "a write copies the local buffer to the peer's memory, and tells the peer nothing",
     "check the opcode, the addresses and the length, and that no buffer was mapped anew after it was registered; the "
     "peer may read the data only once it has been told"},
    {IBV_WR_RDMA_READ, "a read copies the peer's memory, as it is at that moment, to the local buffer",
     "check the opcode, remote_addr and the length, that the peer had filled its buffer by then, and that no buffer "
     "was mapped anew after it was registered"},
    {IBV_WR_ATOMIC_CMP_AND_SWP, "it stores swap only if the word equals compare_add, and succeeds either way",
     "put the expected value in compare_add and the new one in swap; the local buffer gets the old word"},
    {IBV_WR_ATOMIC_FETCH_AND_ADD, "it adds compare_add, and ignores swap",
     "put the amount in compare_add; the local buffer gets the word as it was before"},
    {IBV_WR_RDMA_WRITE_WITH_IMM, "its data goes to remote_addr, and the receive's own buffer is left alone",
     "read the data at remote_addr, or use IBV_WR_SEND_WITH_IMM; convert imm_data with htonl and ntohl"},
    {IBV_WR_SEND_WITH_IMM, "imm_data arrives as it was given, and is meant to be in network byte order",
     "convert imm_data with htonl at the sender, and with ntohl at the receiver"},
    {IBV_WR_SEND, "a plain send carries no immediate data, and fills the oldest receive, up to byte_len",
     "check the sender's SGEs and their lengths, and that no buffer was mapped anew after it was registered; find the "
     "buffer by wr_id; use IBV_WR_SEND_WITH_IMM if imm_data is to arrive"},
};

/// What programs often expect of a call that succeeds, and do not get.
constexpr std::pair<CallId, std::string_view> kAnswers[] = {
    {CallId::ibv_get_device_list,
     "choose among the devices that it lists: names differ between hosts, and NULL ends the list"},
    {CallId::ibv_query_port, "on RoCE the lid is 0, so address by GID; state and active_mtu are enums, not sizes"},
    {CallId::ibv_query_gid, "choose an index that is in use: an empty entry gives zeros, and no error"},
    {CallId::ibv_query_qp, "ask in attr_mask for each attribute that is to be read"},
    {CallId::ibv_create_cq, "allow for a cqe that is greater than the one asked for"},
    {CallId::ibv_get_async_event, "go by each event's type: all objects of a context share one queue of events"},
    {CallId::rdma_get_cm_event,
     "go by each event's type and id: all ids of a channel share one queue, and every step adds an event"},
};

/// "offset 64 of mr#1".
std::string memory_text(const Qp& qp, uint32_t key, bool is_remote, uint64_t address, Time time) {
  const model::Region* region = qp.process->region(qp.context, key, is_remote, time);
  if (region == nullptr || !region->is_described) return hex_text(address);
  return fmt::format("offset {} of {}", address - region->start, object_name(region->id));
}

/// `what` says how the process came by the request, which was posted on `qp`.
Finding told_of(const std::string& what, const Qp& qp, const Work& work) {
  const read::Request& request = work.request;
  Finding finding{.rule = Rule::EndedBadly, .fix = "check the fields of that request", .noticed = work.posted.time};
  finding.cause = fmt::format("{} {}, of {}", what, work_text(work), bytes_text(request.length));
  for (const read::Sge& sge : work.sges().first(std::min<size_t>(work.sges().size(), 3)))
    finding.cause += ", local at " + memory_text(qp, sge.lkey, false, sge.addr, work.posted.time);
  if (format::has_remote_buffer(request.opcode) && qp.peer != nullptr)
    finding.cause += ", remote at " + memory_text(*qp.peer, request.rkey, true, request.remote_addr, work.posted.time);
  if (format::is_atomic(request.opcode)) finding.cause += fmt::format(", with compare_add {}", request.extra.first);
  if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) finding.cause += fmt::format(" and swap {}", request.extra.second);
  const auto* effect = std::ranges::find(kEffects, request.opcode, &Effect::opcode);
  if (effect == std::end(kEffects)) return finding;
  // An empty read is a usual way to flush or to probe a connection.
  const bool is_empty = request.length == 0 && (request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_RDMA_WRITE);
  finding.likely = format::has_immediate(request.opcode) || is_empty;
  finding.cause += fmt::format("; {}", is_empty ? "it carried no data, so byte_len is 0" : effect->meaning);
  finding.fix = is_empty ? "set num_sge and each SGE's length, or call ibv_wr_set_sge after the ibv_wr_ call that "
                           "begins the request"
                         : effect->check;
  return finding;
}

bool cleans_up(const Call& call) {
  const auto is_named = [&](std::string_view part) { return call.name().find(part) != std::string::npos; };
  return call.type->has(format::kDestroys) || std::ranges::any_of(std::array{"_destroy_", "_free", "_ack_"}, is_named);
}

/// It posted, and gave up as soon as a CQ had nothing.
Verdict empty_poll(const Context& context, const Process& process) {
  const model::Action& last = process.last_action;
  for (const auto& [id, cq] : process.cqs) {
    const Time after = cq.last_empty_poll.time - last.at.time;
    if (last.call->call_class == format::CallClass::Post && after > 0 && after < kWindDown)
      return guess(
          fmt::format("it took an empty CQ for a failure: it polled {} {}, and nothing had completed yet",
                      object_name(id), context.when_and_where(process, cq.last_empty_poll)),
          "poll until the completion comes: 0 from ibv_poll_cq and ENOENT from ibv_start_poll mean \"try again\"");
  }
  return std::nullopt;
}

Verdict last_cq_event(const Context& context, const Process& process) {
  for (const auto& [id, cq] : process.cqs) {
    if (cq.last_event <= last_step_time(process)) continue;
    const std::string what =
        fmt::format("its last input was an event of {} at {}", object_name(id), context.when(cq.last_event));
    if (cq.last_empty_poll.time > cq.last_event)
      return guess(what + ", and it took the empty poll after that for a failure",
                   "allow for an event whose completion an earlier poll has already taken");
    return guess(what + ", which gives only the CQ and its cq_context",
                 "give ibv_create_cq the cq_context that the program expects, and poll the CQ that the event names");
  }
  return std::nullopt;
}

/// A crash right after memory was freed.
Verdict used_freed_memory(const Context& context, const Process& process) {
  const std::vector<Call>& calls = process.last_steps.calls;
  if (process.fate() != Fate::Crashed || calls.empty() || !cleans_up(calls.back()) ||
      calls.back().end < process.last_action.at.time)
    return std::nullopt;
  return guess(fmt::format("it used memory that {} had just freed, {}", calls.back().name(),
                           context.when_and_where(process, calls.back().at)),
               fmt::format("call {} only after the last use, or copy what is needed first", calls.back().name()));
}

Verdict unawaited_request(const Context& /*context*/, const Process& process) {
  const model::LastSteps& steps = process.last_steps;
  // A result that is not there yet is wrong data, which does not explain a crash.
  if (steps.sent_on == 0 || steps.sent.posted.time != last_step_time(process) || process.fate() == Fate::Crashed)
    return std::nullopt;
  return guess(fmt::format("it did not wait for {}, which it had just posted", work_text(steps.sent)),
               "poll a request's completion before using its result");
}

Verdict received_message(const Qp& qp, const model::LastSteps& steps) {
  if (qp.is_datagram())
    return guess("it misread the datagram that it had just received, whose payload follows 40 bytes for the GRH",
                 "read the payload at offset 40 of the receive's buffer, and take 40 off byte_len");
  const std::string what = fmt::format("its last input was {}, of {}, which took", work_text(steps.completed),
                                       bytes_text(steps.completed.request.length));
  const model::LastSteps* theirs = qp.peer != nullptr ? &qp.peer->process->last_steps : nullptr;
  if (theirs != nullptr && theirs->sent_on == qp.peer->id && theirs->sent.message_index == steps.wc.position &&
      format::is_message(theirs->sent.request.opcode))
    return told_of(what, *qp.peer, theirs->sent);
  // Of a message whose post is not known, the completion tells this much.
  if ((steps.wc_fields & IBV_WC_EX_WITH_BYTE_LEN) == 0) return std::nullopt;
  Work message = {};
  message.is_from_ring = true;
  message.posted = steps.polled;
  message.request.length = steps.wc.byte_len;
  message.request.opcode = steps.wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? IBV_WR_RDMA_WRITE_WITH_IMM
                           : (steps.wc.wc_flags & IBV_WC_WITH_IMM) != 0 ? IBV_WR_SEND_WITH_IMM
                                                                        : IBV_WR_SEND;
  return message.request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM && qp.peer != nullptr
             ? std::nullopt
             : Verdict(told_of(what, qp, message));
}

/// The program has closed `qp`, and its last completion was one of the flushes.
Finding own_flush(const Context& context, const Qp& qp) {
  for (const Qp* end : {&qp, qp.peer}) {
    const std::optional<Moment> closed = end != nullptr ? end->closed() : std::nullopt;
    const bool lost_some = closed && (end == &qp || end->counts.messages > qp.counts.receives_done);
    if (lost_some && end->counts.signalled > end->counts.sends_done && end->sends.last_post.time < closed->time)
      return guess(fmt::format("{} was closed {} with {} outstanding, and that flushed what had not gone out",
                               qp_text(*end, qp), context.when_and_where(*end->process, *closed),
                               count_text(end->counts.signalled - end->counts.sends_done, "signalled send")),
                   "poll the completion of the last send before disconnecting, or closing the QP");
  }
  return guess(fmt::format("it took a flush for a failure: it had itself closed {} {}, which flushes every request",
                           qp_text(qp), context.when_and_where(*qp.process, qp.drained.value_or(Moment{}))),
               "take IBV_WC_WR_FLUSH_ERR as normal after moving a QP to the error state or disconnecting it");
}

Verdict last_completion(const Context& context, const Process& process) {
  const model::LastSteps& steps = process.last_steps;
  const Qp* qp = process.qp(steps.wc.qp);
  if (steps.polled_count == 0 || steps.polled.time != last_step_time(process)) return std::nullopt;
  if (const Verdict stale = last_input_was_stale(context, process))
    return guess(stale->reason + ": " + stale->cause, stale->fix);
  if (const std::optional<uint64_t> address = process.ending().fault_address;
      address && *address - steps.wc.wr_id < kPage)
    return guess(fmt::format("it took the wr_id of its last completion, {}, for a pointer: the fault address is {}",
                             hex_text(steps.wc.wr_id), hex_text(*address)),
                 "set wr_id in every request, sends and receives alike, and keep what it points to until it completes");
  if (qp != nullptr && qp->drained && steps.wc.status == IBV_WC_WR_FLUSH_ERR) return own_flush(context, *qp);
  if (qp == nullptr || steps.wc.status != IBV_WC_SUCCESS || steps.completed.request.wr_id != steps.wc.wr_id)
    return std::nullopt;
  if (steps.completed.is_receive) return received_message(*qp, steps);
  Finding finding = told_of("its last input was the completion of", *qp, steps.completed);
  finding.noticed = steps.polled.time;
  if (qp->send_cq == qp->recv_cq && qp->counts.receives > qp->counts.receives_done)
    return guess(
        fmt::format("it took the completion of {} for that of a receive, which is still outstanding on the same CQ",
                    work_text(steps.completed)),
        "tell completions apart by wr_id or opcode, and poll on until the receive's comes");
  finding.fix += "; a poll returns a count, opcodes are IBV_WC_ constants there, and a send's byte_len is undefined";
  if (steps.completed.is_built) finding.fix += "; set wr_id before the ibv_wr_ call that begins the request";
  return finding;
}

Verdict last_set_up_step(const Context& context, const Process& process) {
  const Call* call = last_call(process);
  if (call == nullptr) return std::nullopt;
  if (const model::Binding* window = find_in(process.windows, call->object); window && window->type == IBV_MW_TYPE_2)
    return guess(fmt::format("it called ibv_bind_mw on {}, which is of type 2; that inline function then returns "
                             "EINVAL, and leaves no record",
                             object_name(call->object)),
                 "bind a window of type 2 with IBV_WR_BIND_MW, or allocate one of type 1");
  const auto* answer = std::ranges::find(kAnswers, call->type->id, &std::pair<CallId, std::string_view>::first);
  if (answer == std::end(kAnswers) || call->failed) return std::nullopt;
  const model::CmId* id = find_in(process.ids, call->object);
  Finding finding{Rule::EndedBadly, "", "its last input came from " + call_text(*call), std::string(answer->second)};
  if (id == nullptr || !id->last_event) return finding;
  if (id->state == model::CmState::Responded) return guess(id_without_qp(*id).reason, id_without_qp(*id).fix);
  finding.cause =
      fmt::format("its last input was {} for {}, {}", describe::constant_name(api::kCmEventType, *id->last_event),
                  object_name(id->id), context.when_and_where(process, {call->end, call->at.site}));
  const bool has_data = *id->last_event == (id->is_passive ? RDMA_CM_EVENT_CONNECT_REQUEST : RDMA_CM_EVENT_ESTABLISHED);
  if (!has_data || id->peer == nullptr) return finding;
  finding.cause +=
      fmt::format("; the peer gave private_data_len {} to {}", id->peer->private_length, id->peer->step_name());
  if (id->life.ended && id->state == model::CmState::Requested) return std::nullopt;
  finding.fix =
      "if private data is expected, set private_data_len at the sender, allow for zeros that pad it to a "
      "greater length, and copy it before rdma_ack_cm_event; " +
      finding.fix;
  return finding;
}

/// It is told nothing of a peer's read, write or atomic, but it may have looked at that memory.
Verdict peers_last_access(const Context& /*context*/, const Process& process) {
  for (const auto& qp : process.qps) {
    const model::LastSteps* theirs = qp->peer != nullptr ? &qp->peer->process->last_steps : nullptr;
    if (theirs != nullptr && theirs->sent_on == qp->peer->id && !format::is_message(theirs->sent.request.opcode) &&
        format::has_remote_buffer(theirs->sent.request.opcode))
      return told_of("the last access to its memory was the peer's:", *qp->peer, theirs->sent);
  }
  return std::nullopt;
}

/// A child that makes no RDMA call has no trace, so all that shows is that its parent gives up.
Verdict pages_kept_from_children(const Context& /*context*/, const Process& process) {
  const auto shares_a_page = [](const model::Region& each) {
    return each.is_described && !each.life.ended && each.address != 0 &&
           (each.address % kPage != 0 || each.length % kPage != 0);
  };
  const auto region = std::ranges::find_if(process.regions, shares_a_page);
  if (region == process.regions.end() || !process.trace->has_called(CallId::ibv_fork_init)) return std::nullopt;
  return Finding{
      Rule::EndedBadly, "",
      fmt::format(
          "it had called ibv_fork_init, so a forked child lacks the pages of {}, and other data that lies in them",
          object_name(region->id)),
      "if a child crashed, give registered memory whole pages of its own, and keep the child away from it"};
}

}  // namespace

const Call* last_call(const Process& process) {
  const model::LastSteps& steps = process.last_steps;
  // A program that has given up still cleans up.
  const auto last = std::find_if(steps.calls.rbegin(), steps.calls.rend(), [](const Call& call) {
    return !cleans_up(call) && !call.is(CallId::rdma_disconnect) && !call.is(CallId::ibv_get_device_name);
  });
  return last != steps.calls.rend() && last->end >= std::max(steps.polled.time, process.last_progress) ? &*last
                                                                                                       : nullptr;
}

Time last_step_time(const Process& process) {
  const Call* call = last_call(process);
  return call != nullptr ? call->end : std::max(process.last_steps.polled.time, process.last_steps.sent.posted.time);
}

Verdict why_it_gave_up(const Context& context, const Process& process) {
  if (process.last_action.call == nullptr || process.has_several_threads || process.rank() || process.ending().sender ||
      !process.knows(kDataPath) || !process.knows(kTraffic, last_step_time(process)))
    return std::nullopt;
  if (const std::optional<Wait> wait = wait_of(process); wait && wait->is_long) return account_of(process, *wait);
  Verdict verdict;
  if (process.end_time() - process.last_seen < kStuckAfter)
    verdict = first_verdict(
        std::array{last_cq_event, used_freed_memory, empty_poll, last_completion, unawaited_request, last_set_up_step},
        context, process);
  // Wrong data makes a program give up, and seldom makes it crash.
  if (process.fate() == Fate::Crashed)
    return verdict && (verdict->likely || verdict->noticed == 0) ? verdict : std::nullopt;
  return verdict || !process.unfinished.empty()
             ? verdict
             : first_verdict(std::array{peers_last_access, pages_kept_from_children}, context, process);
}

}  // namespace rdmatrace::rules
