// The rank that the others wait for, step after step. viewer/stats/own_time.hpp has the measure.
#include "viewer/rules/pace/phases.hpp"
#include "viewer/stats/own_time.hpp"
#include "viewer/stats/sightings.hpp"
#include "viewer/stats/waiting_time.hpp"

namespace rdmatrace::rules {
namespace {

using stats::Lateness;

/// Where it was while it was late: by the last look at it, if that found it outside its library, or else by `run`.
std::string doing_text(const Context& context, const Lateness& late) {
  constexpr size_t kFramesShown = 4;
  const stacks::Position& last = context.position(*late.process);
  std::vector<stats::Sighting> sightings = stats::sightings_of(*late.process->trace);
  std::reverse(sightings.begin(), sightings.end());
  for (const stats::Sighting& seen : sightings) {
    if (seen.time >= late.since && seen.time <= late.until)
      return fmt::format("at {} it was blocked in {}", context.when(seen.time), seen.place);
  }
  if (!late.lasts_to_the_end || !last.place || last.place->is_in_library) return "";
  return fmt::format("at {} it was in {}", context.when(last.taken),
                     stacks::frames_text(last.place->frames, kFramesShown));
}

/// A rank posts late too if it waits for another through shared memory, or for that one to write to it, as NCCL's
/// senders do. Its own trace shows neither wait.
bool waits_for(const Context& context, const Lateness& late, const Lateness& other) {
  const Process& process = *late.process;
  if (stats::is_only_sampled(process))
    return process.info().host == other.process->info().host &&
           (other.own.blocked - late.own.blocked >= kLikelyStragglerShare ||
            (doing_text(context, late).empty() && !doing_text(context, other).empty()));
  // Where CPUs are short, how little a rank polls is a weaker sign than that another is blocked.
  if (late.usual.without_cpu > stats::kCrowdedShare && other.own.blocked - late.own.blocked >= kStragglerShare)
    return true;
  const auto only_writes_to = [](const Process& from, const Process& to) {
    return std::ranges::any_of(from.qps, [&](const auto& qp) {
      return qp->peer != nullptr && qp->peer->process == &to && qp->counts.messages == 0 &&
             qp->counts.sends >= kStepsToCompare;
    });
  };
  return stats::has_progress_thread(process) && only_writes_to(*other.process, process) &&
         !only_writes_to(process, *other.process);
}

/// Whether `other` was late too for most of the time for which `late` was.
bool is_during(const Lateness& late, const Lateness& other, const model::Job& job) {
  const auto common = [&](const Lateness& each, Time time) { return job.common_time(*each.process, time); };
  const Time together = std::min(common(late, late.until), common(other, other.until)) -
                        std::max(common(late, late.since), common(other, other.since));
  return together >= (late.until - late.since) / 2;
}

/// The spells in which a rank held the others up by itself, the costliest first.
std::vector<Lateness> late_spells(const Context& context, const Processes& launch) {
  std::vector<Lateness> late = stats::lateness_among(context.job, context.pauses, context.latencies, launch);
  std::erase_if(late, [&](const Lateness& each) {
    // Chance makes a rank a little late for a few seconds, so in a short time it must have lost more.
    const Time enough = std::max(each.active_ns, std::min(kShortestSlowPhase, each.run_ns - each.run_ns / 3));
    return each.steady_share * static_cast<double>(each.active_ns) <
               kLikelyStragglerShare * static_cast<double>(enough) ||
           !is_a_phase(*each.process, each.active_ns, each.run_ns, each.lasts_to_the_end, 3);
  });
  std::ranges::stable_sort(late, std::greater{}, &Lateness::lost_ns);
  const auto drop_if_any_other = [&](const auto& explains) {
    const std::vector<Lateness> all = late;
    std::erase_if(late, [&](const Lateness& each) {
      return std::ranges::any_of(
          all, [&](const Lateness& other) { return other.process != each.process && explains(each, other); });
    });
  };
  drop_if_any_other([&](const Lateness& each, const Lateness& other) {
    return (is_during(each, other, context.job) || is_during(other, each, context.job)) &&
           waits_for(context, each, other);
  });
  // The job goes at the pace of its slowest rank, so one that is far less late at the same time holds nobody up.
  drop_if_any_other([&](const Lateness& each, const Lateness& other) {
    return is_during(each, other, context.job) && other.steady_share >= 2 * each.steady_share;
  });
  for (Lateness& each : late) {
    const auto is_its_next = [&](const Lateness& other) {
      return other.process == each.process && other.since > each.since;
    };
    if (std::ranges::any_of(late, is_its_next)) each.is_late_at_the_end = false;
  }
  return late;
}

/// For spells of the same time, the costliest first.
Finding straggler(const Context& context, const Processes& launch, std::span<const Lateness> spells) {
  Processes slow;
  for (const Lateness& each : spells) slow.push_back(each.process);
  const Lateness* slowest = &spells.front();
  const Process& process = *slowest->process;
  const stats::Shares& own = slowest->own;
  const stats::Shares& usual = slowest->usual;
  const std::string share =
      percent_text(static_cast<double>(slowest->lost_ns) / static_cast<double>(slowest->active_ns));
  const std::string span = span_text(context, slowest->since, slowest->until, slowest->active_ns, slowest->run_ns);
  Processes waiting = launch;
  std::erase_if(waiting, [&](const Process* rank) { return std::ranges::count(slow, rank) != 0; });
  const bool is_sampled = stats::is_only_sampled(process);
  Finding finding = {
      .rule = Rule::Straggler,
      .cause = fmt::format("{} waited for {} for {} of {}: {} of {}", processes_text(waiting), processes_text(slow),
                           share, span, duration_text(slowest->lost_ns), duration_text(slowest->active_ns)),
      .fix = fmt::format("the time is lost in that rank and not on the network: on {}, look for uneven work, slow I/O, "
                         "a throttled GPU or another process on its CPU",
                         host_text(process)),
      .values = {{"waited_ns", slowest->lost_ns},
                 {"run_ns", slowest->active_ns},
                 {"since_ns", slowest->since - context.job.start()}},
      .likely = slowest->steady_share < kStragglerShare || is_sampled || stats::takes_events(process) ||
                2 * own.polled > usual.polled || usual.without_cpu > stats::kCrowdedShare,
      .process = &process,
      .culprits = slow,
      .act = fmt::format("kept the other ranks waiting for {} of {}", share, span),
      .noticed = slowest->since,
      .repeated = slowest->until};
  if (std::ranges::all_of(spells, [](const Lateness& each) {
        return !each.is_late_at_the_end && has_passed(*each.process, each.since, each.until);
      })) {
    finding.over_since = slowest->until;
    finding.over_because = "it kept pace again";
  }
  if (own.own - usual.own >= kLikelyStragglerShare / 2)
    finding.evidence.push_back(fmt::format("{} of its time passed before its own posts, and {} of most other ranks'{}",
                                           percent_text(own.own), percent_text(usual.own),
                                           is_sampled ? ", by samples of the queues that they drive themselves" : ""));
  if (own.blocked - usual.blocked >= kLikelyStragglerShare / 2)
    finding.evidence.push_back(
        fmt::format("it was asleep, in I/O or stopped for {} of the time, and most other ranks for {}",
                    percent_text(own.blocked), percent_text(usual.blocked)));
  if (own.unread - usual.unread >= kLikelyStragglerShare / 2)
    finding.evidence.push_back(
        fmt::format("messages had arrived and waited for it for {} of the time, and for most other ranks for {}",
                    percent_text(own.unread), percent_text(usual.unread)));
  if (usual.polled - own.polled >= kLikelyStragglerShare / 10)
    finding.evidence.push_back(fmt::format("it waited on its CQs for {} of the time, and most other ranks for {}",
                                           percent_text(own.polled), percent_text(usual.polled)));
  if (own.without_cpu && usual.without_cpu) {
    finding.evidence.push_back(fmt::format("it waited for a CPU for {} of the time, and most other ranks for {}",
                                           percent_text(*own.without_cpu), percent_text(*usual.without_cpu)));
    if (*own.without_cpu - *usual.without_cpu >= slowest->steady_share / 2)
      finding.fix = fmt::format(
          "it lacked a CPU: on {}, look for another process on its cores, for two ranks that are "
          "bound to one, or for a cgroup's CPU limit",
          host_text(process));
  }
  if (std::string doing = doing_text(context, *slowest); !doing.empty()) finding.evidence.push_back(std::move(doing));
  const stats::Pause& pause = context.pauses.pace(process).latest_own;
  if (pause.ended >= slowest->since && pause.ended <= slowest->until) finding.at.time = pause.ended;
  if (!process.knows(kTraffic, slowest->since)) finding.evidence.emplace_back(kRestsOnSamples);
  return finding;
}

}  // namespace

void find_stragglers(const Context& context, Findings& findings) {
  if (!context.compares_pace) return;
  for (const Processes& ranks : context.job.launches()) {
    std::vector<Lateness> spells = late_spells(context, ranks);
    for (auto first = spells.begin(), end = first; first != spells.end(); first = end) {
      end = std::stable_partition(first + 1, spells.end(), [&](const Lateness& each) {
        return is_during(each, *first, context.job) || is_during(*first, each, context.job);
      });
      findings.push_back(straggler(context, ranks, {first, end}));
    }
  }
}

}  // namespace rdmatrace::rules
