// The bytes of a TensorBoard event file: a series of TFRecords, each an `Event` protocol buffer.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mezzo::detail::monitor {

/// The first record of a file. `wall_time` is in seconds since 1970.
std::string file_version_record(double wall_time);

std::string scalar_record(double wall_time, std::string_view tag, float value, int64_t step);

}  // namespace mezzo::detail::monitor
