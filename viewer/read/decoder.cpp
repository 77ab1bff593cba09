#include "viewer/read/decoder.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "tracer/api/requests.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::read {
namespace {

using format::Verb;

constexpr unsigned kMaxDepth = 32;
constexpr size_t kMaxOpenBatches = 64;
constexpr size_t kMaxBatchEntries = 1 << 16;

}  // namespace

Decoder::Decoder(const Trace& trace) { event_.trace = &trace; }

void Decoder::note_gap() {
  gap_ = true;
  batches_.clear();
}

void Decoder::reset() {
  event_.depth = 0;
  event_.result = 0;
  event_.error = event_.errno_before = event_.errno_after = 0;
  event_.failed = event_.has_errno = event_.unfinished = event_.abandoned = event_.is_receive = false;
  event_.after_gap = std::exchange(gap_, false);
  event_.args = event_.evidence = {};
  event_.verb = false;
  event_.bad_wr.reset();
  event_.requests.clear();
  event_.sges.clear();
  event_.completions.clear();
  event_.count = event_.accepted = event_.done = 0;
  serial_ = 0;
}

bool Decoder::next(std::string_view& records) {
  for (std::string_view rest = records, record; !(record = take_record(rest)).empty(); records = rest) {
    const uint8_t type = type_of(record);
    if (type == format::kBaseRecord) {
      if (!take(record, base_)) return false;
      continue;
    }
    reset();
    const auto flags = static_cast<uint8_t>(record[3]);
    // A failure that was only held up is still the provider's own.
    event_.injected =
        (flags & format::kInjected) != 0 || (flags & (format::kDelayed | format::kFailed)) == format::kDelayed;
    event_.truncated = (flags & format::kTruncated) != 0;
    event_.continued = (flags & format::kContinued) != 0;
    if (!(type == format::kCallRecord ? decode_call(record) : decode_verb(record, rest))) return false;
    records = rest;
    return true;
  }
  return false;
}

bool Decoder::decode_call(std::string_view record) {
  const std::optional<CallParts> parts = split_call(record);
  const Schema& schema = event_.trace->schema();
  if (!parts || parts->head.call >= schema.calls().size() || parts->head.call < static_cast<size_t>(Verb::Count) ||
      parts->head.depth > kMaxDepth) {
    return false;
  }
  const format::CallRecord& head = parts->head;
  event_.call = &schema.calls()[head.call];
  event_.tid = head.tid;
  event_.depth = head.depth;
  event_.object = head.object;
  event_.site = head.site;
  event_.abandoned = (head.flags & format::kAbandoned) != 0;
  event_.unfinished = (head.flags & format::kReturned) == 0 && !event_.abandoned;
  event_.start = event_.trace->clock().time(head.start_ticks);
  event_.end = event_.unfinished ? event_.start : std::max(event_.start, event_.trace->clock().time(head.end_ticks));
  event_.result = head.result;
  event_.failed = (head.flags & format::kFailed) != 0;
  event_.has_errno = true;
  event_.errno_before = head.errno_before;
  event_.errno_after = head.errno_after;
  if (event_.failed) event_.error = format::error_of(event_.call->convention, head.result, head.errno_after);
  event_.args = Value(*event_.call->fields, parts->args);
  event_.evidence = Value(schema.evidence(), parts->evidence);
  serial_ = head.serial;
  return true;
}

bool Decoder::decode_verb(std::string_view record, std::string_view& following) {
  format::Head head{};
  std::string_view rest = record;
  const unsigned index = type_of(record) - format::kFirstVerbRecord;
  if (!take(rest, head) || index >= static_cast<unsigned>(Verb::Count)) return false;
  event_.verb = true;
  event_.call = &event_.trace->schema().calls()[index];
  event_.tid = base_.tid;
  event_.object = head.object;
  event_.start = event_.end = event_.trace->clock().time(base_.ticks + head.ticks);
  event_.site = base_.site + head.site;
  event_.unfinished = (head.flags & format::kReturned) == 0;

  bool whole = true;
  if (event_.is_post()) {
    whole = decode_post(record, head.flags);
  } else if (event_.is_poll()) {
    whole = decode_poll(record);
  } else if (event_.shape() == Shape::BatchStart || event_.shape() == Shape::BatchAbort) {
    batch().requests.clear();
    batch().sges.clear();
    if (event_.shape() == Shape::BatchAbort) batch().qp = 0;
  } else if (event_.shape() != Shape::HeadOnly) {
    whole = decode_builder(rest);
  }
  if ((head.flags & format::kFailed) != 0) decode_result(following);
  return whole;
}

bool Decoder::decode_sges(std::string_view& rest, size_t count) {
  Request& request = event_.requests.back();
  request.first_sge = event_.sges.size();
  for (Sge sge{}; request.sge_count < count; ++request.sge_count) {
    if (!take(rest, sge)) return false;
    event_.sges.push_back(sge);
    request.length += sge.length;
  }
  return true;
}

bool Decoder::decode_send(std::string_view& rest, bool datagram) {
  format::Send send{};
  if (!take(rest, send)) return false;
  Request& request = event_.requests.emplace_back();
  request.wr_id = send.wr_id;
  request.opcode = send.opcode;
  request.send_flags = send.send_flags & ~format::kHasExtra;
  request.imm_data = send.imm_data;
  request.num_sge = send.sge_count;
  request.has_destination = datagram && !format::has_remote_buffer(send.opcode);
  if (request.has_destination) {
    request.ah = static_cast<ObjectId>(send.remote);
    request.remote_qpn = send.remote >> 32;
    request.remote_qkey = send.key;
  } else {
    request.remote_addr = send.remote;
    request.rkey = send.key;
  }
  if ((send.send_flags & format::kHasExtra) != 0) {
    if (!take(rest, request.extra)) return false;
    request.num_sge = request.extra.num_sge;
  }
  return decode_sges(rest, send.sge_count);
}

