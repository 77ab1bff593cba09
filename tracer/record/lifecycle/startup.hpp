// Starts the recorder: a little when the library is loaded, and the rest at the first RDMA call.
#pragma once

namespace rdmatrace::record {

/// To be called when the library is loaded.
void on_load();

}  // namespace rdmatrace::record
