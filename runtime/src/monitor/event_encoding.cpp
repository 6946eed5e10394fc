#include "monitor/event_encoding.h"

#include <cstring>

namespace mezzo::detail::monitor {
namespace {

// Field numbers, from TensorFlow's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;

template <class Word>
std::string fixed_width_bytes(Word word) {
  std::string bytes;
  for (size_t i = 0; i < sizeof(word); ++i) bytes += static_cast<char>(word >> (8 * i));
  return bytes;
}

class ProtoMessage {
 public:
  ProtoMessage& add_integer(int field, int64_t value) {
    add_key(field, WireType::varint);
    add_varint(static_cast<uint64_t>(value));
    return *this;
  }

  ProtoMessage& add_double(int field, double value) {
    return add_bits<uint64_t>(field, WireType::fixed64, value);
  }

  ProtoMessage& add_float(int field, float value) {
    return add_bits<uint32_t>(field, WireType::fixed32, value);
  }

  /// A string, or another message.
  ProtoMessage& add_bytes(int field, std::string_view value) {
    add_key(field, WireType::length_delimited);
    add_varint(value.size());
    bytes_ += value;
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  enum class WireType { varint = 0, fixed64 = 1, length_delimited = 2, fixed32 = 5 };

  void add_key(int field, WireType type) { add_varint(field << 3 | static_cast<int>(type)); }

  void add_varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  template <class Word, class Number>
  ProtoMessage& add_bits(int field, WireType type, Number value) {
    Word word = 0;
    std::memcpy(&word, &value, sizeof(word));
    add_key(field, type);
    bytes_ += fixed_width_bytes(word);
    return *this;
  }

  std::string bytes_;
};

/// CRC-32C, rotated and offset as TFRecords store it. Records are too short to repay a table.
uint32_t tfrecord_checksum(std::string_view bytes) {
  constexpr uint32_t kReversedPolynomial = 0x82f63b78;
  constexpr uint32_t kMaskOffset = 0xa282ead8;
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * kReversedPolynomial;
  }
  crc = ~crc;
  return (crc >> 15 | crc << 17) + kMaskOffset;
}

std::string tfrecord_of(const ProtoMessage& event) {
  const std::string length = fixed_width_bytes<uint64_t>(event.bytes().size());
  return length + fixed_width_bytes(tfrecord_checksum(length)) + event.bytes() +
         fixed_width_bytes(tfrecord_checksum(event.bytes()));
}

}  // namespace

std::string file_version_record(double wall_time) {
  return tfrecord_of(ProtoMessage()
                         .add_double(kEventWallTime, wall_time)
                         .add_bytes(kEventFileVersion, "brain.Event:2"));
}

std::string scalar_record(double wall_time, std::string_view tag, float value, int64_t step) {
  ProtoMessage scalar;
  scalar.add_bytes(kValueTag, tag).add_float(kValueSimpleValue, value);
  ProtoMessage summary;
  summary.add_bytes(kSummaryValue, scalar.bytes());
  return tfrecord_of(ProtoMessage()
                         .add_double(kEventWallTime, wall_time)
                         .add_integer(kEventStep, step)
                         .add_bytes(kEventSummary, summary.bytes()));
}

}  // namespace mezzo::detail::monitor
