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
};

class Board {
 public:
  /// Takes the first look. Throws InputError, as Finder does.
  Board(const std::vector<std::string>& paths, rules::DiagnoseOptions options);

  /// Takes another. Now and then it also renews each row's health, as often as 1% of a core allows.
  void update();
  /// In the order in which they were found. A process that has ended is dropped.
  [[nodiscard]] const std::list<Row>& rows() const { return rows_; }

 private:
  bool add_new_rows();
  void take_survey();
  bool read_counters();

  Finder finder_;
  rules::DiagnoseOptions options_;
  std::list<Row> rows_;
  read::Time surveyed_at_ = 0;
  read::Time survey_cost_ns_ = 0;  // Of the processor's time.
  bool has_news_ = true;           // A process has come, gone or failed since the last survey.
};

}  // namespace rdmatrace::live
