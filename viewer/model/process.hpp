// One traced process, rebuilt from its events.
#pragma once

#include <deque>
#include <unordered_map>

#include "tracer/config/activity.hpp"
#include "viewer/model/last_steps.hpp"
#include "viewer/stacks/look.hpp"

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

/// What a trace may or may not tell of its process.
enum Knowledge : uint8_t {
  kCalls,         // Every call up to the end had a record, though that may since have been overwritten.
  kTraffic,       // The records of posts and polls.
  kControlCalls,  // The records of all other calls.
  kObjects,       // Of those, the ones that made or changed a live object, or that failed.
  kKeys,          // Every key that was valid.
  kEnding,        // How it ended. Lost if that was after the window of time, or after tracing stopped.
  kFinalState,    // How its objects stood at the end. Lost to the window of time, or to damage.
  kDataPath,      // Lost if only control calls were asked for.
  kAllQueues,     // Lost if it drives some queues itself. The others are still seen.
  kKindsOfKnowledge,
};

/// What its launcher calls a run.
struct LaunchName {
  std::string job;  // Slurm's id, or else the launcher's own. Untrusted, and may be empty.
  std::optional<int> step;
  int64_t attempt = 1;  // Slurm's requeues and torchrun's restarts both count.
  bool was_requeued = false;
  bool was_repeated = false;  // The traces hold a later attempt.
};

struct Process {
  const read::Trace* trace = nullptr;
  size_t index = 0;  // In Job::processes.
  size_t group = 0;  // In Job::groups.
  Time since = 0;    // The start of the window of time that was asked for.

  // Destroyed objects stay too, the latest so many of them.
  std::map<ObjectId, Device> devices;
  std::unordered_map<ObjectId, Pd> pds;
  std::map<ObjectId, Cq> cqs;
  std::map<ObjectId, Srq> srqs;
  std::map<ObjectId, CmId> ids;
  std::vector<std::unique_ptr<Qp>> qps;  // In order of making.
  std::vector<const Qp*> qps_by_id;      // Filled once the process has been read.
  std::vector<Region> regions;           // By rkey.
  std::deque<Connection> connections;    // In the order in which they were asked for.
  std::map<ObjectId, LiveObject> live;
  std::map<ObjectId, Binding> windows;  // The type and the first key of each that is alive.
  uint64_t forgotten_qps = 0;
  uint64_t qps_left_out = 0;  // Those of them that the plan of a large job had no room for.

  std::vector<Failure> failures;  // In order of their first time.
  uint64_t failures_left_out = 0;
  std::vector<QpFailure> stray_failures;                           // Failed completions of no known QP.
  std::array<uint64_t, format::kCountedStatuses> failures_seen{};  // Failed completions in the records, by status.
  std::vector<AsyncEvent> async_events;
  std::vector<Call> unfinished;
  std::vector<Work> unfinished_post;  // The first requests of the post that the thread which crashed was in.
  std::map<ObjectKind, Action> last_destroyed;
  /// For each object whose making was not seen, the last destruction of its kind before it turned up. The recorder
  /// takes the pointer of a destroyed object for a new one if it comes again.
  std::map<ObjectId, Action> destroyed_before;
  std::optional<Call> short_device_list;   // Its last list that had devices, and still lacked one of the kernel's.
  std::vector<ErrnoOrigin> errno_origins;  // The latest for each value.

  History history;      // Of all its QPs together, the forgotten ones too.
  History empty_polls;  // When it polled a CQ and found nothing, to a tenth of a second. Empty in an old trace.

  LastSteps last_steps;
  Action last_action;                // Its last call that did more than find nothing.
  bool has_several_threads = false;  // That made such calls.
  Action empty_channel;              // Its first call that found a non-blocking channel empty.
  Action null_extension;             // Its last ibv_qp_to_qp_ex that returned NULL.
  Time last_progress = 0;            // Its last post, successful completion or connection.
  Time last_creation = 0;
  uint64_t traffic_seen = 0;    // Sends and successful receives in the records that were kept.
  uint64_t creations_seen = 0;  // Likewise, calls that made an object, even one that is not traced.
  Time last_seen = 0;           // Its last sign of life, short of its end.

