// Rebuilds one process from the events of its trace.
#pragma once

#include "viewer/model/job.hpp"
#include "viewer/read/stream.hpp"

namespace rdmatrace::model {

/// The share of each of so many processes.
Allowance allowance_among(size_t processes);

/// Returns the bytes read. The caller tells the observers that the process is finished.
uint64_t load(Process& process, const LoadOptions& options, const Allowance& allowance, uint64_t bytes_before = 0,
              const read::EventStream::Seen& skipped = {});

}  // namespace rdmatrace::model
