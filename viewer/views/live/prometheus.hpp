// Each process's totals and health, in the text format of Prometheus.
#pragma once

#include "viewer/base/output.hpp"
#include "viewer/views/live/survey.hpp"

namespace rdmatrace::live {

/// Series are by process and never by QP, so their number does not grow with a process's connections.
void write_prometheus(base::Output& out, const std::vector<const read::Trace*>& traces, const Survey& survey);

}  // namespace rdmatrace::live