bool Decoder::decode_post(std::string_view record, uint8_t flags) {
  format::Post post{};
  if (!take(record, post)) return false;
  event_.position = post.position;
  event_.signalled = post.signalled;
  event_.messages = post.messages;
  event_.count = event_.accepted = post.count;
  if (event_.shape() == Shape::BatchPost) {
    Batch& built = batch();
    if (built.requests.size() == post.count) {
      event_.requests.swap(built.requests);
      event_.sges.swap(built.sges);
    }
    built.qp = 0;
    return true;
  }
  event_.is_receive = event_.shape() == Shape::ReceiveChain;
  for (uint32_t i = 0; i < post.count; ++i) {
    if (!event_.is_receive) {
      if (!decode_send(record, (flags & format::kDatagram) != 0)) return false;
      continue;
    }
    format::Receive receive{};
    if (!take(record, receive)) return false;
    event_.requests.push_back({.wr_id = receive.wr_id, .num_sge = receive.num_sge});
    if (!decode_sges(record, receive.sge_count)) return false;
  }
  return true;
}

bool Decoder::decode_poll(std::string_view record) {
  format::Poll poll{};
  if (!take(record, poll)) return false;
  const bool extended = event_.shape() == Shape::ExtendedPoll;
  event_.num_entries = extended ? 1 : poll.argument;
  event_.wc_fields = extended ? poll.argument : IBV_WC_STANDARD_FLAGS;
  for (format::Completion completion{}; take(record, completion);) {
    event_.completions.push_back({completion});
    event_.injected = event_.injected || completion.injected != 0;
    if (extended) take(record, event_.completions.back().extra);
  }
  const auto count = static_cast<int64_t>(event_.completions.size());
  event_.result = !extended ? count : count == 0 ? ENOENT : 0;
  if (extended && event_.completions.empty()) event_.result = ENOENT;
  return true;
}

Decoder::Batch& Decoder::batch() {
  Batch* idle = nullptr;
  for (Batch& open : batches_) {
    if (open.qp == event_.object) return open;
    if (open.qp == 0) idle = &open;
  }
  if (idle == nullptr) idle = batches_.size() < kMaxOpenBatches ? &batches_.emplace_back() : &batches_.front();
  idle->qp = event_.object;
  idle->requests.clear();
  idle->sges.clear();
  return *idle;
}

bool Decoder::decode_builder(std::string_view rest) {
  Batch& built = batch();
  const bool has_room = built.requests.size() < kMaxBatchEntries && built.sges.size() < kMaxBatchEntries;
  if (event_.shape() == Shape::Request) {
    if (!decode_send(rest, false)) return false;
    if (has_room && event_.sges.empty()) built.requests.push_back(event_.requests.back());
    if (has_room && event_.sges.empty()) built.requests.back().send_flags &= ~IBV_SEND_INLINE;
    return true;
  }

  Request& set = event_.requests.emplace_back();
  Request unknown;
  Request& target = built.requests.empty() || !has_room ? unknown : built.requests.back();
  if (event_.shape() == Shape::UdAddress || event_.shape() == Shape::XrcSrqn) {
    format::Destination destination{};
    if (!take(rest, destination)) return false;
    for (Request* request : {&set, &target}) {
      if (event_.shape() == Shape::XrcSrqn) {
        request->extra.remote_srqn = destination.number;
        continue;
      }
      request->has_destination = true;
      request->ah = destination.ah;
      request->remote_qpn = destination.number;
      request->remote_qkey = destination.remote_qkey;
    }
    return true;
  }

  decode_sges(rest, rest.size() / sizeof(Sge));
  if (event_.shape() == Shape::InlineData) set.send_flags = IBV_SEND_INLINE;
  target.send_flags |= set.send_flags;
  target.num_sge = set.num_sge = set.sge_count;
  target.sge_count = set.sge_count;
  target.length = set.length;
  target.first_sge = built.sges.size();
  if (has_room) built.sges.insert(built.sges.end(), event_.sges.begin(), event_.sges.end());
  return true;
}

void Decoder::decode_result(std::string_view& following) {
  std::string_view rest = following;
  std::string_view record = take_record(rest);
  format::ResultRecord result{};
  // Missing if the process was killed, or the file was cut, just there.
  event_.unfinished = !take(record, result) || result.type != format::kResultRecord;
  if (event_.unfinished) return;
  following = rest;
  event_.failed = event_.has_errno = true;
  event_.injected = (result.flags & format::kInjected) != 0;
  event_.result = result.result;
  event_.errno_before = result.errno_before;
  event_.errno_after = result.errno_after;
  // A result of 0 is a provider that rejected part of a chain, and said so only in bad_wr.
  event_.error = result.result == 0 ? 0 : format::error_of(event_.call->convention, result.result, result.errno_after);
  event_.accepted = std::min(result.accepted, event_.count);
  event_.done = result.done;
  if (result.bad_wr != format::kNoBadWr) event_.bad_wr = result.bad_wr;
}

}  // namespace rdmatrace::read
