// The figures of a job: what was called, what was sent, and how long it took.
#pragma once

#include <memory>
#include <set>

#include "viewer/model/job.hpp"
#include "viewer/stats/histogram.hpp"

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
};

struct ProcessFigures {
  const model::Process* process = nullptr;
  uint64_t calls = 0;
  uint64_t failed_calls = 0;
  model::Counts counts;  // Of all its QPs, even those that the model forgot.
  std::vector<OpcodeFigures> opcodes;
  std::vector<QpFigures> qps;
};

struct Tally {
  uint64_t count = 0;
  uint64_t failed = 0;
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
  std::vector<ProcessFigures> processes;         // As Job::processes.
  ByOpcode opcodes;
  std::vector<SlowCall> slowest;  // One for each function, the slowest first.
};

void add(model::Counts& into, const model::Counts& from);

/// An observer that fills `figures` while a job is read. With a window of time, calls and traffic are counted from the
/// records in it, and not by the recorder.
std::unique_ptr<model::Observer> collect_figures(Figures& figures, Time since, bool has_window);

}  // namespace rdmatrace::stats
