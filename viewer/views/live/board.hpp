// The running processes, with their rates since the last look. A look reads counters, and no record.
#pragma once

#include <list>

#include "viewer/stats/rates.hpp"
#include "viewer/views/live/finder.hpp"
#include "viewer/views/live/survey.hpp"

namespace rdmatrace::live {

struct QpRow {
  model::Traffic totals;
  stats::Throughput throughput;
};

struct Row {
  explicit Row(const std::string& path) : trace(path, read::file_source(path)) {}

  /// Since its last post or completion. Unknown if there has been none, or if its traffic is hidden.
  [[nodiscard]] std::optional<read::Time> idle_ns() const;

  read::Trace trace;
  model::Traffic totals;
  stats::Throughput throughput;
  read::Time last_progress = 0;
  std::map<read::ObjectId, QpRow> qps;
  Health health;

  /// What the last whole survey found that a quick one did not. It holds while the quick verdict stays the same.
  struct Correction {
    views::Verdict verdict;
    bool is_culprit;
  };
  std::optional<Correction> correction;
  views::Verdict quick_verdict;
};

class Board {
 public:
  /// Takes the first look. Throws InputError, as Finder does. `warn` is told once of each trace that cannot be read.
  Board(const std::vector<std::string>& paths, rules::DiagnoseOptions options, read::Warn warn);

  /// Takes another. Now and then it also renews each row's health, as often as a small share of a core allows.
  void update();
  /// Takes another, and renews each row's health from all of the traces, whatever that costs.
  void update_fully();
  /// In the order in which they were found. A process that has ended is dropped.
  [[nodiscard]] const std::list<Row>& rows() const { return rows_; }

 private:
  /// Spaces some work by what it cost the last time.
  struct Schedule {
    read::Time last = 0;
    read::Time cost_ns = 0;    // Of the processor's time.
    bool has_news = true;      // Something has happened since that may change a verdict.
    bool is_deferred = false;  // It has not been done yet, and `cost_ns` is a guess. News makes it due at once.

    [[nodiscard]] bool is_due(read::Time rest_factor) const;
    void note_work(read::Time processor_time_before);
  };

  bool add_new_rows();
  [[nodiscard]] read::TraceSet open_traces() const;
  void take_quick_survey();
  void take_whole_survey();
  bool read_counters();

  read::Warn warn_;
  Finder finder_;
  rules::DiagnoseOptions options_;
  std::list<Row> rows_;
  Schedule quick_;
  Schedule whole_;
};

}  // namespace rdmatrace::live
