// A host that logs through the shared spdlog, whose registry of loggers the tracer must not share.
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "loop.h"

int main() {
  spdlog::set_default_logger(spdlog::stdout_logger_st("host"));
  spdlog::set_pattern("%n %l: %v");
  spdlog::set_level(spdlog::level::debug);
  spdlog::debug("before");
  loop opened = loop_open();
  refused_registration(&opened, 64);
  spdlog::debug("after");
  spdlog::apply_all([](const auto& logger) { printf("registered: %s\n", logger->name().c_str()); });
}
