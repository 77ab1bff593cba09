// The one parser of data-path records. The decoder builds events from their parts, and the redactor rewrites them.
#pragma once

#include <utility>

#include "viewer/read/bytes.hpp"
#include "viewer/read/schema.hpp"

namespace rdmatrace::read {

/// The data-path call that a record is of, or null if it is of none.
inline const CallType* verb_of(std::string_view record, const Schema& schema) {
  const size_t index = type_of(record) - size_t{format::kFirstVerbRecord};
  const bool is_verb = index < schema.calls().size() && schema.calls()[index].shape != Shape::None;
  return is_verb ? &schema.calls()[index] : nullptr;
}

/// Takes the parts of a record in order, and calls visit(const Part&) for each. The parts are the structs of
/// format/records.hpp, and the first is a Post, a Poll or a bare Head.
template <class Visit>
class VerbWalker {
 public:
  VerbWalker(std::string_view record, Visit& visit) : rest_(record), visit_(visit) {}

  /// Returns false if the record ends before a part that it must have. Of a shape that is newer than this viewer,
  /// only the Head is visited.
  bool walk(Shape shape) {
    switch (shape) {
      case Shape::SendChain: return chain([this] { return send(); });
      case Shape::ReceiveChain: return chain([this] { return receive(); });
      case Shape::BatchPost: return next<format::Post>();
      case Shape::Poll: return next<format::Poll>() && all<format::Completion>();
      case Shape::ExtendedPoll: return next<format::Poll>() && extended_completion();
      case Shape::Request: return next<format::Head>() && send();
      case Shape::UdAddress:
      case Shape::XrcSrqn: return next<format::Head>() && next<format::Destination>();
      case Shape::InlineData:
      case Shape::Sges: return next<format::Head>() && all<format::Sge>();
      default: return next<format::Head>();
    }
  }

 private:
  template <class Part>
  bool next(Part& part) {
    if (!take(rest_, part)) return false;
    visit_(std::as_const(part));
    return true;
  }
  template <class Part>
  bool next() {
    Part part{};
    return next(part);
  }

  /// As many as the rest of the record holds, which may be none.
  template <class Part>
  bool all() {
    while (next<Part>()) {
    }
    return true;
  }

  template <class Step>
  static bool repeat(uint32_t count, const Step& step) {
    for (; count != 0; --count) {
      if (!step()) return false;
    }
    return true;
  }

  template <class Request>
  bool chain(const Request& request) {
    format::Post post{};
    return next(post) && repeat(post.count, request);
  }

  bool sges(uint32_t count) {
    return repeat(count, [this] { return next<format::Sge>(); });
  }

  bool send() {
    format::Send request{};
    if (!next(request)) return false;
    const bool has_extra = (request.send_flags & format::kHasExtra) != 0;
    return (!has_extra || next<format::SendExtra>()) && sges(request.sge_count);
  }

  bool receive() {
    format::Receive request{};
    return next(request) && sges(request.sge_count);
  }

  bool extended_completion() {
    if (next<format::Completion>()) next<format::CompletionExtra>();
    return true;
  }

  std::string_view rest_;
  Visit& visit_;
};

}  // namespace rdmatrace::read
