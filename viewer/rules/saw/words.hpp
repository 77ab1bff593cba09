// A line of a log as words, so that case, punctuation and colours do not matter when phrases are looked for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rdmatrace::rules::saw {

/// `line` without terminal escape sequences and the space around it. Other control characters become spaces.
std::string plain_text(std::string_view line);

/// The runs of ASCII letters and digits in a text, in lower case.
class Words {
 public:
  explicit Words(std::string_view text);

  [[nodiscard]] size_t size() const { return bounds_.size(); }
  /// Empty if there is no such word, so neighbours can be asked for without a test.
  [[nodiscard]] std::string_view operator[](size_t index) const;
  /// The punctuation and space in front of a word.
  [[nodiscard]] std::string_view before(size_t index) const;
  [[nodiscard]] size_t offset(size_t index) const { return bounds_[index].first; }
  /// The word as a number in `base`, or in hex if it starts with 0x.
  [[nodiscard]] std::optional<uint64_t> number(size_t index, int base = 10) const;
  /// Whether `phrase` stands at `index`. Its words are separated by single spaces, and "#" matches any one.
  [[nodiscard]] bool match(size_t index, std::string_view phrase) const;
  /// The words from `first` on that are joined by any of `joints`, as one text: "node-7.lab", "ibv_reg_mr".
  [[nodiscard]] std::string_view joined(size_t first, std::string_view joints, size_t* last = nullptr) const;
  [[nodiscard]] bool is_joined(size_t index, std::string_view joints) const;

 private:
  std::string text_;
  std::vector<std::pair<size_t, size_t>> bounds_;
};

}  // namespace rdmatrace::rules::saw
