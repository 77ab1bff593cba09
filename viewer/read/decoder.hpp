// Turns the records of one stream into events.
#pragma once

#include "viewer/read/bytes.hpp"
#include "viewer/read/event.hpp"

namespace rdmatrace::read {

class Decoder {
 public:
  explicit Decoder(const Trace& trace);

  /// Decodes the first event of `records` and removes what it used. Returns false at their end, when
  /// `records` is empty, or at damage, when it is not.
  bool next(std::string_view& records);

  /// The records before the next ones are lost.
  void note_gap();

  [[nodiscard]] const Event& event() const { return event_; }
  /// Orders events of the same instant, and tells a copy from another call. 0 outside the control stream.
  [[nodiscard]] uint64_t serial() const { return serial_; }

 private:
  void reset();
  bool decode_call(std::string_view record);
  bool decode_verb(std::string_view record, std::string_view& following);
  void follow_batch();
  void decode_result(std::string_view& following);

  /// The requests built on one QP since ibv_wr_start.
  struct Batch {
    ObjectId qp = 0;
    std::vector<Request> requests;
    std::vector<Sge> sges;
  };
  Batch& batch();

  Event event_;
  format::BaseRecord base_{};
  uint64_t serial_ = 0;
  bool gap_ = false;
  std::vector<Batch> batches_;  // A thread may build on several QPs at once.
};

}  // namespace rdmatrace::read
