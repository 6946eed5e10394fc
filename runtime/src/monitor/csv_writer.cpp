#include <algorithm>
#include <functional>
#include <map>

#include "env/digits.h"
#include "monitor/log_file.h"
#include "monitor/series_writer.h"

namespace mezzo::detail::monitor {
namespace {

std::string csv_file_name(std::string_view series) {
  std::string name(series);
  std::replace_if(name.begin(), name.end(), [](char c) { return c == '/' || c == ' '; }, '_');
  return name + ".csv";
}

std::string csv_header(std::string_view series) {
  const size_t slash = series.rfind('/');
  if (slash != std::string_view::npos) series.remove_prefix(slash + 1);
  return "step," + std::string(series) + '\n';
}

class CsvWriter final : public SeriesWriter {
 public:
  explicit CsvWriter(const std::string& folder) : folder_(make_log_folder(folder)) {}

  void record(std::string_view series, double value, int64_t x) override {
    file_for(series).add(env::shortest_digits(x) + ',' + env::shortest_digits(value) + '\n');
  }

  void flush() override {
    for (const auto& [series, file] : files_) file->flush();
  }

 private:
  LogFile& file_for(std::string_view series) {
    const auto found = files_.find(series);
    if (found != files_.end()) return *found->second;
    std::unique_ptr<LogFile> file = LogFile::append_to(folder_ / csv_file_name(series));
    if (file->is_empty_on_disk()) {
      file->add(csv_header(series));
      // Flush now, or a second monitor on this folder would write a second header.
      file->flush();
    }
    return *files_.emplace(series, std::move(file)).first->second;
  }

  std::filesystem::path folder_;
  std::map<std::string, std::unique_ptr<LogFile>, std::less<>> files_;
};

}  // namespace

std::unique_ptr<SeriesWriter> make_csv_writer(const std::string& folder) {
  return std::make_unique<CsvWriter>(folder);
}

}  // namespace mezzo::detail::monitor
