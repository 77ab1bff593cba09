#pragma once

#include "tracer/api/launcher.hpp"

namespace rdmatrace::record {

struct Thread;

/// Records the fact @process.
void record_process(Thread& thread, const api::Launcher& launcher);

}  // namespace rdmatrace::record
