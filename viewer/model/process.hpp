// One traced process, rebuilt from its events.
#pragma once

#include <deque>
#include <unordered_map>

#include "tracer/config/activity.hpp"
#include "viewer/model/failure.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::glossary {
struct Provider;
}

namespace rdmatrace::model {

/// The gist of a call.
struct Action {
  const read::CallType* call = nullptr;
  Moment at;
  ObjectId object = 0;
  std::optional<uint64_t> wr_id;
  std::optional<uint32_t> qp_num = {};  // Of the last completion that it gave.
  uint32_t tid = 0;
};

/// How a process ended, as far as blame goes.
enum class Fate {
  Running,
  Finished,    // It exited with 0, or ran another program.
  GaveUp,      // It exited with another status, or aborted.
  Crashed,     // A fault such as SIGSEGV.
  ToldToStop,  // SIGTERM, SIGINT, SIGHUP or SIGQUIT, or the exit status that a shell gives for one of them.
  Killed,      // Any other signal.
  Unrecorded,  // Most often SIGKILL, at some time after its last sign of life.
};

struct Process {
  const read::Trace* trace = nullptr;
  size_t index = 0;  // In Job::processes.

  // Destroyed objects stay too, the latest so many of them.
  std::map<ObjectId, Device> devices;
  std::unordered_map<ObjectId, Pd> pds;
  std::map<ObjectId, Cq> cqs;
  std::map<ObjectId, Srq> srqs;
  std::map<ObjectId, CmId> ids;
  std::vector<std::unique_ptr<Qp>> qps;  // In order of making.
  std::vector<Region> regions;           // By rkey.
  std::map<ObjectId, LiveObject> live;
  uint64_t forgotten_qps = 0;
  uint64_t qps_left_out = 0;    // Those of them that the plan of a large job had no room for.
  Time regions_known_from = 0;  // Regions that ended before this may be missing.
  bool has_unseen_keys = false;

  std::vector<Failure> failures;  // In order of their first time.
  uint64_t failures_left_out = 0;
  std::vector<QpFailure> stray_failures;                           // Failed completions of no known QP.
  std::array<uint64_t, format::kCountedStatuses> failures_seen{};  // Failed completions in the records, by status.
  std::vector<AsyncEvent> async_events;
  std::vector<Call> unfinished;
  std::vector<ErrnoOrigin> errno_origins;  // The latest for each value.

  History history;      // Of all its QPs together, the forgotten ones too.
  History empty_polls;  // When it polled a CQ and found nothing, to a tenth of a second. Empty in an old trace.

  Action last_action;                // Its last call that did more than find nothing.
  bool has_several_threads = false;  // That made such calls.
  Action empty_channel;              // Its first call that found a non-blocking channel empty.
  Action null_extension;             // Its last ibv_qp_to_qp_ex that returned NULL.
  Time last_progress = 0;            // Its last post, successful completion or connection.
  Time last_creation = 0;
  uint64_t traffic_seen = 0;    // Sends and successful receives in the records that were kept.
  uint64_t creations_seen = 0;  // Likewise, calls that made an object, even one that is not traced.
  Time last_seen = 0;           // Its last sign of life, short of its end.

  // Each loss covers the time up to one of these, which is 0 if there was none.
  Time traffic_whole_from = 0;  // No traffic after this is missing.
  Time control_whole_from = 0;  // No control call after this is missing.
  Time objects_whole_from = 0;  // Before this, even the calls that made or changed a live object may be missing.
  Time unrecorded_until = 0;    // Before this, any call may have gone without a record.

  bool is_whole = true;        // No call that made or changed a live object, or that failed, was lost.
  bool knows_ending = true;    // False if it ended after the window of time, or tracing stopped before it did.
  bool sees_end = true;        // False if the window of time, or damage, hides how things stood at the end.
  bool sees_traffic = true;    // False if the data path was not recorded at all.
  bool hides_traffic = false;  // It drives some queues itself. The others are still seen.
  uint64_t unwatched_cqs = 0;  // Of those queues, the CQs whose rings the recorder could not search for errors.

  std::optional<config::Activity> activity;  // If it was running when it was read or packed.
  std::optional<size_t> launch;              // In Job::launches, if it is a rank.

  /// Whether every call from `time` to the end was recorded, so that the lack of one means something.
  [[nodiscard]] bool sees_calls_from(Time time) const { return sees_end && unrecorded_until <= time; }
  /// Whether the recorder counted more failed completions of that status than the trace holds.
  [[nodiscard]] bool lacks_failures(uint32_t status) const;

  [[nodiscard]] Fate fate() const;
  /// Whether it gave up, crashed or was killed.
  [[nodiscard]] bool ended_badly() const;
  /// When it ended, or when it was seen running. Unknown if it ended without a record.
  [[nodiscard]] std::optional<Time> known_until() const;
  [[nodiscard]] const read::Ending& ending() const { return trace->ending(); }
  [[nodiscard]] std::optional<int> rank() const { return trace->process().rank; }

  [[nodiscard]] const Device* device(ObjectId context) const;
  /// What is known of that device's family.
  [[nodiscard]] const glossary::Provider& provider(ObjectId context) const;
  [[nodiscard]] const Port* port(ObjectId context, uint32_t number) const;
  /// The latest QP of that id.
  [[nodiscard]] const Qp* qp(ObjectId id) const;
  /// The region with that key that was alive at `time`; or else the last to end before it; or else the next made.
  [[nodiscard]] const Region* region(ObjectId context, uint32_t key, bool remote, Time time) const;
  /// Whether a key that no region has at `time` really was not valid.
  [[nodiscard]] bool knows_all_keys(Time time) const;
  /// The live objects that a call with these arguments names.
  [[nodiscard]] std::vector<Operand> operands(const read::Value& args) const;
  /// Unknown if either was imported.
  [[nodiscard]] std::optional<bool> same_domain(ObjectId pd, ObjectId other) const;
};

template <class Map>
auto find_in(Map& map, ObjectId id) -> decltype(&map.begin()->second) {
  const auto found = map.find(id);
  return found != map.end() ? &found->second : nullptr;
}

/// Whether their times can be compared exactly.
bool share_a_clock(const Process& a, const Process& b);

}  // namespace rdmatrace::model
