// What a process asked of the CQs that it waited on, against what could still complete there.
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {
namespace {

/// Why nothing of `qp` will complete where the process waits, if the last thing that it did was to make it so.
Verdict nothing_to_come(const Context& context, const Qp& qp, const Wait& wait) {
  const Process& process = *qp.process;
  const auto because = [](std::string cause, std::string fix) {
    return Finding{Rule::Hang, "nothing will complete there", std::move(cause), std::move(fix)};
  };
  const auto discarded = [&](const std::string& what) {
    return because(fmt::format("{} was {} {} with {} outstanding, and that discards its completions", qp_text(qp),
                               qp.ended_by_reset ? "reset" : "destroyed",
                               context.when_and_where(process, qp.life.ended.value_or(Moment{})), what),
                   "move the QP to the error state, and poll its requests' flushes, before it is reset or destroyed");
  };
  const bool sent_last = !qp.sends.pending.empty() && qp.sends.last_post.time == process.last_progress;
  const Work* awaited = qp.sends.oldest_awaited();
  if (wait.is_on(qp.send_cq)) {
    const Work* last = sent_last && !qp.failure ? &qp.sends.pending.items().back() : nullptr;
    if (last != nullptr && qp.life.ended && qp.counts.signalled > qp.counts.sends_done)
      return discarded(work_text(*last));
    if (last != nullptr && awaited == nullptr)
      return because(
          fmt::format("{} on {} is unsignalled, so it gives no completion", work_text(*last), qp_text(qp)),
          last->is_built
              ? "set IBV_SEND_SIGNALED in wr_flags before the ibv_wr_ call that begins the request, which reads them"
              : "set IBV_SEND_SIGNALED on the request that the program waits for");
  } else if (const model::Cq* own = find_in(process.cqs, qp.send_cq);
             own != nullptr && awaited != nullptr && sent_last && qp.counts.exact &&
             own->last_empty_poll.time < awaited->posted.time) {
    return because(fmt::format("{} on {} completes on {}, which was not polled after it", work_text(*awaited),
                               qp_text(qp), object_name(own->id)),
                   "poll the QP's own send_cq");
  }
  if (wait.is_on(qp.recv_cq)) {
    const bool ended_last =
        qp.life.ended && qp.life.ended->time >= process.last_progress && process.last_action.object == qp.id;
    if (ended_last && !qp.drained && !qp.failure && qp.counts.receives > qp.counts.receives_done)
      return discarded(count_text(qp.counts.receives - qp.counts.receives_done, "receive"));
  } else if (const model::Cq* own = find_in(process.cqs, qp.recv_cq);
             own != nullptr && holds_a_message(qp) && !qp.closed() &&
             std::max(own->last_empty_poll.time, own->last_completion) < wait.at.time - wait.lasted.value_or(0)) {
    return because(
        fmt::format("the peer's message has reached {}, and completes on {}, which the process does not wait on",
                    qp_text(qp), object_name(own->id)),
        "poll or arm the QP's own recv_cq");
  }
  return std::nullopt;
}

}  // namespace

// The provider holds a queue's lock meanwhile, and a call that never gets the lock leaves no record.
Verdict lock_left_held(const Context& context, const Process& process, Time since) {
  since = std::max(since, process.lost_until[kTraffic]);
  for (const auto& qp : process.qps) {
    if (!qp->life.ended && qp->open_batch.time > since)
      return Finding{Rule::Hang, fmt::format("the batch on {} is still open, so nothing is posted", qp_text(*qp)),
                     fmt::format("ibv_wr_start was called {}, and neither ibv_wr_complete nor ibv_wr_abort after it",
                                 context.when_and_where(process, qp->open_batch)),
                     "end every batch, even an empty one, and check the result of ibv_wr_complete"};
  }
  for (const auto& [id, cq] : process.cqs) {
    if (!cq.life.ended && cq.open_poll.time > since && cq.open_poll.time <= process.last_action.at.time)
      return Finding{Rule::Hang,
                     fmt::format("{} is still locked, so the next poll of it cannot return", object_name(id)),
                     fmt::format("ibv_start_poll succeeded {}, and ibv_end_poll was never called",
                                 context.when_and_where(process, cq.open_poll)),
                     "call ibv_end_poll after each ibv_start_poll that returns 0"};
  }
  return std::nullopt;
}

void find_empty_wait(const Context& context, const Process& process, const Wait& wait, bool listens,
                     Findings& findings) {
  // An idle poller has nothing outstanding either, so that alone is no fault.
  const bool may_be_idle = process.ran_on() || (wait.how == Wait::How::Outside && process.fate() != Fate::GaveUp);
  const bool is_judged = !may_be_idle || (context.hang_after && wait.lasted >= context.hang_after);
  // But one that was told to stop while it polled where nothing could complete is not known to have been well.
  const bool is_in_doubt = process.fate() == Fate::ToldToStop && wait.how == Wait::How::Polls && !process.rank();
  if (!is_judged && !is_in_doubt) return;
  Verdict verdict = lock_left_held(context, process, process.last_progress);
  Moment at = wait.at;
  for (auto qp = process.qps.begin(); qp != process.qps.end() && !verdict && !listens; ++qp) {
    verdict = nothing_to_come(context, **qp, wait);
    if (verdict) verdict->qp = qp->get();
    if (verdict && (*qp)->sends.last_post.time != 0) at = (*qp)->sends.last_post;
  }
  if (!is_judged || !verdict) {
    if (!verdict && is_in_doubt && !listens) verdict = competing_threads(context, process);
    if (!verdict && is_in_doubt && !listens) verdict = account_of(process, wait);
    if (!verdict) return;
    add(findings, process, at,
        {.rule = Rule::StoodStill,
         .reason = fmt::format("{} {}, when it was told to stop", process_text(process), wait.text()),
         .cause = verdict->cause,
         .fix = "nothing, if it was idle; otherwise " + verdict->fix,
         .subject = &process});
    return;
  }
  Finding& finding = add_wait(findings, process, at, std::move(*verdict));
  finding.symptom = "the process " + wait.text();
  finding.evidence = {"it was last seen waiting " + context.when_and_where(process, wait.at)};
  finding.likely = true;
  finding.is_cut_short = !wait.lasted;
  finding.culprits = Processes{&process};
  if (process.fate() == Fate::Running) finding.severity = Severity::Warning;
}

Verdict account_of(const Process& process, const Wait& wait) {
  model::Counts all;
  const Qp* closed_on_srq = nullptr;
  bool was_accessed = false;
  for (const auto& qp : process.qps) {
    const model::Counts& counts = qp->counts;
    if (!counts.exact) return std::nullopt;
    if (wait.is_on(qp->send_cq)) {
      all.sends += counts.sends;
      all.signalled += counts.signalled;
      all.sends_done += counts.sends_done;
    }
    if (!wait.is_on(qp->recv_cq)) continue;
    all.receives += counts.receives;
    all.receives_done += counts.receives_done;
    all.errors += counts.errors;
    was_accessed = was_accessed || (qp->peer != nullptr && qp->peer->counts.sends > qp->peer->counts.messages);
    if (qp->srq != 0 && qp->drained) closed_on_srq = qp.get();
    if (qp->srq != 0 && !qp->drained && qp->receive_queue().oldest_awaited() != nullptr) return std::nullopt;
  }
  if (all.signalled + all.receives > all.sends_done + all.receives_done + all.errors) return std::nullopt;
  const auto because = [&](const std::string& cause, std::string fix) {
    return guess(
        fmt::format("it waited where nothing could complete: it had posted {} ({} signalled) and {}, and polled "
                    "every completion that those give{}",
                    count_text(all.sends, "send"), all.signalled, count_text(all.receives, "receive"), cause),
        std::move(fix));
  };
  if (closed_on_srq != nullptr)
    return because(fmt::format("; the receives of {} are not flushed when {} is closed",
                               object_name(closed_on_srq->srq), qp_text(*closed_on_srq)),
                   "drain a QP that has an SRQ by waiting for IBV_EVENT_QP_LAST_WQE_REACHED");
  if (const size_t count = process.last_steps.polled_count; count > 1)
    return because(fmt::format("; its last poll gave {} at once", count), "count every completion that a poll returns");
  if (was_accessed && all.sends == 0)
    return because("; the peer's reads, atomics and plain writes give their target no completion",
                   "post a receive, and have the peer use IBV_WR_RDMA_WRITE_WITH_IMM or follow with a send");
  if (all.signalled < all.sends)
    return because("; an unsignalled request gives none",
                   "wait for one completion for each request with IBV_SEND_SIGNALED, or set that on each");
  return because("",
                 "wait only for what was posted: a chain ends at the first NULL next, each message needs a receive of "
                 "its own, and an earlier poll may have taken the completion");
}

}  // namespace rdmatrace::rules
