#include "viewer/glossary/calls.hpp"

#include <fmt/core.h>
#include <strings.h>

#include "viewer/read/schema.hpp"

namespace rdmatrace::glossary {
namespace {

std::string_view convention_text(format::Convention convention) {
  using format::Convention;
  switch (convention) {
    case Convention::Void: return "It returns nothing, so it cannot report a failure.";
    case Convention::Null: return "On failure it returns NULL and sets errno.";
    case Convention::Errno:
      return "On failure it returns the error number itself. It need not set errno, so print strerror of the result: "
             "perror may show an older error.";
    case Convention::MinusOne: return "On failure it returns -1 and sets errno.";
    case Convention::Negative:
      return "On failure it returns a negative number: minus an error number, or a code of the provider's own.";
    case Convention::Code: return "On failure it returns a code of its own that is not 0, and usually sets errno.";
    case Convention::AddrInfo:
      return "On failure it returns -1 and sets errno, or returns an EAI_* code for gai_strerror.";
    default: return "It cannot fail.";
  }
}

std::optional<Description> find_in(const read::StructType& type, const std::string& name, const read::CallType& call) {
  for (const read::Member& member : type.members) {
    if (member.name == name)
      return Description{name, "argument", fmt::format("{0} takes or gives it; see {0}(3).", call.name)};
    if (member.members != nullptr) {
      if (std::optional<Description> inner = find_in(*member.members, name, call)) return inner;
    }
    if (member.constants == nullptr) continue;
    for (const read::EnumType::Constant& constant : member.constants->constants) {
      if (strcasecmp(constant.name.c_str(), name.c_str()) != 0) continue;
      return Description{
          constant.name, "constant",
          fmt::format("It is the value {0} of {1} in {2}; see {2}(3).", constant.value, member.name, call.name)};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Description> describe_call(std::string_view name) {
  for (const read::CallType& call : read::Schema::own().calls()) {
    if (call.name != name || call.is_fact()) continue;
    if (call.is_syscall())
      return Description{call.name, "system call", "It is recorded when it fails inside an RDMA library."};
    const bool moves_requests =
        call.call_class == format::CallClass::Post || call.call_class == format::CallClass::Poll;
    return Description{
        call.name, "function",
        fmt::format("{}{} `rdmatrace show --call {}` lists its calls.", convention_text(call.convention),
                    moves_requests ? " Whether a request succeeded is in the status of its completion." : "",
                    call.name)};
  }
  for (const api::Untraced& call : api::untraced_calls()) {
    if (call.name == name)
      return Description{std::string(name), "function", fmt::format("It is not traced: {}.", call.reason)};
  }
  return std::nullopt;
}

std::optional<Description> describe_argument(std::string_view name) {
  for (const read::CallType& call : read::Schema::own().calls()) {
    if (call.is_fact() || call.is_syscall() || call.fields == nullptr) continue;
    if (std::optional<Description> found = find_in(*call.fields, std::string(name), call)) return found;
  }
  return std::nullopt;
}

}  // namespace rdmatrace::glossary
