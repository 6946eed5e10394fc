#include "monitor/monitor.h"

#include <string>

#include "env/warnings.h"
#include "mezzo/error.h"
#include "monitor/log_file.h"
#include "monitor/series_writer.h"

namespace mezzo::detail::monitor {
namespace {

template <class MakeWriter>
std::unique_ptr<SeriesWriter> start_series_writer(const std::string& section,
                                                  const config::Output& output, MakeWriter make) {
  try {
    return make(output.folder);
  } catch (const LogFileError& error) {
    throw Error(section + ": " + error.what() + ".\nSet \"" + section +
                ".output_path\" to a folder that can be written, or turn the section off.");
  }
}

// Losing a log is better than losing the run.
template <class Write>
void write_or_drop(std::vector<std::unique_ptr<SeriesWriter>>& writers, Write write) {
  for (auto writer = writers.begin(); writer != writers.end();) {
    try {
      write(**writer);
      ++writer;
    } catch (const LogFileError& error) {
      env::print_warning(std::string(error.what()) + ". Training goes on without this monitor.");
      writer = writers.erase(writer);
    }
  }
}

}  // namespace

Monitor::Monitor(const config::Logging& logging) {
  if (logging.csv) {
    writers_.push_back(start_series_writer("csv_monitor", *logging.csv, make_csv_writer));
  }
  if (logging.tensorboard) {
    writers_.push_back(
        start_series_writer("tensorboard", *logging.tensorboard, make_tensorboard_writer));
  }
}

Monitor::Monitor(Monitor&&) noexcept = default;

Monitor::~Monitor() { flush(); }

void Monitor::record(std::string_view series, double value, int64_t x) {
  write_or_drop(writers_, [&](SeriesWriter& writer) { writer.record(series, value, x); });
}

void Monitor::flush() {
  write_or_drop(writers_, [](SeriesWriter& writer) { writer.flush(); });
}

}  // namespace mezzo::detail::monitor
