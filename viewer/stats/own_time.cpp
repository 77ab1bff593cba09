#include "viewer/stats/own_time.hpp"

#include <algorithm>
#include <numeric>

#include "viewer/stats/waiting_time.hpp"
#include "viewer/stats/windows.hpp"

namespace rdmatrace::stats {
namespace {

constexpr Time kFewestSteps = 32;
constexpr Time kShortestWatch = 4 * read::kSecond;
/// A window belongs to a rank's late interval if the rank cost the others more than this share of it.
constexpr double kNoiseShare = 0.1;
constexpr size_t kOneOffPauses = 3;
constexpr size_t kLastWindows = 2;

double ratio(Time part, Time whole) {
  return whole > 0 ? std::min(static_cast<double>(part) / static_cast<double>(whole), 1.0) : 0;
}

bool is_enough(const model::Process& process, const Slice& all) {
  return all.steps >= kFewestSteps || (is_only_sampled(process) && all.watched_ns >= kShortestWatch);
}

bool has_gaps(const Slice& slice) { return 2 * (slice.own_ns + slice.awaited_ns) > slice.active_ns; }

/// A slice, with what only the peers' traces tell of it.
struct Spent : Slice {
  Time unread_ns = 0;
};

/// Where the records are gone, all that it did not spend polling is its own.
Shares shares_of(const Spent& slice) {
  const double polled = ratio(slice.polled_ns, slice.active_ns);
  return {has_gaps(slice) ? ratio(slice.own_ns, slice.own_ns + slice.awaited_ns) : 1 - polled, polled,
          slice.watched_ns != 0 ? std::optional(ratio(slice.without_cpu_ns, slice.watched_ns)) : std::nullopt,
          ratio(slice.blocked_ns, slice.watched_ns), ratio(slice.unread_ns, slice.active_ns)};
}

/// What most ranks did in one window. Of two middle values, each is that of the rank which waited more.
struct Usual {
  Shares shares;
  bool has_gaps = false;

