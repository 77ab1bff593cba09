// The tables of this build, and the limits of the format.
#include "viewer/read/schema.hpp"

#include <gtest/gtest.h>

#include "tracer/record/evidence/encoder.hpp"
#include "tracer/record/state/thread.hpp"
#include "viewer/read/value.hpp"

namespace rdmatrace {
namespace {

using format::ObjectKind;

TEST(ObjectIds, EveryKindKeepsItsNumbers) {
  for (unsigned index = 0; index < format::kMaxObjectKinds; ++index) {
    const auto kind = static_cast<ObjectKind>(index);
    for (const uint32_t number : {0U, 1U, 1000U, format::largest_number(kind)}) {
      EXPECT_EQ(format::kind_of(format::object_id(kind, number)), kind);
      EXPECT_EQ(format::number_of(format::object_id(kind, number)), number);
    }
  }
}

TEST(ObjectIds, AreThoseOfTheManual) {
  EXPECT_EQ(format::object_id(ObjectKind::Qp, 3), 102);
  EXPECT_EQ(format::object_id(static_cast<ObjectKind>(33), 1), 313);
}

/// The smallest trace, which `ulimit -f` can force, has 128 KiB.
TEST(Schema, LeavesTheSmallestTraceRoomForRecords) {
  std::vector<std::byte> buffer(format::kMaxSchemaBytes);
  const size_t size = api::write_schema(buffer);
  EXPECT_GT(size, 0);
  EXPECT_LE(sizeof(format::FileHeader) + api::kCallCount * sizeof(format::CallCount) + size, 96 << 10);
  EXPECT_EQ(api::write_schema(std::span(buffer).first(size - 1)), 0);
}

TEST(Schema, SaysWhatEachCallMeans) {
  const auto call = [](api::CallId id) { return read::Schema::own().calls()[static_cast<size_t>(id)]; };
  EXPECT_EQ(call(api::CallId::rdma_create_qp).makes_inside, ObjectKind::Qp);
  EXPECT_EQ(call(api::CallId::rdma_create_id).makes, ObjectKind::CmId);
  EXPECT_EQ(call(api::CallId::rdma_create_id).returns(), ObjectKind::None);
  EXPECT_EQ(call(api::CallId::ibv_wr_flush).shape, format::Shape::Request);
  EXPECT_TRUE(call(api::CallId::rdma_get_request).has(format::kWaitsForPeer));
}

/// Without the attributes, the recorder would not know how much of a request it may read.
TEST(Rows, EachThatMakesAWorkQueueNamesItsAttributes) {
  for (const api::Call& call : api::kCalls) {
    const bool makes_queue = call.makes == ObjectKind::Qp || call.makes == ObjectKind::Srq ||
                             call.makes == ObjectKind::Wq ||
                             (call.makes == ObjectKind::Cq && call.has(format::kExtended));
    const bool has_role =
        std::ranges::any_of(call.fields, [](const api::Field& f) { return f.role != api::Role::None; });
    EXPECT_TRUE(!makes_queue || has_role || call.has(format::kHidesQpState)) << call.name;
  }
}

TEST(Rows, OneMayRecordMoreThan255BytesAndSaysWhereItStops) {
  const auto id = api::CallId::rdma_set_option;
  const std::string option(600, 'x');
  const auto thread = std::make_unique<record::Thread>();
  for (const auto& [given, recorded] : {std::pair<size_t, size_t>{300, 300}, {600, 512}}) {
    const api::Words words = {0, 0, 0, reinterpret_cast<uintptr_t>(option.data()), given};
    std::string bytes(1024, '\0');
    record::Encoder encoder(*thread, std::as_writable_bytes(std::span(bytes)), words, record::Encoder::Pass::Inputs);
    encoder.encode(api::call(id).fields, words.data());
    bytes.resize(encoder.size());
    const read::Value args(*read::Schema::own().calls()[static_cast<size_t>(id)].fields, bytes);
    EXPECT_EQ(args["optval"].bytes(), option.substr(0, recorded));
    EXPECT_EQ(encoder.truncated(), given > recorded);
  }
}

TEST(FieldNames, AMisspeltOneIsNotAccepted) {
  EXPECT_TRUE(read::is_field_name("dest_qp_num"));
  EXPECT_FALSE(read::is_field_name("dest_qpnum"));
}

}  // namespace
}  // namespace rdmatrace
