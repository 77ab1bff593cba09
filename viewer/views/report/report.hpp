// One HTML page that needs nothing else.
#pragma once

#include "viewer/base/output.hpp"
#include "viewer/rules/diagnose.hpp"
#include "viewer/views/report/queues.hpp"
#include "viewer/views/summary/summary.hpp"

namespace rdmatrace::report {

inline constexpr size_t kMaxBytes = 10'000'000;

/// Reads the traces twice more. `progress` is given the bytes read.
void write_report(base::Output& out, const summary::Summary& summary, const rules::Diagnosis& diagnosis,
                  const QueueWatcher& queues, symbols::Symbolizer& symbolizer,
                  const std::function<void(uint64_t)>& progress);

}  // namespace rdmatrace::report
