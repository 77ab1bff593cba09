#pragma once

#include "viewer/commands/common/command.hpp"
#include "viewer/rules/diagnose.hpp"

namespace rdmatrace::commands {

/// --hang-after and --ignore, for the commands that give a verdict.
void add_verdict_options(Command& command, rules::DiagnoseOptions& options);

}  // namespace rdmatrace::commands
