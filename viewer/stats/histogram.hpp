// A distribution in bounded memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rdmatrace::stats {

/// The count and both extremes are exact. A percentile is a value that was seen, within 0.8% of the true one.
struct Percentiles {
  uint64_t count = 0;
  uint64_t min = 0;
  uint64_t p50 = 0;
  uint64_t p90 = 0;
  uint64_t p99 = 0;
  uint64_t p999 = 0;
  uint64_t max = 0;
};

/// Each power of two is cut into 128 buckets, and only those in use take room.
class Histogram {
 public:
  struct Bucket {
    uint64_t value;  // The first that fell into it, so that a size such as 4096 comes back as it went in.
    uint64_t count;
  };

  void add(uint64_t value, uint64_t count = 1);
  void merge(const Histogram& other);

  /// In rising order.
  [[nodiscard]] std::span<const Bucket> buckets() const { return buckets_; }
  [[nodiscard]] Percentiles percentiles() const;

 private:
  [[nodiscard]] uint64_t at(uint64_t per_mille) const;

  std::vector<Bucket> buckets_;
  uint64_t count_ = 0;
  uint64_t min_ = UINT64_MAX;
  uint64_t max_ = 0;
};

}  // namespace rdmatrace::stats
