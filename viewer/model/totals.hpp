// Brings queues into line with the counters that the recorder kept, which no overwriting touches.
#pragma once

#include "viewer/model/qp.hpp"
#include "viewer/read/trace.hpp"

namespace rdmatrace::model {

/// Sets the counts of a queue from the recorder's, and drops the requests that those show to have completed.
void settle(Qp& qp, const read::Totals& totals);
void settle(Srq& srq, const read::Totals& totals);
void settle(Cq& cq, const read::Totals& totals);
/// The recorder's counters, as they stand.
Counts counts_of(const read::Totals& totals);

}  // namespace rdmatrace::model
