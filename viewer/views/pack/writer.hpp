// Writes the pack that viewer/read/pack.hpp describes.
#pragma once

#include <span>

#include "viewer/base/output.hpp"
#include "viewer/base/progress.hpp"
#include "viewer/read/kernel_log.hpp"
#include "viewer/symbols/symbolizer.hpp"

namespace rdmatrace::pack {

struct Options {
  bool redact = false;
  bool brief = false;
};

struct Summary {
  uint64_t bytes = 0;
  size_t sites = 0;       // The distinct calls of the programs' own,
  size_t unresolved = 0;  // and how many of them have no source line.
};

/// A redacted pack holds no function names, source lines or lines of the kernel's log. `progress` counts traces. Throws
/// InputError.
Summary write_pack(std::span<const read::Trace* const> traces, symbols::Symbolizer& symbolizer, Options options,
                   read::KernelLog& kernel_log, base::Output& out, base::Progress& progress);

}  // namespace rdmatrace::pack
