// The figures of a job: what was called, what was sent, and how long it took.
#pragma once

#include <memory>
#include <set>

#include "viewer/model/job.hpp"
#include "viewer/stats/histogram.hpp"
#include "viewer/stats/rates.hpp"

namespace rdmatrace::stats {

using read::Time;
using Processes = std::vector<const model::Process*>;

/// An ibv_wr_opcode, or kReceive.
using Opcode = int;
inline constexpr Opcode kReceive = 256;

struct Distributions {
  Histogram latency_ns;  // From the post to the poll that returned its successful completion.
  Histogram bytes;       // Of each request that was posted, or each message that was received.
};
using ByOpcode = std::map<Opcode, Distributions>;

struct OpcodeFigures {
  Opcode opcode = 0;
  Percentiles latency_ns;
  Percentiles bytes;
};

struct QpFigures {
  const model::Qp* qp = nullptr;
  model::Counts counts;  // Within the window.
  std::vector<OpcodeFigures> opcodes;
  Throughput throughput = {};
};

struct ProcessFigures {
  const model::Process* process = nullptr;
  uint64_t calls = 0;
  uint64_t failed_calls = 0;
  model::Counts counts;  // Of all its QPs, even those that the model forgot.
  std::vector<OpcodeFigures> opcodes;
  std::vector<QpFigures> qps;
  Throughput throughput;
};

struct Tally {
  uint64_t count = 0;
  uint64_t failed = 0;
  std::optional<Time> total_ns;  // Data-path calls are not timed.
  std::set<std::string> errors;  // Those in the records that were kept.
  Processes failed_in;
};

struct SlowCall {
  const model::Process* process = nullptr;
  const read::CallType* call = nullptr;
  model::Moment at;
  Time duration_ns = 0;
};

struct Figures {
  std::map<std::string, Tally> calls;
  std::map<std::string, Tally> system_calls;     // Those that failed, from the records that were kept.
  std::map<uint32_t, Tally> failed_completions;  // By status.
  std::vector<ProcessFigures> processes;         // As Job::processes, without the unwanted.
  ByOpcode opcodes;
  std::vector<SlowCall> slowest;  // One for each function, the slowest first.
};

/// Which processes to count. If it is empty, all are.
using Wanted = std::function<bool(const read::Trace&)>;

void add(model::Counts& into, const model::Counts& from);

/// An observer that fills `figures` while a job is read. With a window of time, calls and traffic are counted from the
/// records in it, and not by the recorder.
std::unique_ptr<model::Observer> collect_figures(Figures& figures, Time since, bool has_window, Wanted wanted = {});
/// Once the job is read and its QPs are joined: adds the throughput, and the traffic that only peers or the history
/// tell of.
void add_throughput(Figures& figures, const model::Job& job);

}  // namespace rdmatrace::stats
