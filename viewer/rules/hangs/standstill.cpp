// Which processes of a group wait for a message, and for how long they have.
#include "viewer/rules/hangs/waiting.hpp"

namespace rdmatrace::rules {
namespace {

/// Reads and writes into a process are progress too, though it is never told of them.
Time last_traffic(const Process& process) {
  Time last = process.last_progress;
  for (const auto& qp : process.qps) {
    for (const Qp* sender : qp->pointed_at_by)
      last = std::max(last, model::on_clock_of(*qp, *sender, sender->sends.last_post.time));
  }
  return last;
}

/// One that stopped polling early in the standstill, without giving up, is not waiting: it may be the one that stalled.
void drop_those_that_stopped_early(const model::Job& job, Standstill& standstill) {
  Time began = 0;
  Time ended = 0;
  for (const Waiter& waiter : standstill.waiters) {
    began = std::max(began, job.common_time(*waiter.process, waiter.process->last_progress));
    ended = std::max(ended, job.common_time(*waiter.process, waiter.wait.until.value_or(0)));
  }
  std::erase_if(standstill.waiters, [&](const Waiter& waiter) {
    const bool gave_up = waiter.process->fate() == Fate::GaveUp && waiter.wait.is_long;
    const Time until = job.common_time(*waiter.process, waiter.wait.until.value_or(read::kEndOfTime / 2));
    const bool stopped_early = ended - began >= kStuckAfterIfKilled && until < began + (ended - began) / 2;
    return stopped_early && !gave_up && waiter.wait.until.has_value();
  });
}

bool is_stub(const Process* process) { return process->trace->has(format::kStub); }

bool is_in_library(const Context& context, const Process& process) {
  const std::optional<stacks::Place>& place = context.position(process).place;
  return place && place->is_in_library;
}

/// Ranks of one host may talk through shared memory, so queues that stand still prove a standstill only if the job
/// needs them, or if a rank is seen not to run at all.
bool proves_a_standstill(const Context& context, const Processes& ranks) {
  const bool spans_hosts =
      context.job.missing_count(*ranks.front()) != 0 ||
      std::ranges::any_of(ranks, [&](const Process* rank) { return !share_a_clock(*rank, *ranks.front()); });
  return std::ranges::any_of(ranks, [&](const Process* rank) {
    const bool has_left = rank->stillness.since == 0 && rank->fate() != Fate::Running;
    return (spans_hosts && rank->stillness.had_moved) || rank->stillness.has_slept || rank->is_stopped() || has_left;
  });
}

/// A job in which no traffic has begun, while some ranks have not opened a device and the others have.
bool awaits_its_start(const Context& context, const Processes& ranks) {
  return (context.job.missing_count(*ranks.front()) != 0 || std::ranges::any_of(ranks, is_stub)) &&
         std::ranges::none_of(ranks, [](const Process* rank) { return rank->stillness.had_moved; });
}

std::optional<Wait> watched_wait(const Context& context, const Process& rank, bool awaits_start) {
  const stacks::Stillness& still = rank.stillness;
  if (still.since == 0 || rank.is_stopped() || rank.fate() == Fate::Finished || is_stub(&rank)) return std::nullopt;
  // Ranks find each other over sockets or files, with any code. A rank with no trace may be no later than the others.
  const bool is_waiting = awaits_start ? context.job.missing_count(rank) == 0 || is_in_library(context, rank)
                                       : !rank.knows(kAllQueues) && is_in_library(context, rank);
  if (!is_waiting) return std::nullopt;
  const Time began = std::max(still.since, awaits_start ? 0 : still.worked_until);
  const std::optional<stacks::Place>& place = context.position(rank).place;
  return Wait{.how = Wait::How::Watched,
              .at = {began, 0},
              .until = still.until,
              .lasted = still.until - began,
              .call = place ? place->call() : "",
              .is_long = still.until - began >= kStuckAfter};
}

/// A library's progress thread waits on its CQs whatever the program does.
bool is_progress_threads(const Context& context, const Process& rank, const Wait& wait) {
  const std::optional<stacks::Place>& place = context.position(rank).place;
  const auto polled_by_another = [&](const model::Cq* cq) {
    return cq->polled_by != 0 && cq->polled_by != rank.info().pid;
  };
  return place && !place->is_in_library && (wait.sleeps() || std::ranges::any_of(wait.cqs, polled_by_another)) &&
         stacks::owner_of(context.symbolizer.call_site(*rank.trace, wait.at.site, wait.at.time)) ==
             stacks::Owner::Library;
}

}  // namespace

std::optional<Time> still_since(const Context& context, const Processes& members) {
  Time since = 0;
  for (const Process* member : members) {
    const stacks::Stillness& still = member->stillness;
    Time moved = member->last_progress;
    if (!member->knows(kAllQueues) || !member->knows(kDataPath)) {
      const bool is_still = still.since != 0 && still.is_watched;
      if (!is_still && member->fate() == Fate::Running) return std::nullopt;
      moved = is_still ? std::max({moved, still.since, still.worked_until}) : member->end_time();
      if (!is_still && !member->ending().time && !still.is_watched) return std::nullopt;
    }
    since = std::max(since, context.job.common_time(*member, moved));
  }
  return since;
}

bool waits_for_its_peer(const Qp& qp) {
  const bool was_used =
      qp.counts.sends != 0 || qp.counts.receives_done != 0 || (qp.peer != nullptr && qp.peer->counts.sends != 0);
  return qp.srq == 0 && was_used && !qp.is_datagram() && !qp.is_srd;
}

std::vector<Standstill> find_standstills(const Context& context, const std::set<const Process*>& failed) {
  std::vector<Standstill> all;
  for (const Processes& members : context.job.groups()) {
    Standstill standstill = {members, {}, {}, 0};
    const std::optional<Time> since = members.front()->rank() ? still_since(context, members) : std::nullopt;
    const bool is_proved = since && proves_a_standstill(context, members);
    const bool awaits_start = is_proved && awaits_its_start(context, members);
    const auto is_inside = [&](const Process* each) { return is_in_library(context, *each); };
    std::optional<bool> has_library;
    standstill.last_progress = since.value_or(0);
    for (const Process* process : standstill.members) {
      standstill.last_progress =
          std::max(standstill.last_progress, context.job.common_time(*process, process->last_progress));
      if (failed.contains(process)) continue;
      std::optional<Wait> wait = wait_of(*process);
      if (wait && wait->is_long && process->rank() && is_progress_threads(context, *process, *wait)) {
        // If no rank is inside the library, they wait for its threads in some way of their own.
        if (!has_library) has_library = std::ranges::any_of(members, is_inside);
        if (*has_library) continue;
      }
      if (!wait && is_proved) wait = watched_wait(context, *process, awaits_start);
      if (!wait) continue;
      Waiter waiter = {process, *wait, listening_qps(*process, *wait), wait->lasted};
      if (wait->until) waiter.quiet_for = std::min(*wait->until - last_traffic(*process), wait->lasted.value_or(0));
      // A retry or a keepalive is no progress, if the process has done nothing else since its request.
      if (const Qp* qp = waiter.asking();
          wait->until && qp != nullptr && qp->reminders != 0 && qp->peer == nullptr && model::only_reminded(*qp))
        waiter.quiet_for = *wait->until - qp->asked;
      // Killed at an unknown time, it may have died before its peer's message came.
      if (!wait->until) {
        std::erase_if(waiter.listens_on, [](const Qp* qp) {
          return qp->peer != nullptr && qp->peer->counts.messages > qp->counts.receives_done;
        });
      }
      // One that has armed a CQ and has nothing to receive may be anywhere.
      if (!waiter.listens_on.empty() || (process->rank() && !wait->sleeps())) standstill.waiters.push_back(waiter);
    }
    drop_those_that_stopped_early(context.job, standstill);
    if (standstill.waiters.empty()) continue;
    std::set<const Process*> waiting;
    for (const Waiter& waiter : standstill.waiters) waiting.insert(waiter.process);
    std::ranges::copy_if(standstill.members, std::back_inserter(standstill.absent),
                         [&](const Process* process) { return !waiting.contains(process); });
    all.push_back(std::move(standstill));
  }
  return all;
}

}  // namespace rdmatrace::rules
