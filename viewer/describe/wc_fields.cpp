#include "viewer/describe/wc_fields.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "tracer/api/completions.hpp"
#include "tracer/api/constants.hpp"
#include "tracer/api/events.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::describe {
namespace {

/// Whether the recorder, or the redactor, left this field out. See api::copy_defined_fields().
bool is_withheld(const WcField& field, const Completion& wc) {
  const bool has_sender = (wc.flags & format::kHasSender) != 0;
  if (field.name == "src_qp") return (wc.flags & format::kSrcQpWithheld) != 0;
  if (field.name == "slid" || field.name == "sl" || field.name == "dlid_path_bits" || field.name == "cvlan")
    return !has_sender;
  if (field.name == "pkey_index") return !has_sender || wc.qp_num != api::kGsiQpNum;
  // On a success it is given as 0, which scripts take for "no error".
  if (field.name == "vendor_err") return false;
  return field.state == WcField::State::Undefined;
}

}  // namespace

std::string WcField::text() const {
  if (kind == Kind::Enum) return constant_name(*constants, static_cast<int64_t>(value));
  if (kind == Kind::Flags) return flags_text(*constants, value);
  return kind == Kind::Hex ? base::hex_text(value) : std::to_string(value);
}

void QpOutlines::learn(const Event& event) {
  if (event.verb || event.failed || format::kind_of(event.object) != ObjectKind::Qp) return;
  const Value described = event.is(CallId::fact_adopted) ? event.args["qp"] : event.args["object"];
  if (described["qp_num"]) {
    qps_[{event.trace, event.object}] = {described["qp_num"].number(), described["qp_type"].integer(), {}};
  }
  if (event.call->has(format::kSetsQpState)) {
    if (const Value peer = event.args["attr"]["dest_qp_num"])
      qps_[{event.trace, event.object}].dest_qp_num = peer.number();
  }
}

const QpOutline& QpOutlines::of(const Trace& trace, ObjectId qp) const {
  static const QpOutline unknown;
  const auto found = qps_.find({&trace, qp});
  return found != qps_.end() ? found->second : unknown;
}

std::vector<WcField> wc_fields(const Event& poll, const Completion& wc, const QpOutline& qp) {
  using enum WcField::State;
  const bool ok = wc.status == IBV_WC_SUCCESS;
  const bool received = ok && api::is_receive(wc.opcode);
  const bool datagram = received && (!qp.qp_type || qp.qp_type == IBV_QPT_UD || qp.qp_type == IBV_QPT_DRIVER);
  const bool sized = ok && api::has_byte_len(wc.opcode);
  const bool tagged = ok && wc.opcode == IBV_WC_TM_RECV;
  const bool invalidated = received && (wc.wc_flags & IBV_WC_WITH_INV) != 0;
  const bool immediate = received && (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
  const auto has = [&](uint32_t flag) { return (poll.wc_fields & flag) == flag; };
  const auto state = [&](bool defined, uint32_t flag = 0) {
    return !has(flag) ? Unavailable : defined ? Defined : Undefined;
  };

  std::vector<WcField> fields = {
      {"wr_id", wc.wr_id, Defined},
      {"status", wc.status, Defined, Kind::Enum, &enum_type(api::kWcStatus)},
      {"opcode", wc.opcode, state(ok), Kind::Enum, &enum_type(api::kWcOpcode)},
      {"vendor_err", wc.vendor_err, state(!ok), Kind::Hex},
      {"byte_len", wc.byte_len, state(sized, IBV_WC_EX_WITH_BYTE_LEN)},
      {invalidated ? "invalidated_rkey" : "imm_data", invalidated ? wc.imm_data : ntohl(wc.imm_data),
       state(invalidated || immediate, IBV_WC_EX_WITH_IMM), Kind::Hex},
      {"qp_num", wc.qp_num, state(true, IBV_WC_EX_WITH_QP_NUM), Kind::Hex},
      {"src_qp", wc.src_qp, state(datagram, IBV_WC_EX_WITH_SRC_QP), Kind::Hex},
      {"wc_flags", wc.wc_flags, state(ok), Kind::Flags, &enum_type(api::kWcFlags)},
      {"pkey_index", wc.pkey_index,
       poll.shape() == format::Shape::Poll ? state(datagram && wc.qp_num == api::kGsiQpNum) : Unavailable},
      {"slid", wc.slid, state(datagram, IBV_WC_EX_WITH_SLID)},
      {"sl", wc.sl, state(datagram, IBV_WC_EX_WITH_SL)},
      {"dlid_path_bits", wc.dlid_path_bits, state(datagram, IBV_WC_EX_WITH_DLID_PATH_BITS)},
  };
  const auto extra = [&](uint32_t flag, std::string_view name, uint64_t value, bool defined, Kind kind) {
    if (has(flag)) fields.push_back({name, value, state(defined), kind});
  };
  extra(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, "completion_ts", wc.extra.completion_ts, ok, Kind::Uint);
  extra(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK, "completion_wallclock_ns", wc.extra.completion_wallclock_ns, ok,
        Kind::Uint);
  extra(IBV_WC_EX_WITH_CVLAN, "cvlan", wc.extra.cvlan, received, Kind::Hex);
  extra(IBV_WC_EX_WITH_FLOW_TAG, "flow_tag", wc.extra.flow_tag, received, Kind::Hex);
  extra(IBV_WC_EX_WITH_TM_INFO, "tm_tag", wc.extra.tm_tag, tagged, Kind::Hex);
  extra(IBV_WC_EX_WITH_TM_INFO, "tm_priv", wc.extra.tm_priv, tagged, Kind::Hex);
  if (poll.trace->has(format::kDefinedFieldsOnly)) {
    for (WcField& field : fields) field.is_withheld = is_withheld(field, wc);
  }
  return fields;
}

bool reports_failure(const Event& event) {
  if (event.failed || event.is(CallId::fact_error_entry)) return true;
  if (event.is(CallId::rdma_get_cm_event)) return api::is_bad_cm_event(event.args["event"]["event"].integer());
  if (event.is(CallId::ibv_get_async_event)) {
    const Value type = event.args["event"]["event_type"];
    return type && api::is_bad_async_event(type.integer());
  }
  return std::any_of(event.completions.begin(), event.completions.end(),
                     [](const Completion& wc) { return wc.status != IBV_WC_SUCCESS; });
}

}  // namespace rdmatrace::describe
