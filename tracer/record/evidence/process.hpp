#pragma once

#include "tracer/config/launcher.hpp"

namespace rdmatrace::record {

struct Thread;

/// Records the fact @process.
void record_process(Thread& thread, const config::Launcher& launcher);

}  // namespace rdmatrace::record
