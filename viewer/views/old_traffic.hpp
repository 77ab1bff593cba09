// The traffic that says least of how things stand now, for the views that cannot afford all of it.
#pragma once

#include "viewer/read/trace.hpp"

namespace rdmatrace::views {

/// All but each thread's last chunk, which is where a quiet thread's stuck request is, and the last few thousand
/// requests before those.
read::TrafficCut old_traffic(const read::Trace& trace);

}  // namespace rdmatrace::views
