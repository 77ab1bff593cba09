// The rules that explain a call that failed.
//
// Each gives its rule, cause, evidence and fix. Its `message` is only a clause, such as "the send queue is full":
// calls.cpp adds the call and its error, and sees to mislabelled errors, recovery and the place.
#pragma once

#include "viewer/rules/context.hpp"

namespace rdmatrace::rules {

/// A failure, followed inwards to what really went wrong.
struct Failed {
  const Process& process;
  const model::Failure& failure;
  const Call& call;     // The innermost call of rdma-core's that failed. Often the program's own.
  const Call* syscall;  // What failed beneath that, if anything did.
  int error;            // The innermost error; 0 if none was given.
  bool errno_is_unset;  // The program's call failed without setting errno, so what errno held means nothing.

  /// A parameter of `call`, or a member of its struct of attributes.
  [[nodiscard]] Value parameter(read::FieldName name) const;
  /// Looked for in `call`, then outwards.
  [[nodiscard]] Value evidence(read::FieldName name) const;
  [[nodiscard]] ObjectId context() const;
  [[nodiscard]] const model::Device* device() const { return process.device(context()); }
  [[nodiscard]] bool makes(ObjectKind kind) const;
  [[nodiscard]] bool is_any(std::initializer_list<int> errors) const;
};

Failed trace_inwards(const Process& process, const model::Failure& failure);

/// Whether programs and libraries make this call to find out if it works.
bool is_known_probe(const Process& process, const model::Failure& failure);

// resources.cpp
Verdict descriptor_limit(const Context& context, const Failed& failed);
Verdict device_permission(const Context& context, const Failed& failed);
Verdict device_missing(const Context& context, const Failed& failed);
Verdict object_busy(const Context& context, const Failed& failed);
/// For a list that was not empty, and still lacked a device.
Verdict device_left_out(const Context& context, const Process& process);

// attributes.cpp
Verdict limit_exceeded(const Context& context, const Failed& failed);
Verdict attribute_range(const Context& context, const Failed& failed);
Verdict doubtful_attribute(const Context& context, const Failed& failed);

// states.cpp
Verdict qp_transition(const Context& context, const Failed& failed);
Verdict qp_attribute_mask(const Context& context, const Failed& failed);

// addresses.cpp
Verdict grh_required(const Context& context, const Failed& failed);
Verdict gid_invalid(const Context& context, const Failed& failed);
Verdict address_unreachable(const Context& context, const Failed& failed);

// registration.cpp
Verdict mr_access_flags(const Context& context, const Failed& failed);
Verdict memlock_limit(const Context& context, const Failed& failed);
Verdict mr_device_memory(const Context& context, const Failed& failed);
Verdict mr_mapping(const Context& context, const Failed& failed);

// posts.cpp
Verdict post_wrong_state(const Context& context, const Failed& failed);
Verdict request_invalid(const Context& context, const Failed& failed);
Verdict queue_full(const Context& context, const Failed& failed);

// connections.cpp
Verdict cm_no_listener(const Context& context, const Failed& failed);
Verdict cm_rejected(const Context& context, const Failed& failed);
Verdict cm_address(const Context& context, const Failed& failed);

// calls.cpp
/// The whole finding, as if the program had not recovered.
Finding explain_failure(const Context& context, const Process& process, const model::Failure& failure);

}  // namespace rdmatrace::rules
