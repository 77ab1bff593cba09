#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace rdmatrace::model {

/// A queue in one block of memory, which costs nothing while it is empty.
template <class T>
class Fifo {
 public:
  [[nodiscard]] std::span<const T> items() const { return std::span(items_).subspan(first_); }
  [[nodiscard]] size_t size() const { return items_.size() - first_; }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] const T& operator[](size_t index) const { return items_[first_ + index]; }

  T& push() {
    if (first_ > size() && items_.size() == items_.capacity()) compact();
    return items_.emplace_back();
  }

  void pop(size_t count) {
    first_ += count;
    if (empty()) keep_first(0);
  }

  /// For an item near the front.
  void erase(size_t index) {
    const auto first = items_.begin() + static_cast<ptrdiff_t>(first_);
    std::move_backward(first, first + static_cast<ptrdiff_t>(index), first + static_cast<ptrdiff_t>(index) + 1);
    pop(1);
  }

  void keep_first(size_t count) {
    items_.resize(count == 0 ? 0 : first_ + std::min(count, size()));
    if (items_.empty()) first_ = 0;
  }

  void shrink() {
    compact();
    items_.shrink_to_fit();
  }

 private:
  void compact() {
    items_.erase(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(first_));
    first_ = 0;
  }

  std::vector<T> items_;
  size_t first_ = 0;
};

}  // namespace rdmatrace::model
