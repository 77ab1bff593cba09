// The groups of rules. Each adds its findings for one process, or for the whole job.
#pragma once

#include "viewer/rules/context.hpp"

namespace rdmatrace::rules {

using Findings = std::vector<Finding>;

void find_crash(const Context& context, const Process& process, Findings& findings);
void find_failed_calls(const Context& context, const Process& process, Findings& findings);
void find_failed_completions(const Context& context, const Process& process, Findings& findings);
void find_bad_events(const Context& context, const Process& process, Findings& findings);
void find_stuck_calls(const Context& context, const Process& process, Findings& findings);

void find_lost_connections(const Context& context, Findings& findings);
void find_dropped_datagrams(const Context& context, Findings& findings);
void find_waits(const Context& context, Findings& findings);

/// Makes one finding of each fault, whatever it led to and however often it happened, and puts them in order.
void fold(Findings& findings);

}  // namespace rdmatrace::rules
