// Calls and their values as JSON, under rdma-core's own names.
#pragma once

#include "viewer/read/wc_fields.hpp"
#include "viewer/render/json.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::render {

/// A handle is "qp#3", an address a hex string, a constant its name, and flags a list of names. NULL is null.
void write_value(Json& json, const read::Value& value);
void write_location(Json& json, const symbols::Location& location);

/// One line of `show --json`. Its `time` counts from `start`.
void write_call(Json& json, const read::Event& event, read::Time start, const read::QpOutlines& qps,
                symbols::Symbolizer& symbolizer);

}  // namespace rdmatrace::render
