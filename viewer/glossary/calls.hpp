// What the table of traced calls can tell of a name.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rdmatrace::glossary {

struct Description {
  std::string name;
  std::string_view kind;
  std::string meaning;
};

/// A function of rdma-core, with how it reports a failure. `name` is in lower case.
std::optional<Description> describe_call(std::string_view name);

/// An argument of a traced call, a member of one, or a constant that one takes. `name` is in lower case.
std::optional<Description> describe_argument(std::string_view name);

}  // namespace rdmatrace::glossary
