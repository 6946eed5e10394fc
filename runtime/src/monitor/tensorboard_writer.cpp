#include <array>
#include <chrono>
#include <cstdio>

#include "monitor/event_encoding.h"
#include "monitor/log_file.h"
#include "monitor/series_writer.h"

namespace mezzo::detail::monitor {
namespace {

double event_wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard takes any name with "tfevents" in it, and reads a folder in the order of the names.
std::unique_ptr<LogFile> new_event_file(const std::filesystem::path& folder) {
  const auto second = static_cast<long long>(event_wall_time());
  for (int serial = 0;; ++serial) {
    std::array<char, 64> name{};
    std::snprintf(name.data(), name.size(), "events.out.tfevents.%010lld.mezzo.%04d", second,
                  serial);
    if (auto file = LogFile::create_new(folder / name.data())) return file;
  }
}

class TensorBoardWriter final : public SeriesWriter {
 public:
  explicit TensorBoardWriter(const std::string& folder)
      : file_(new_event_file(make_log_folder(folder))) {
    file_->add(file_version_record(event_wall_time()));
    file_->flush();
  }

  void record(std::string_view series, double value, int64_t x) override {
    file_->add(scalar_record(event_wall_time(), series, static_cast<float>(value), x));
  }

  void flush() override { file_->flush(); }

 private:
  std::unique_ptr<LogFile> file_;
};

}  // namespace

std::unique_ptr<SeriesWriter> make_tensorboard_writer(const std::string& folder) {
  return std::make_unique<TensorBoardWriter>(folder);
}

}  // namespace mezzo::detail::monitor