  /// For each kind of knowledge, the time up to which the trace may lack it: 0 if it is all there.
  std::array<Time, kKindsOfKnowledge> lost_until{};
  uint64_t unwatched_cqs =
      0;  // The CQs that it reads itself, and whose rings the recorder could not search for errors.

  std::optional<config::Activity> activity;  // If it was running when it was read or packed.
  stacks::Stillness stillness;               // Its `since` is 0 unless the process stood still to the end.
  std::optional<size_t> launch;              // In Job::launches, if it is a rank and no mere helper of one.
  LaunchName launch_name;                    // The same for all ranks of a launch.
  const Process* parent = nullptr;           // The traced process whose objects it inherited by fork.
  /// The first later start of the same command or service on its host that runs, or ended well. Never set for a rank.
  const Process* successor = nullptr;

  /// Whether the trace has all of that from `from` on, so that the lack of a record means something.
  [[nodiscard]] bool knows(Knowledge what, Time from = 0) const {
    return (lost_until[what] == 0 || from > lost_until[what]) && (what != kCalls || lost_until[kFinalState] == 0);
  }
  /// Whether `qps` has all that it ever made.
  [[nodiscard]] bool has_every_qp() const { return forgotten_qps == 0 && trace->header().loss.control_records == 0; }
  void lose(Knowledge what, Time until = read::kEndOfTime) { lost_until[what] = std::max(lost_until[what], until); }
  /// Whether the recorder counted more failed completions of that status than the trace holds.
  [[nodiscard]] bool lacks_failures(uint32_t status) const;

  [[nodiscard]] Fate fate() const;
  /// When a handler of its own took the SIGTERM or SIGINT that it then ended on.
  [[nodiscard]] std::optional<Time> handled_stop() const;
  /// Whether it is stopped by a signal or a debugger, or was until its job was ended. Not in an earlier window.
  [[nodiscard]] bool is_stopped() const;
  /// Whether it still runs, or did until it was told to stop. Such a process may only have been idle.
  [[nodiscard]] bool ran_on() const { return fate() == Fate::Running || fate() == Fate::ToldToStop; }
  /// Whether it gave up, crashed or was killed.
  [[nodiscard]] bool ended_badly() const;
  /// When it ended, or when it was seen running. Unknown if it ended without a record.
  [[nodiscard]] std::optional<Time> known_until() const;
  /// When it ended, or else its last sign of life.
  [[nodiscard]] Time end_time() const { return ending().time.value_or(last_seen); }
  [[nodiscard]] const read::ProcessInfo& info() const { return trace->process(); }
  [[nodiscard]] const read::Ending& ending() const { return trace->ending(); }
  [[nodiscard]] std::optional<int> rank() const { return trace->process().rank; }

  [[nodiscard]] const Device* device(ObjectId context) const;
  /// What is known of that device's family.
  [[nodiscard]] const glossary::Provider& provider(ObjectId context) const;
  [[nodiscard]] const Port* port(ObjectId context, uint32_t number) const;
  /// When the command, or the one that packed the trace, found that port active. Few programs read their asynchronous
  /// events, so the trace of an idle one does not show that its link is back.
  [[nodiscard]] std::optional<Time> seen_active(ObjectId context, uint32_t number) const;
  /// When the limit of that SRQ gave its event, if it has not been set again since.
  [[nodiscard]] std::optional<Time> limit_spent(ObjectId srq) const;
  /// The latest QP of that id.
  [[nodiscard]] const Qp* qp(ObjectId id) const;
  /// The region with that key that was alive at `time`; or else the last to end before it; or else one made just after.
  [[nodiscard]] const Region* region(ObjectId context, uint32_t key, bool remote, Time time) const;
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
inline bool share_a_clock(const Qp& a, const Qp& b) { return share_a_clock(*a.process, *b.process); }

}  // namespace rdmatrace::model
