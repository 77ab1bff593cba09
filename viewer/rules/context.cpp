#include "viewer/rules/context.hpp"

#include <algorithm>
#include <system_error>

#include "tracer/api/constants.hpp"
#include "tracer/format/errors.hpp"

namespace rdmatrace::rules {
namespace {

std::string without(std::string_view prefix, const std::string& name) {
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

}  // namespace

std::string Context::where(const Process& process, Moment moment) const {
  return symbols::location_text(symbolizer.call_site(*process.trace, moment.site, moment.time));
}

std::string Context::when(Time time) const {
  return fmt::format("{:.3f} s", static_cast<double>(time - job.start()) / kSecond);
}

std::string Context::when_and_where(const Process& process, Moment moment) const {
  return "at " + when(moment.time) + (moment.site != 0 ? " in " + where(process, moment) : "");
}

std::string process_text(const Process& process) { return describe::process_name(*process.trace); }

std::string qp_text(const Qp& qp) { return fmt::format("{} ({})", object_name(qp.id), hex_text(qp.qp_num)); }

std::string qp_text(const Qp& qp, const Qp& seen_from) {
  return qp.process == seen_from.process ? qp_text(qp)
                                         : fmt::format("{} of {}", qp_text(qp), process_text(*qp.process));
}

std::string type_text(int qp_type) { return without("IBV_QPT_", describe::constant_name(api::kQpType, qp_type)); }

std::string state_text(int qp_state) { return without("IBV_QPS_", describe::constant_name(api::kQpState, qp_state)); }

std::string work_text(const Work& work) {
  const std::string what =
      work.is_receive ? "receive" : without("IBV_WR_", describe::constant_name(api::kWrOpcode, work.request.opcode));
  return fmt::format("the {} with wr_id {}", what, work.request.wr_id);
}

std::string error_text(int error) { return error != 0 ? format::errno_name(error) : "no errno"; }

std::string printed_error_text(int error) {
  return fmt::format("{} (\"{}\")", error != 0 ? error_text(error) : "0", std::generic_category().message(error));
}

std::string status_text(uint32_t status) {
  return fmt::format("{} (status {})", describe::constant_name(api::kWcStatus, status), status);
}

std::string bytes_text(uint64_t bytes) {
  return count_text(bytes, "byte") + (bytes >= 10'000 ? " (" + base::size_text(bytes) + ")" : "");
}

std::string call_text(const Call& call) {
  return fmt::format("{}({})", call.name(), describe::arguments_text(call.args.get()));
}

std::string path_text(const model::Path& path) {
  return path.is_global ? "GID " + describe::gid_text(path.dgid) : fmt::format("LID {}", path.dlid);
}

std::string port_text(const Process& process, ObjectId context, uint32_t port) {
  const model::Device* device = process.device(context);
  std::string netdev;
  if (const model::Port* known = process.port(context, port)) {
    for (const model::GidEntry& entry : known->states.front().gids) netdev = netdev.empty() ? entry.netdev : netdev;
  }
  return fmt::format("port {} of {}{} on {}", port,
                     device != nullptr ? base::printable(device->name) : "an unknown device",
                     netdev.empty() ? "" : " (interface " + base::printable(netdev) + ")",
                     base::printable(process.trace->process().host));
}

std::string list_text(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : &item == &items.back() ? " and " : ", ") + item;
  return text;
}

std::string last_action_text(const Context& context, const Process& process) {
  const model::Action& last = process.last_action;
  if (last.call == nullptr) return process_text(process) + " made no call that the trace still has";
  return fmt::format("the last thing that {} did was {}{}{}, {}", process_text(process), last.call->name,
                     last.object != 0 ? " on " + object_name(last.object) : "",
                     last.wr_id ? fmt::format(" (wr_id {})", *last.wr_id) : "",
                     context.when_and_where(process, last.at));
}

uint64_t mtu_bytes(uint64_t path_mtu) {
  return path_mtu >= IBV_MTU_256 && path_mtu <= IBV_MTU_4096 ? uint64_t{128} << path_mtu : 0;
}

std::vector<uint64_t> stack_in(const read::KeptValue& evidence) {
  std::vector<uint64_t> stack;
  evidence.get().each("stack", [&](const Value& frame) {
    if (stack.size() < format::kMaxFrames) stack.push_back(frame.number());
  });
  return stack;
}

std::string identity_of(const void* thing) { return fmt::format("{}", thing); }

}  // namespace rdmatrace::rules
