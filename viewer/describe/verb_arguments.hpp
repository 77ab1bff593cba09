// Gives the arguments of a data-path call the form that every other call's have, so that one renderer serves both.
#pragma once

#include "viewer/describe/values.hpp"
#include "viewer/describe/wc_fields.hpp"
#include "viewer/describe/wire_builder.hpp"
#include "viewer/read/event.hpp"

namespace rdmatrace::describe {

/// The arguments of any call, under rdma-core's names. For a Verb they are encoded in `storage`, and last as long.
/// The members of a request that its opcode and its QP's type do not define are left out.
Value arguments_of(const Event& event, const QpOutlines& qps, WireBuilder& storage);

}  // namespace rdmatrace::describe
