// rdmatrace list
#include <fmt/core.h>

#include <map>

#include "tracer/api/calls.hpp"
#include "viewer/base/json.hpp"
#include "viewer/base/terminal.hpp"
#include "viewer/commands/common/command.hpp"

namespace rdmatrace::commands {
namespace {

struct ListOptions {
  bool json = false;
};

struct Row {
  std::optional<std::string_view> call_class;  // Of a call that is traced.
  std::optional<std::string_view> reason;      // Of one that is not.
};

std::map<std::string_view, Row> all_rows() {
  std::map<std::string_view, Row> rows;
  for (const api::Call& call : api::kCalls) {
    if (call.call_class == format::CallClass::Fact) continue;
    rows[call.name].call_class = format::kClassNames[static_cast<size_t>(call.call_class)];
  }
  for (const api::Untraced& call : api::untraced_calls()) rows[call.name].reason = call.reason;
  return rows;
}

int list(const ListOptions& options) {
  base::Terminal out;
  base::Json json(out);
  for (const auto& [name, row] : all_rows()) {
    if (options.json) {
      json.begin_object();
      json.field("call", name);
      json.field("traced", !row.reason);
      json.field("reason", row.reason);
      json.field("class", row.call_class);
      json.end_object();
    } else if (row.reason) {
      out.line(out.paint(base::Style::Faint, fmt::format("{:37} {:8} not traced: {}", name, "-", *row.reason)));
    } else {
      const bool beneath = row.call_class == "syscall";
      out.line(fmt::format("{:37} {:8} traced{}", name, row.call_class.value_or(""),
                           beneath ? " when it fails beneath an RDMA call" : ""));
    }
  }
  out.finish();
  return 0;
}

}  // namespace

void define_list(Command& command) {
  auto& options = command.options<ListOptions>();
  command.flag("--json", "Print a JSON object for each call", options.json);
  command.run = [&] { return list(options); };
}

}  // namespace rdmatrace::commands
