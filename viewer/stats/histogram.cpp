#include "viewer/stats/histogram.hpp"

#include <algorithm>

namespace rdmatrace::stats {
namespace {

constexpr int kKeptBits = 8;

}  // namespace

void Histogram::add(uint64_t value, uint64_t count) {
  count_ += count;
  min_ = std::min(min_, value);
  max_ = std::max(max_, value);
  const uint64_t blur = UINT64_MAX >> __builtin_clzll(value | 1) >> kKeptBits;
  const auto bucket = std::partition_point(buckets_.begin(), buckets_.end(),
                                           [&](const Bucket& each) { return each.value < (value & ~blur); });
  if (bucket != buckets_.end() && bucket->value <= (value | blur)) {
    bucket->count += count;
  } else {
    buckets_.insert(bucket, {value, count});
  }
}

void Histogram::merge(const Histogram& other) {
  for (const Bucket& bucket : other.buckets_) add(bucket.value, bucket.count);
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
}

uint64_t Histogram::at(uint64_t per_mille) const {
  const uint64_t rank = (count_ * per_mille + 999) / 1000;
  uint64_t seen = 0;
  for (const Bucket& bucket : buckets_) {
    seen += bucket.count;
    if (seen >= rank) return rank == count_ ? max_ : bucket.value;
  }
  return max_;
}

Percentiles Histogram::percentiles() const {
  if (count_ == 0) return {};
  return {count_, min_, at(500), at(900), at(990), at(999), max_};
}

}  // namespace rdmatrace::stats
