// What one line of a program's output says, before any trace is looked at.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "viewer/glossary/terms.hpp"
#include "viewer/rules/saw/wordings.hpp"

namespace rdmatrace::rules::saw {

/// An errno, status or event that a line may stand for.
struct Meaning {
  std::optional<glossary::Topic> topic;  // None for a bare number.
  int number;
  size_t weight;  // The length of the matching text. A longer match is a surer one.

  bool operator<(const Meaning& other) const {
    return std::tie(topic, number, weight) < std::tie(other.topic, other.number, other.weight);
  }
};

struct Clues {
  std::vector<Meaning> meanings;     // The surest first.
  std::vector<std::string> actions;  // The calls that it names; see actions.hpp.
  const Wording* wording = nullptr;
  bool complains = false;  // It has a word such as "failed".
  bool names_src_qp = false;
  bool is_about_ending = false;
  int signal = 0;
  std::optional<uint64_t> fault_address;
  std::optional<uint64_t> vendor_err;
  bool is_bare_number = false;  // Then `vendor_err` is only one thing that it may be.

  // Whom it is about.
  std::string host;
  std::optional<uint64_t> pid;
  std::optional<uint64_t> rank;
  std::optional<uint64_t> qp_num;

  std::optional<int64_t> stamp_ns;  // Since the epoch, where the line has its time in that form, as UCX's do.
  size_t offset = 0;                // Of the first word that tells of a failure.

  [[nodiscard]] bool reports(Report report) const { return wording != nullptr && wording->report == report; }
  /// Whether a line of a log is worth an answer.
  [[nodiscard]] bool tells_of_failure() const;
  /// Equal for lines that say the same of the same process, whatever their times and addresses.
  [[nodiscard]] std::string key() const;
};

/// `line` is plain_text.
Clues clues_in(std::string_view line);

}  // namespace rdmatrace::rules::saw
