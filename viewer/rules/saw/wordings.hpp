// How libraries, test programs and launchers word their failures.
#pragma once

#include <span>
#include <string_view>

namespace rdmatrace::rules::saw {

/// What a message reports. Where a line has several wordings, the one listed first here decides.
enum class Report {
  Ending,      // A process ended. `number` is the signal, or 0 if the wording does not tell.
  Status,      // A completion failed with the status `number`.
  CmEvent,     // rdma_cm gave the event `number`.
  Completion,  // A completion failed, with any status.
  Call,        // The call `call` failed.
  Wait,        // A wait for other processes ran out of time.
  Aftermath,   // Something was given up, and the message does not say why.
};

struct Wording {
  /// Lower-case words without punctuation; an underscore also separates words. "#" stands for any one word.
  std::string_view phrase;
  Report report;
  int number = 0;
  std::string_view meaning = {};  // A sentence for the user, where the message is not plain by itself.
  std::string_view call = {};
};

std::span<const Wording> wordings();

}  // namespace rdmatrace::rules::saw
