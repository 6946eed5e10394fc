#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace mezzo::detail::monitor {

/// One format of a Monitor's output. Every call throws LogFileError if it cannot write.
class SeriesWriter {
 public:
  SeriesWriter() = default;
  SeriesWriter(const SeriesWriter&) = delete;
  SeriesWriter& operator=(const SeriesWriter&) = delete;
  virtual ~SeriesWriter() = default;

  virtual void record(std::string_view series, double value, int64_t x) = 0;
  virtual void flush() = 0;
};

/// Writes one file per series, with DeepSpeed's names and headers. Later runs append to them.
std::unique_ptr<SeriesWriter> make_csv_writer(const std::string& folder);

/// Writes all series to one new event file.
std::unique_ptr<SeriesWriter> make_tensorboard_writer(const std::string& folder);

}  // namespace mezzo::detail::monitor
