// Decides which control records outlast overwriting: those that describe an object, and those around a failure.
#pragma once

#include <array>
#include <unordered_map>

#include "tracer/format/records.hpp"
#include "tracer/format/schema.hpp"
#include "tracer/record/storage/incidents.hpp"

namespace rdmatrace::record {

/// A QP's changes to INIT, RTR and RTS are each kept, however many others follow.
enum class Milestone : uint8_t { Init, ReadyToReceive, ReadyToSend, None };

class Keeper {
 public:
  explicit Keeper(Incidents& incidents) : incidents_(incidents) {}

  /// Sees each record as it is first written.
  void note(const format::CallRecord& record, Milestone milestone);
  /// For an object that was destroyed unseen.
  void forget(format::ObjectId id);

  /// How much of the past can be afforded.
  struct Budget {
    uint64_t traffic_since;  // Objects that died after this may be named by traffic that is kept.
    bool keep_dead_queues;
    bool keep_dead_others;
  };
  /// The first of two passes over a chunk that is about to be reused.
  void review(const format::CallRecord& record, const Budget& budget);

  enum class Worth { Nothing, IfRoom, Always };
  /// The second pass.
  Worth worth(const format::CallRecord& record);
  void note_dropped(const format::CallRecord& record);

 private:
  struct Life {
    uint64_t born = 0;
    uint32_t descriptions = 0;  // In the file. While there is one, its end must stay too, or it would seem a leak.
    bool is_past = false;       // Destroyed, and named by nothing that is kept.
  };
  /// Serials: the milestones, then a ring of the latest others.
  struct Changes {
    std::array<uint64_t, 8> serials{};
    uint8_t others = 0;
  };

  Incidents& incidents_;
  std::unordered_map<format::ObjectId, Life> lives_;
  std::unordered_map<format::ObjectId, Changes> changes_;
};

}  // namespace rdmatrace::record
