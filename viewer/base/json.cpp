#include "viewer/base/json.hpp"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <cmath>

#include "viewer/base/text.hpp"

namespace rdmatrace::base {
namespace {

/// Everything beyond ASCII is escaped, so the output is also safe to print on a terminal.
using Ascii = rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>>;

std::string well_formed(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    valid += length != 0 && text.front() != '\x7f' ? text.substr(0, length) : "\xef\xbf\xbd";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return valid;
}

}  // namespace

struct Json::Writer {
  void string(std::string_view text) {
    if (std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x7f; })) {
      json.String(text.empty() ? "" : text.data(), text.size());
      return;
    }
    const std::string valid = well_formed(text);
    json.String(valid.data(), valid.size());
  }

  rapidjson::StringBuffer buffer;
  Ascii json{buffer};
};

Json::Json(Output& out) : out_(out), writer_(std::make_unique<Writer>()) {}
Json::~Json() = default;

void Json::pass_on() {
  const bool complete = writer_->json.IsComplete();
  if (!complete && writer_->buffer.GetSize() < 4096) return;
  out_.write({writer_->buffer.GetString(), writer_->buffer.GetSize()});
  writer_->buffer.Clear();
  if (!complete) return;
  out_.line();
  writer_->json.Reset(writer_->buffer);
}

void Json::begin_object() { writer_->json.StartObject(); }
void Json::begin_array() { writer_->json.StartArray(); }

void Json::end_object() {
  writer_->json.EndObject();
  pass_on();
}

void Json::end_array() {
  writer_->json.EndArray();
  pass_on();
}

Json& Json::key(std::string_view name) {
  writer_->string(name);
  return *this;
}

void Json::null() { writer_->json.Null(); }
void Json::value(bool truth) { writer_->json.Bool(truth); }
void Json::value(double number) { std::isfinite(number) ? writer_->json.Double(number) : writer_->json.Null(); }
void Json::value(std::string_view text) { writer_->string(text); }
void Json::integer(int64_t number) { writer_->json.Int64(number); }
void Json::natural(uint64_t number) { writer_->json.Uint64(number); }

void Json::decimal(int64_t count, unsigned decimals) {
  const std::string text = decimal_text(count, decimals);
  writer_->json.RawValue(text.data(), text.size(), rapidjson::kNumberType);
}

std::string decimal_text(int64_t count, unsigned decimals) {
  std::string text = std::to_string(count < 0 ? 0 - static_cast<uint64_t>(count) : static_cast<uint64_t>(count));
  if (text.size() <= decimals) text.insert(0, decimals + 1 - text.size(), '0');
  if (decimals != 0) text.insert(text.size() - decimals, 1, '.');
  if (count < 0) text.insert(0, 1, '-');
  return text;
}

}  // namespace rdmatrace::base
