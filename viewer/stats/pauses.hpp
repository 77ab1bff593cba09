// How each process's time between one request or completion and the next was spent.
#pragma once

#include <array>

#include "viewer/model/observer.hpp"
#include "viewer/stats/slices.hpp"

namespace rdmatrace::stats {

struct Pause {
  Time duration_ns = 0;
  Time ended = 0;
  uint64_t site = 0;    // Of the post or poll that ended it.
  uint64_t before = 0;  // Requests and completions that came before it.
};

struct Pace {
  Time first = 0;
  Time last = 0;
  uint64_t steps = 0;            // Requests and completions.
  std::array<Pause, 3> longest;  // The longest first.
  Pause latest_own;              // A recent one that the process ended with a post, and that is among its longer ones.
  bool is_partial = false;       // Earlier traffic was missing.
};

/// How long the process can have polled in vain or slept for a completion during that pause.
/// Only polls have a history, so all its sleep counts. 0 if neither is recorded.
Time most_spent_waiting(const model::Process& process, const Pause& pause);

/// The first line of a chunk of kind Pace. A brief pack keeps that in place of the traffic that it was measured on.
std::string pace_text(Pace pace);
/// The pace and the slices in such a chunk, without the addresses of code.
std::string pace_without_sites(const std::string& body);
/// What the trace has in such a chunk. It is untrusted.
std::string stored_pace_text(const read::Trace& trace);

/// Pauses are those from the first successful completion on. Where the traffic was overwritten, they and the slices
/// reach back as far as the history and what `run` sampled tell. A stored pace takes the place of both.
class Pauses : public model::Observer {
 public:
  /// Registrations beyond so many are a part of the program's work, and not of its set-up.
  explicit Pauses(uint64_t set_up_registrations) : set_up_registrations_(set_up_registrations) {}

  void event(const model::Process& process, const read::Event& event) override;
  void control_call(const model::Process& process, const read::Event& event) override;
  void before_post(const model::Qp& qp, const model::Work& work) override;
  void completed(const model::Qp& qp, const model::Work& work, const read::Event& poll,
                 const read::Completion& wc) override;
  void finished(const model::Process& process) override;

  [[nodiscard]] const Pace& pace(const model::Process& process) const { return paces_[process.index]; }
  [[nodiscard]] const Slices& slices(const model::Process& process) const { return slices_[process.index]; }
  /// The longest time for which its traffic stood still, and then went on.
  [[nodiscard]] const Pause& longest(const model::Process& process) const { return pace(process).longest.front(); }

 private:
  void take_step(const model::Process& process, model::Moment at, bool is_post);
  void add_to_slices(const Slice& gap);

  /// Of the process that is being read.
  struct Reading {
    Pace pace;
    Slices slices;
    Time slice_ns = read::kMillisecond;  // How long a slice may get.
    Slice unconfirmed;                   // The gaps that this event ended, if records may be missing before it.
    bool is_after_gap = false;
    Time set_up_until = 0;
    Time set_up_in_this_gap_ns = 0;
    uint64_t registrations = 0;
  };

  uint64_t set_up_registrations_;
  std::vector<Pace> paces_;  // By process, as is the next.
  std::vector<Slices> slices_;
  Reading reading_;
};

}  // namespace rdmatrace::stats
