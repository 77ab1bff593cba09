// The fields of a completion, and which of them mean anything.
#pragma once

#include <map>

#include "viewer/describe/values.hpp"
#include "viewer/read/event.hpp"

namespace rdmatrace::describe {

/// As much of a QP as it takes to read its completions.
struct QpOutline {
  std::optional<uint32_t> qp_num;
  std::optional<int> qp_type;
  std::optional<uint32_t> dest_qp_num;
};

class QpOutlines {
 public:
  /// Give it every event, facts included, in order.
  void learn(const Event& event);
  /// Empty if the QP is unknown.
  [[nodiscard]] const QpOutline& of(const Trace& trace, ObjectId qp) const;

 private:
  std::map<std::pair<const Trace*, ObjectId>, QpOutline> qps_;
};

struct WcField {
  enum class State {
    Defined,
    Undefined,    // For this status, opcode or type of QP.
    Unavailable,  // The extended CQ was made without it.
  };
  std::string_view name;
  uint64_t value;  // imm_data is in the host's byte order.
  State state;
  Kind kind = Kind::Uint;
  const EnumType* constants = nullptr;
  bool is_withheld = false;  // It was left out of the trace, since it could have held the user's data.

  [[nodiscard]] bool has_value() const { return state != State::Unavailable && !is_withheld; }
  [[nodiscard]] std::string text() const;
};

/// Every field of struct ibv_wc, then the further ones that an extended CQ gave. Where the QP's type is unknown, a
/// field that depends on it counts as defined, though the recorder may have withheld it.
std::vector<WcField> wc_fields(const Event& poll, const Completion& wc, const QpOutline& qp);

/// Whether the call failed, or delivered a failed completion or an event that reports a failure.
bool reports_failure(const Event& event);

}  // namespace rdmatrace::describe