  explicit Usual(std::span<const Spent> ranks) {
    std::vector<double> own_by_gaps;
    std::vector<double> blocked;
    std::vector<double> unread;
    std::vector<double> not_polled;
    std::vector<double> without_cpu;
    for (const Spent& rank : ranks) {
      if (rank.active_ns == 0) continue;
      const Shares each = shares_of(rank);
      if (stats::has_gaps(rank)) own_by_gaps.push_back(each.own);
      blocked.push_back(each.blocked);
      unread.push_back(each.unread);
      not_polled.push_back(1 - each.polled);
      if (each.without_cpu) without_cpu.push_back(*each.without_cpu);
    }
    if (2 * not_polled.size() <= ranks.size()) return;
    has_gaps = 2 * own_by_gaps.size() > ranks.size();
    shares.blocked = lower_median(blocked);
    shares.unread = lower_median(unread);
    shares.polled = 1 - lower_median(not_polled);
    shares.own = has_gaps ? lower_median(own_by_gaps) : 1 - shares.polled;
    if (!without_cpu.empty()) shares.without_cpu = lower_median(without_cpu);
  }
};

/// Of the time in which it could run, the share for which it did.
double cpu_share(const Shares& shares) {
  return 1 - std::min(shares.without_cpu.value_or(0) / std::max(1 - shares.blocked, 0.01), 1.0);
}

/// For a rank that polls in the thread that does its work. All that it polls is waiting, even for shared memory or for
/// a flag that a peer writes. So it is late by as much as it polls less than the others.
double share_lost_to_a_poller(const Shares& own, const Usual& all) {
  const Shares& usual = all.shares;
  const bool is_crowded =
      usual.without_cpu ? *usual.without_cpu > kCrowdedShare : all.has_gaps && usual.polled < 0.75 * (1 - usual.own);
  if (!is_crowded) return usual.polled - own.polled;
  if (!usual.without_cpu || !own.without_cpu) return std::min(usual.polled - own.polled, own.own - usual.own);
  // A rank that has no CPU cannot poll, so only a part of a wait shows, and that part differs twofold by chance.
  constexpr double kLeastPolled = 0.15;
  const double waited = std::min(usual.polled + *usual.without_cpu, 1 - usual.blocked);
  const double expected = usual.polled * std::min(cpu_share(own) / std::max(cpu_share(usual), 0.01), 1.0);
  const double polled_less = waited * (expected - 2 * own.polled) / std::max(usual.polled, kLeastPolled);
  const bool polled_as_much = own.polled > usual.polled + kLeastPolled / 3;
  return std::max(polled_less, polled_as_much ? 0 : std::min(own.blocked - usual.blocked, waited));
}

double share_lost_to(const model::Process& process, const Spent& slice, const Usual& all) {
  const Shares own = shares_of(slice);
  const Shares& usual = all.shares;
  const bool is_sampled = is_only_sampled(process);
  const bool sleeps = takes_events(process);
  if (!is_sampled && !sleeps && !has_progress_thread(process)) return share_lost_to_a_poller(own, all);
  // Its polls tell nothing, so it is late by as much as it posts, or takes its messages, later than the others.
  double lost = all.has_gaps && has_gaps(slice) ? own.own - usual.own : 0;
  if (own.unread > usual.unread) lost = std::max(lost, own.unread - usual.unread);
  if (usual.without_cpu > kCrowdedShare) lost -= std::max(own.without_cpu.value_or(0) - *usual.without_cpu, 0.0);
  // A library that drives its own queues spins while it waits.
  return is_sampled && !sleeps && usual.without_cpu ? std::max(lost, own.blocked - usual.blocked) : lost;
}

/// For each rank, the times in which any message waited for it, in order and not overlapping.
std::map<const model::Process*, Slices> unread_times(std::span<const LogPair> pairs) {
  std::map<const model::Process*, std::vector<std::pair<Time, Time>>> waits;
  for (const LogPair& pair : pairs)
    std::ranges::copy(left_unread(*pair.sent, *pair.received), std::back_inserter(waits[pair.receiver]));
  std::map<const model::Process*, Slices> joined;
  for (auto& [rank, own] : waits) {
    std::ranges::sort(own);
    Slices& slices = joined[rank];
    for (const auto& [arrived, taken] : own) {
      const Time from = slices.empty() ? arrived : std::max(arrived, slices.back().until);
      if (from < taken) slices.push_back({.from = from, .until = taken, .active_ns = taken - from});
    }
  }
  return joined;
}

Time longest_pauses(std::span<const Slice> slices, Time since, Time until) {
  std::vector<Time> longest(kOneOffPauses);
  for (const Slice& slice : slices) {
    if (slice.until > since && slice.from < until) longest.push_back(slice.longest_ns);
  }
  std::ranges::sort(longest, std::greater{});
  return std::accumulate(longest.begin(), longest.begin() + kOneOffPauses, Time{0});
}

/// Where CPUs are short, the scheduler alone can hold one rank back for seconds. Unless that rank was seen to be
/// blocked, it must be late for long, or by much for most of the run. Where nobody measured whether CPUs were short,
/// few polls are not enough: it must also have posted, or taken its messages, late.
bool may_be_scheduling(const Lateness& late) {
  constexpr double kLeastDifference = 0.18;
  constexpr double kClearShare = 0.36;
  constexpr Time kLongestChance = 20 * read::kSecond;
  if (late.active_ns >= kLongestChance) return false;
  const bool acted_late =
      std::max(late.own.own - late.usual.own, late.own.unread - late.usual.unread) >= kLeastDifference;
  if (!late.usual.without_cpu) return !acted_late;
  if (late.usual.without_cpu <= kCrowdedShare || late.own.blocked - late.usual.blocked >= kLeastDifference)
    return false;
  // Polls differ twofold by chance, and more in single windows.
  const bool is_clear = late.steady_share >= kClearShare && (acted_late || 3 * late.own.polled < late.usual.polled);
  return !is_clear || 3 * late.active_ns < 2 * late.run_ns;
}

}  // namespace

std::vector<TimeSplit> time_splits(const model::Job& job, const Pauses& pauses) {
  std::vector<TimeSplit> splits;
  for (const model::Process& process : job.processes()) {
    const Slice all = between(pauses.slices(process), job.since(), job.until());
    if (all.steps < kFewestSteps) continue;
    TimeSplit split = {&process, 0, 0, std::nullopt, is_only_sampled(process)};
    const bool polls = !split.is_sampled && !takes_events(process) && !has_progress_thread(process);
    for (const Slice& whole : pauses.slices(process)) {
      const Slice slice = between({&whole, 1}, job.since(), job.until());
      if (!polls && !has_gaps(slice)) continue;
      // The time without a CPU is shared out as the rest is.
      const Time ran = slice.active_ns - slice.blocked_ns - slice.without_cpu_ns;
      const auto starved = static_cast<Time>(static_cast<double>(slice.without_cpu_ns) * ratio(slice.polled_ns, ran));
      const Time waited = std::min(polls ? slice.polled_ns + starved : slice.awaited_ns, slice.active_ns);
      split.waiting_ns += waited;
      split.own_ns += slice.active_ns - waited;
    }
    if (const std::optional<double> share = shares_of({all}).without_cpu)
      split.without_cpu_ns = static_cast<Time>(*share * static_cast<double>(split.own_ns + split.waiting_ns));
    if (split.own_ns + split.waiting_ns > 0) splits.push_back(split);
  }
  return splits;
}

std::vector<Lateness> lateness_among(const model::Job& job, const Pauses& pauses, const Latencies& latencies,
                                     std::span<const model::Process* const> ranks) {
  std::vector<const model::Process*> measured;
  std::vector<Time> firsts;
  std::vector<Time> lasts;
  for (const model::Process* rank : ranks) {
    const Slice all = between(pauses.slices(*rank), job.since(), job.until());
    if (!is_enough(*rank, all)) continue;
    measured.push_back(rank);
    firsts.push_back(job.common_time(*rank, all.from));
    lasts.push_back(job.common_time(*rank, all.until));
  }
  if (measured.size() < 2 || 2 * measured.size() <= ranks.size()) return {};
  const Windows windows(job, lower_median(firsts), lower_median(lasts));

  std::vector<std::vector<Spent>> by_window(windows.size());
  std::vector<Usual> usual;
  std::map<const model::Process*, Slices> unread = unread_times(latencies.pairs_among(ranks));
  for (size_t window = 0; window < windows.size(); ++window) {
    for (const model::Process* rank : measured) {
      const Time from = windows.start(window, *rank);
      const Time until = windows.start(window + 1, *rank);
      by_window[window].push_back(
          {between(pauses.slices(*rank), from, until), between(unread[rank], from, until).active_ns});
    }
    usual.emplace_back(by_window[window]);
  }

  std::vector<Lateness> all;
  for (size_t index = 0; index < measured.size(); ++index) {
    const model::Process& rank = *measured[index];
    std::vector<double> lost;
    std::vector<double> gains;
    for (size_t window = 0; window < windows.size(); ++window) {
      const Spent& slice = by_window[window][index];
      const auto active = static_cast<double>(slice.active_ns);
      lost.push_back(active * share_lost_to(rank, slice, usual[window]));
      gains.push_back(lost.back() - active * kNoiseShare);
    }
    for (const auto& [first, end] : best_stretches(gains)) {
      Lateness late = {.process = &rank, .own = {}, .usual = {}};
      Spent own;
      for (size_t window = first; window < end; ++window) {
        own += by_window[window][index];
        own.unread_ns += by_window[window][index].unread_ns;
      }
      if (own.active_ns == 0) continue;
      for (size_t window = first; window < end; ++window) {
        const double weight = ratio(by_window[window][index].active_ns, own.active_ns);
        const Shares& shares = usual[window].shares;
        late.lost_ns += static_cast<Time>(lost[window]);
        late.usual.own += weight * shares.own;
        late.usual.blocked += weight * shares.blocked;
        late.usual.unread += weight * shares.unread;
        late.usual.polled += weight * shares.polled;
        if (shares.without_cpu)
          late.usual.without_cpu = late.usual.without_cpu.value_or(0) + weight * *shares.without_cpu;
      }
      for (const std::vector<Spent>& window : by_window) late.run_ns += window[index].active_ns;
      late.since = own.from;
      late.until = own.until;
      late.active_ns = own.active_ns;
      late.own = shares_of(own);
      late.steady_share = ratio(late.lost_ns - longest_pauses(pauses.slices(rank), own.from, own.until), own.active_ns);
      // The last windows may be shorter than one step of the job, and then say nothing by themselves.
      size_t last_steps = windows.size() - kLastWindows;
      while (last_steps > 0 &&
             windows.start(windows.size(), rank) - windows.start(last_steps, rank) < 2 * own.longest_ns)
        --last_steps;
      late.lasts_to_the_end = end >= last_steps;
      late.is_late_at_the_end =
          late.lasts_to_the_end || std::accumulate(&gains[last_steps], &gains.back() + 1, 0.0) > 0;
      if (!may_be_scheduling(late)) all.push_back(late);
    }
  }
  return all;
}

}  // namespace rdmatrace::stats
