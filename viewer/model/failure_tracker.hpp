// Gathers each failed call with what failed beneath it, and sees whether the program got over it.
#pragma once

#include <tuple>

#include "viewer/model/traffic_tracker.hpp"

namespace rdmatrace::model {

class FailureTracker {
 public:
  FailureTracker(Process& process, ObjectTracker& objects, TrafficTracker& traffic, Time since)
      : process_(process), objects_(objects), traffic_(traffic), since_(since) {}

  /// Every event, after the other trackers have had it.
  void take(const read::Event& event);
  void finish();

 private:
  /// What a call is for. Calls with the same purpose can stand in for one another.
  struct Purpose {
    uint32_t what = 0;
    uint64_t detail = 0;
    bool operator<(const Purpose& other) const { return std::tie(what, detail) < std::tie(other.what, other.detail); }
  };
  struct Thread {
    std::vector<Call> nested;
    std::optional<CmEvent> event;
    std::optional<ErrnoOrigin> errno_origin;
    std::optional<size_t> latest_refusal;
  };

  static Purpose purpose_of(const read::Event& event);
  static std::optional<Purpose> purpose_of_event(int type);
  std::optional<CmEvent> take_cm_event(const read::Event& event);
  void take_outermost(const read::Event& event, Thread& thread);
  void take_beneath_verb(const read::Event& event, Thread& thread);
  void note_errno(const read::Event& event, Thread& thread);
  void note_success(const Purpose& purpose, const read::Event& event, Time began);
  void add(const read::Event& event, Thread& thread);
  [[nodiscard]] Failure describe(const read::Event& event, Thread& thread);

  Process& process_;
  ObjectTracker& objects_;
  TrafficTracker& traffic_;
  Time since_;
  std::unordered_map<uint32_t, Thread> threads_;
  std::multimap<Purpose, size_t> open_;  // The failures that the program has not got over.
};

}  // namespace rdmatrace::model
