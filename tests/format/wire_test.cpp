#include "tracer/format/wire.hpp"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

namespace rdmatrace::format {
namespace {

std::string_view written(std::span<const std::byte> buffer, const WireWriter& writer) {
  return {reinterpret_cast<const char*>(buffer.data()), writer.size()};
}

std::vector<uint64_t> numbers_in(std::string_view bytes) {
  std::vector<uint64_t> numbers;
  WireField field;
  for (WireReader reader(bytes); reader.next(field);) numbers.push_back(field.number);
  return numbers;
}

TEST(Wire, HasTheDocumentedBytes) {
  std::array<std::byte, 64> buffer{};
  WireWriter writer(buffer);
  writer.number(1, 300);
  writer.text(2, "qp");
  writer.nested(3, [&] { writer.number(0, zigzag(-1)); });
  EXPECT_EQ(written(buffer, writer), std::string_view("\x02\xac\x02\x05\x02qp\x07\x82\x00\x00\x01", 12));
}

TEST(Wire, ZigzagKeepsTheExtremes) {
  EXPECT_EQ(zigzag(INT64_MIN), UINT64_MAX);
  EXPECT_EQ(unzigzag(UINT64_MAX), INT64_MIN);
  EXPECT_EQ(unzigzag(UINT64_MAX - 1), INT64_MAX);
}

TEST(Wire, AnyBufferAndAnyCutGiveAPrefix) {
  std::mt19937_64 random(1);
  std::vector<uint64_t> numbers(40);
  for (uint64_t& number : numbers) number = random() >> random() % 64;
  for (size_t room = 0; room < 450; ++room) {
    std::vector<std::byte> buffer(room);
    WireWriter writer(buffer);
    for (const uint64_t number : numbers) writer.number(7, number);
    const std::string_view bytes = written(buffer, writer);
    EXPECT_EQ(numbers_in(bytes).size() < numbers.size(), writer.truncated());
    const std::vector<uint64_t> read = numbers_in(bytes.substr(0, random() % (bytes.size() + 1)));
    EXPECT_TRUE(std::equal(read.begin(), read.end(), numbers.begin()));
  }
}

}  // namespace
}  // namespace rdmatrace::format
