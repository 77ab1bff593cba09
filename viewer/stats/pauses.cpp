#include "viewer/stats/pauses.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "viewer/stats/waiting_time.hpp"

namespace rdmatrace::stats {
namespace {

constexpr size_t kMostSlicesWhileReading = 256;

void keep_if_long(std::array<Pause, 3>& longest, const Pause& pause) {
  if (pause.duration_ns <= longest.back().duration_ns) return;
  longest.back() = pause;
  std::ranges::sort(longest, std::greater{}, &Pause::duration_ns);
}

/// Where the traffic was overwritten, the gaps in the history still show a job's habits, such as its checkpoints.
void add_earlier_pauses(const model::Process& process, Pace& pace) {
  const Time kept_from = pace.first;
  uint64_t steps = 0;
  Time moved = 0;
  for (const model::Span& span : process.history.spans()) {
    if (span.from > kept_from) break;
    if (moved > process.since) {
      keep_if_long(pace.longest, {span.from - moved, span.from, 0, steps});
      pace.first = std::min(pace.first, moved);
    }
    steps += span.moved.sends + span.moved.sends_done + span.moved.receives_done;
    moved = span.until;
  }
}

/// In the order of rdmatrace-format(5).
template <class Visit>
void each_number(Pace& pace, const Visit& visit) {
  Time unused = 0;
  Pause no_pause;
  visit(pace.is_partial, pace.first, pace.last, pace.steps, unused, unused, unused);
  auto& [first, second, third] = pace.longest;
  for (Pause* pause : {&first, &second, &third, &pace.latest_own, &no_pause, &no_pause})
    visit(pause->duration_ns, pause->ended, pause->site, pause->before);
}

/// A trace is untrusted, and the rules add and scale these times.
bool is_plausible(const Pace& pace) {
  const auto is_within = [](Time time, Time most) { return time >= 0 && time <= most; };
  if (!is_within(pace.last, read::kEndOfTime) || !is_within(pace.first, pace.last)) return false;
  Time rest = pace.last - pace.first;
  const auto fits = [&](const Pause& pause) {
    return is_within(pause.duration_ns, rest) && is_within(pause.ended, pace.last);
  };
  return fits(pace.latest_own) && std::ranges::all_of(pace.longest, [&](const Pause& pause) {
           return fits(pause) && (rest -= pause.duration_ns) >= 0;
         });
}

std::optional<Pace> pace_in(const std::string& body) {
  std::istringstream text(body);
  Pace pace;
  each_number(pace, [&](auto&... numbers) { (text >> ... >> numbers); });
  return text && is_plausible(pace) ? std::optional(pace) : std::nullopt;
}

}  // namespace

std::string pace_text(Pace pace) {
  std::ostringstream text;
  each_number(pace, [&](const auto&... numbers) { ((text << numbers << ' '), ...); });
  return text.str() + '\n';
}

std::string pace_without_sites(const std::string& body) {
  std::optional<Pace> pace = pace_in(body);
  if (!pace) return "";
  for (Pause& pause : pace->longest) pause.site = 0;
  pace->latest_own.site = 0;
  return pace_text(*pace) + text_of(slices_in(body));
}

std::string stored_pace_text(const read::Trace& trace) {
  std::string body;
  for (const read::Chunk& chunk : trace.chunks()) {
    if (chunk.header.kind == format::ChunkKind::Pace) trace.read_chunk(chunk, body);
  }
  return body;
}

// MPI libraries connect when they first send, and so set up among their traffic.
void Pauses::control_call(const model::Process& /*process*/, const read::Event& event) {
  if (reading_.pace.last == 0 || event.depth != 0) return;
  const bool registers = event.call->makes == read::ObjectKind::Mr;
  if (registers ? ++reading_.registrations > set_up_registrations_
                : event.call->makes != read::ObjectKind::Qp && !event.call->has(format::kSetsQpState))
    return;
  reading_.set_up_in_this_gap_ns +=
      std::max<Time>(event.end - std::max({event.start, reading_.pace.last, reading_.set_up_until}), 0);
  reading_.set_up_until = std::max(reading_.set_up_until, event.end);
}

void Pauses::before_post(const model::Qp& qp, const model::Work& work) {
  if (reading_.pace.last != 0) take_step(*qp.process, work.posted, true);
}

void Pauses::completed(const model::Qp& qp, const model::Work& /*work*/, const read::Event& poll,
                       const read::Completion& wc) {
  if (wc.status == IBV_WC_SUCCESS) take_step(*qp.process, {poll.start, poll.site}, false);
}

void Pauses::finished(const model::Process& process) {
  reading_.pace.is_partial = !process.knows(model::kTraffic);
  if (reading_.pace.is_partial) add_earlier_pauses(process, reading_.pace);
  const std::string text = stored_pace_text(*process.trace);
  const std::optional<Pace> stored = pace_in(text);
  // A stored pace is of the whole run, so it does not suit a window that ends earlier.
  paces_.push_back(stored && process.knows(model::kEnding) ? *stored : reading_.pace);
  Slices slices = stored ? slices_in(text) : Slices();
  slices_.push_back(slices.empty() ? whole_run_slices(process, std::move(reading_.slices)) : std::move(slices));
  reading_ = {};
}

void Pauses::take_step(const model::Process& process, model::Moment at, bool is_post) {
  Pace& pace = reading_.pace;
  const Time previous = std::exchange(pace.last, std::max(at.time, pace.last));
  const Time gap = pace.last - previous;
  const Time active = gap - std::min(std::exchange(reading_.set_up_in_this_gap_ns, 0), gap);
  const Slice slice = {.from = previous,
                       .until = pace.last,
                       .steps = 1,
                       .active_ns = active,
                       .own_ns = is_post ? active : 0,
                       .awaited_ns = is_post ? 0 : active,
                       .longest_ns = active};
  // A gap in which traffic was overwritten is no pause.
  if (previous <= process.lost_until[model::kTraffic]) {
    pace = {.first = at.time, .last = pace.last, .longest = {}, .latest_own = {}};
    if (previous != 0 && process.trace->has(format::kSampled)) reading_.unconfirmed += slice;
    return;
  }
  keep_if_long(pace.longest, {gap, at.time, at.site, pace.steps});
  if (is_post && active >= pace.latest_own.duration_ns / 2) pace.latest_own = {active, at.time, at.site, pace.steps};
  ++pace.steps;
  add_to_slices(slice);
}

// Of older traffic the recorder keeps short runs. Each is a sample of how the time was spent.
void Pauses::event(const model::Process& /*process*/, const read::Event& event) {
  reading_.is_after_gap = reading_.is_after_gap || event.after_gap;
  if (reading_.unconfirmed.steps == 0) return;
  const Slice gaps = std::exchange(reading_.unconfirmed, {});
  const bool is_in_order = reading_.slices.empty() || reading_.slices.back().until <= gaps.from;
  if (!std::exchange(reading_.is_after_gap, false) && is_in_order) add_to_slices(gaps);
}

void Pauses::add_to_slices(const Slice& gap) {
  Slices& slices = reading_.slices;
  const auto add = [&](Slices& to, const Slice& next) {
    if (!to.empty() && (next.length() == 0 || next.until - to.back().from <= reading_.slice_ns)) {
      to.back() += next;
    } else if (next.length() != 0) {
      to.push_back(next);
    }
  };
  add(slices, gap);
  while (slices.size() > kMostSlicesWhileReading) {
    reading_.slice_ns *= 2;
    for (const Slice& each : std::exchange(slices, {})) add(slices, each);
  }
}

Time most_spent_waiting(const model::Process& process, const Pause& pause) {
  Time polled = 0;
  // One loop polls several CQs, so their times are not added.
  for (const auto& [id, cq] : process.cqs) {
    const Time after_progress = std::max<Time>(cq.last_empty_poll.time - process.last_progress, 0);
    polled = std::max(polled, process.trace->clock().duration(cq.polling_ticks) - after_progress);
  }
  const auto polls = [&](Time since, Time end) {
    return static_cast<double>(process.empty_polls.between(since, end).empty_polls);
  };
  const double all = polls(0, process.last_progress);
  const double share = all != 0 ? polls(pause.ended - pause.duration_ns, pause.ended) / all : 1;
  return std::max(static_cast<Time>(static_cast<double>(polled) * share), time_asleep_for_events(process));
}

}  // namespace rdmatrace::stats
