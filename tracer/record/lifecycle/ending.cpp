#include "tracer/record/lifecycle/ending.hpp"

#include <unistd.h>

#include <cstdlib>

#include "tracer/record/calls/own_queues.hpp"
#include "tracer/record/evidence/modules.hpp"
#include "tracer/record/state/session.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {
namespace {

void at_exit(int status, void* /*unused*/) {
  const KeepErrno keep;
  if (idle_self != nullptr && may_make_system_calls() && begin_ending(status) != nullptr) {
    Thread* thread = enter_recorder();
    record_new_modules(*thread);
    leave_recorder(thread);
  }
  record_exit(status);
}

}  // namespace

format::Ending* begin_ending(int status) {
  const TraceFile* file = trace_file();
  if (file == nullptr || (may_make_system_calls() && file->header().pid != static_cast<uint32_t>(getpid())))
    return nullptr;
  format::Ending& ending = file->header().ending;
  ending.status = status;
  ending.tid = current_tid();
  ending.ticks = ticks();
  return &ending;
}

void record_exit(int status) {
  if (has_own_queues() && begin_ending(status) != nullptr) search_at_end();
  if (format::Ending* ending = begin_ending(status & 0xff)) store_release(ending->kind, format::EndKind::Exit);
}

void watch_exit() { on_exit(at_exit, nullptr); }

}  // namespace rdmatrace::record
