#include "viewer/model/loading/load.hpp"

#include <algorithm>

#include "viewer/model/loading/failure_tracker.hpp"
#include "viewer/model/loading/object_tracker.hpp"
#include "viewer/model/loading/traffic_tracker.hpp"

namespace rdmatrace::model {
namespace {

void judge_sight(Process& process) {
  const read::Trace& trace = *process.trace;
  const bool is_harmed =
      trace.is_cut_short() || trace.damaged_chunks() != 0 || trace.was_overtaken() || trace.has(format::kStopped);
  const format::Loss& loss = trace.header().loss;
  process.sees_end = process.sees_end && !is_harmed && loss.unrecorded_calls == 0;
  process.is_whole = !is_harmed && loss.object_records == 0;
  process.sees_traffic = !trace.has(format::kControlOnly);
  // The record of which queue was taken over may be among those that were dropped.
  if (!process.is_whole && trace.succeeded_with(format::kHidesQueue | format::kHidesObject) != nullptr)
    process.hides_traffic = true;
  process.has_unseen_keys =
      process.has_unseen_keys || trace.process().forked || trace.succeeded_with(format::kHidesKeys) != nullptr;
  if (loss.control_records != 0)
    process.regions_known_from = std::max(process.regions_known_from, trace.clock().time(loss.control_until));
}

void note_action(Process& process, const read::Event& event) {
  process.last_seen = std::max(process.last_seen, event.end);
  if (event.depth != 0 || event.call->is_fact() || event.unfinished) return;
  const bool is_bookkeeping = event.verb ? event.requests.empty() && event.completions.empty()
                                         : event.call->call_class == format::CallClass::Event;
  if (is_bookkeeping || event.error == EAGAIN || event.is_builder()) return;
  process.last_action = {event.call, {event.end, event.site}, event.object, std::nullopt};
  if (!event.requests.empty()) process.last_action.wr_id = event.requests.back().wr_id;
  if (!event.completions.empty()) process.last_action.wr_id = uint64_t{event.completions.back().wr_id};
}

}  // namespace

Allowance allowance_among(size_t processes) {
  const size_t count = std::max<size_t>(processes, 1);
  return {std::max<size_t>(32768 / count, 32), std::max<size_t>(4096 / count, 4), std::max<size_t>(1024 / count, 16),
          std::max<size_t>(262144 / count, 256)};
}

uint64_t load(Process& process, const LoadOptions& options, const Allowance& allowance, uint64_t bytes_before,
              const read::EventStream::Seen& skipped) {
  const Observers& observers = options.observers;
  ObjectTracker objects(process, allowance, observers);
  TrafficTracker traffic(process, objects, options.since, allowance, observers);
  FailureTracker failures(process, objects, traffic, options.since);
  read::EventStream stream(std::array{process.trace}, read::Order::Return, skipped);
  uint64_t reported = 0;
  while (const read::Event* event = stream.next()) {
    if (event->end > options.until) {
      process.sees_end = false;
      break;
    }
    if (event->verb || event->call->has(format::kFrequent) || event->call->is_fact()) traffic.take(*event);
    if (!event->verb) objects.take(*event);
    failures.take(*event);
    note_action(process, *event);
    if (event->end >= options.since) observers.event(process, *event);
    if (options.progress && stream.bytes_read() != reported)
      options.progress(bytes_before + (reported = stream.bytes_read()));
  }
  const std::optional<Time> end = process.ending().time;
  if (options.until != read::kEndOfTime && (!end || *end > options.until)) process.sees_end = false;
  judge_sight(process);
  objects.finish();
  failures.finish();
  return stream.bytes_read();
}

}  // namespace rdmatrace::model
