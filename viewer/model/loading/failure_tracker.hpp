// Gathers each failed call with what failed beneath it, and sees whether the program got over it.
#pragma once

#include <tuple>

#include "viewer/model/loading/traffic_tracker.hpp"

namespace rdmatrace::model {

class FailureTracker {
 public:
  FailureTracker(Process& process, ObjectTracker& objects, TrafficTracker& traffic, Time since)
      : process_(process), objects_(objects), traffic_(traffic), since_(since) {}

  /// Every event, after the other trackers have had it.
  void take(const read::Event& event);
  void finish();

 private:
  /// The kind of thing that a call is for, such as making an MR or moving one QP to RTR.
  struct Purpose {
    uint32_t what = 0;
    uint64_t detail = 0;
    bool operator<(const Purpose& other) const { return std::tie(what, detail) < std::tie(other.what, other.detail); }
  };
  /// What a call was to act on, which tells a second try from another call of the same kind.
  struct Target {
    uint64_t site = 0;
    uint64_t start = 0;  // With `length`, the memory to register.
    uint64_t length = 0;
    std::string address;   // To bind, or to reach.
    ObjectId qp = 0;       // That the call acts on.
    ObjectId context = 0;  // Of the PD that it names.
  };
  struct Open {
    size_t index;  // In Process::failures.
    Target target;
  };
  struct Thread {
    std::vector<Call> nested;
    std::optional<CmEvent> event;
    std::optional<ErrnoOrigin> errno_origin;
    std::optional<size_t> latest_refusal;
  };

  static Purpose purpose_of(const read::Event& event);
  static std::optional<Purpose> purpose_of_event(int type);
  [[nodiscard]] Target target_of(const read::Event& event) const;
  static bool is_second_try(const Purpose& purpose, const Failure& failure, const Target& failed, const Target& tried);
  std::optional<CmEvent> take_cm_event(const read::Event& event);
  [[nodiscard]] bool drops_a_request(const read::Event& event, const Thread& thread) const;
  void take_outermost(const read::Event& event, Thread& thread);
  void take_beneath_verb(const read::Event& event, Thread& thread);
  void note_errno(const read::Event& event, Thread& thread);
  void note_success(const Purpose& purpose, const read::Event& event, Time began);
  void note_precedent(const read::Event& event);
  void note_latest(Failure& failure, const read::Event& event) const;
  void count_overwritten();
  void add(const read::Event& event, Thread& thread);
  [[nodiscard]] Failure describe(const read::Event& event, Thread& thread);

  Process& process_;
  ObjectTracker& objects_;
  TrafficTracker& traffic_;
  Time since_;
  std::unordered_map<uint32_t, Thread> threads_;
  std::unordered_map<uint64_t, Precedents> precedents_;  // By call site.
  std::multimap<Purpose, Open> open_;                    // The failures that the program has not got over.
  std::set<const read::CallType*> failed_beneath_;       // The calls that have failed inside another.
};

}  // namespace rdmatrace::model
