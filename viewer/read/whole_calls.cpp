#include "viewer/read/whole_calls.hpp"

#include <utility>

namespace rdmatrace::read {
namespace {

/// A call with more requests, SGEs and completions than this is given as several events, to bound memory.
constexpr size_t kMaxEntries = 1 << 18;

bool continues(const Event& call, const Event& more) {
  return more.continued && !more.after_gap && more.trace == call.trace && more.tid == call.tid &&
         more.call == call.call && call.requests.size() + call.sges.size() + call.completions.size() < kMaxEntries;
}

}  // namespace

const Event* WholeCalls::next() {
  if (std::exchange(gave_ahead_, false)) ahead_ = events_.next();
  if (ahead_ == nullptr) return nullptr;
  gave_ahead_ = !ahead_->is_chain() && ahead_->shape() != Shape::Poll;
  if (gave_ahead_) return ahead_;
  joined_ = *ahead_;
  while ((ahead_ = events_.next()) != nullptr && continues(joined_, *ahead_)) absorb(*ahead_);
  return &joined_;
}

void WholeCalls::absorb(const Event& more) {
  for (Request request : more.requests) {
    request.first_sge += joined_.sges.size();
    joined_.requests.push_back(request);
  }
  joined_.sges.insert(joined_.sges.end(), more.sges.begin(), more.sges.end());
  joined_.completions.insert(joined_.completions.end(), more.completions.begin(), more.completions.end());
  joined_.count += more.count;
  joined_.accepted += more.accepted;
  joined_.injected = joined_.injected || more.injected;
  joined_.truncated = joined_.truncated || more.truncated;
  joined_.unfinished = more.unfinished;
  if (more.shape() == Shape::Poll) joined_.result += more.result;
  if (!more.failed) return;
  joined_.failed = joined_.has_errno = true;
  joined_.result = more.result;
  joined_.error = more.error;
  joined_.errno_before = more.errno_before;
  joined_.errno_after = more.errno_after;
  joined_.bad_wr = more.bad_wr;
  joined_.done = more.done;
}

}  // namespace rdmatrace::read
