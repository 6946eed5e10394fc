#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "config/config.h"

namespace mezzo::detail::monitor {

class SeriesWriter;

/// Writes series of numbers to the CSV and TensorBoard outputs that a config enables. An output
/// that fails during training is reported once on stderr, and dropped.
class Monitor {
 public:
  /// Makes the folders. Throws mezzo::Error if it cannot write there.
  explicit Monitor(const config::Logging& logging);
  Monitor(Monitor&&) noexcept;
  ~Monitor();

  bool is_on() const { return !writers_.empty(); }

  /// `series` is a name such as "Train/Samples/lr". The point may wait in memory until flush().
  void record(std::string_view series, double value, int64_t x);
  void flush();

 private:
  std::vector<std::unique_ptr<SeriesWriter>> writers_;
};

}  // namespace mezzo::detail::monitor
