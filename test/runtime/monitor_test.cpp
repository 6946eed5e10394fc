#include "monitor/monitor.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <locale>
#include <string>
#include <vector>

#include "mezzo/error.h"
#include "monitor/event_encoding.h"
#include "scratch_folder.h"

namespace mezzo::test {
namespace {

/// Makes writes fail past a size, as a full disk does.
class LogSizeLimit {
 public:
  explicit LogSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }

  ~LogSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

class Monitors : public testing::Test {
 protected:
  void SetUp() override { csv.csv = tensorboard.tensorboard = config::Output{folder.string()}; }

  std::string contents(const std::string& name) const { return read_file(folder / name); }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      all.push_back(entry.path().filename().string());
    }
    std::sort(all.begin(), all.end());
    return all;
  }

  static std::string hex(const std::string& bytes) {
    std::string text;
    for (const unsigned char byte : bytes) {
      for (const int digit : {byte / 16, byte % 16}) text += "0123456789abcdef"[digit];
    }
    return text;
  }

  const ScratchFolder scratch;
  const std::filesystem::path folder = scratch.path / "logs" / "job";
  config::Logging csv;
  config::Logging tensorboard;
};

TEST_F(Monitors, AreOnOnlyWithAnOutput) {
  EXPECT_FALSE(detail::monitor::Monitor(config::Logging()).is_on());
  EXPECT_TRUE(detail::monitor::Monitor(csv).is_on());
  EXPECT_TRUE(detail::monitor::Monitor(tensorboard).is_on());
}

TEST_F(Monitors, CsvHasAFileForEachSeriesWithExactValues) {
  detail::monitor::Monitor monitor(csv);
  monitor.record("Train/Samples/lr", 0.1 + 0.2, 8);
  monitor.record("train loss", INFINITY, 8);
  monitor.record("Train/Samples/lr", -2.2250738585072014e-308, int64_t{1} << 40);
  monitor.flush();
  EXPECT_THAT(names(), testing::ElementsAre("Train_Samples_lr.csv", "train_loss.csv"));
  EXPECT_EQ(contents("Train_Samples_lr.csv"),
            "step,lr\n8,0.30000000000000004\n1099511627776,-2.2250738585072014e-308\n");
  EXPECT_EQ(contents("train_loss.csv"), "step,train loss\n8,inf\n");
}

TEST_F(Monitors, CsvHasOneHeaderAcrossRunsAndMonitors) {
  {
    detail::monitor::Monitor first(csv);
    first.record("lr", 2, 2);
    detail::monitor::Monitor(csv).record("lr", 1, 1);
  }
  detail::monitor::Monitor(csv).record("lr", 3, 3);
  EXPECT_EQ(contents("lr.csv"), "step,lr\n1,1\n2,2\n3,3\n");
}

TEST_F(Monitors, CsvIgnoresTheLocale) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new German));
  detail::monitor::Monitor(csv).record("lr", 1234.5, 10000);
  std::locale::global(before);
  EXPECT_EQ(contents("lr.csv"), "step,lr\n10000,1234.5\n");
}

TEST_F(Monitors, PointsDoNotPileUpInMemory) {
  detail::monitor::Monitor monitor(csv);
  for (int x = 0; x < 20000; ++x) monitor.record("lr", 0.5, x);
  EXPECT_THAT(contents("lr.csv"), testing::HasSubstr("\n10000,0.5\n"));
}

// The expected bytes came from TensorBoard's own RecordWriter.
TEST_F(Monitors, EventsAreEncodedAsTensorBoardDoes) {
  EXPECT_EQ(hex(detail::monitor::file_version_record(1700000000.5)),
            "1800000000000000a37f4b220900002040fc54d9411a0d627261696e2e4576656e743a322b353110");
  EXPECT_EQ(
      hex(detail::monitor::scalar_record(1700000000.5, "Train/lr", -0.1F, (int64_t{1} << 33) + 5)),
      "220000000000000078113dfd0900002040fc54d9411085808080202a110a0f0a08547261696e2f6c72"
      "15cdccccbd47d12e63");
}

TEST_F(Monitors, EachMonitorHasItsOwnEventFileAndTheNamesAreInOrder) {
  constexpr int kCount = 12;
  const auto tag = [](int index) { return "series/" + std::to_string(index) + "/end"; };
  for (int i = 0; i < kCount; ++i) detail::monitor::Monitor(tensorboard).record(tag(i), 1, 1);
  const std::vector<std::string> files = names();
  ASSERT_EQ(files.size(), size_t{kCount});
  for (int i = 0; i < kCount; ++i) {
    EXPECT_THAT(files[i], testing::StartsWith("events.out.tfevents."));
    EXPECT_THAT(contents(files[i]), testing::HasSubstr("brain.Event:2"));
    EXPECT_THAT(contents(files[i]), testing::HasSubstr(tag(i)));
  }
}

TEST_F(Monitors, AFolderThatCannotBeMadeIsRefusedWithTheCause) {
  std::ofstream(scratch.path / "logs") << "a file";
  const std::string fault = ": cannot write to '" + folder.string() + "': Not a directory";
  EXPECT_THAT([&] { return detail::monitor::Monitor(csv); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("csv_monitor" + fault)));
  EXPECT_THAT([&] { return detail::monitor::Monitor(tensorboard); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("tensorboard" + fault)));
}

TEST_F(Monitors, AFullDiskWarnsOnceAndLeavesWholeRows) {
  detail::monitor::Monitor monitor(csv);
  testing::internal::CaptureStderr();
  {
    const LogSizeLimit limit(4096);
    for (int x = 1000; x < 2000; ++x) {
      monitor.record("lr", 0.125, x);
      monitor.flush();
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "mezzo: warning: cannot write to '" + (folder / "lr.csv").string() +
                "': File too large. Training goes on without this monitor.\n");
  EXPECT_THAT(contents("lr.csv"), testing::EndsWith("\n1370,0.125\n"));
}

TEST_F(Monitors, OneOutputOutlivesTheOther) {
  config::Logging both = csv;
  both.tensorboard = tensorboard.tensorboard;
  detail::monitor::Monitor monitor(both);
  const std::string events = names().at(0);
  std::filesystem::create_directory(folder / "blocked.csv");
  testing::internal::CaptureStderr();
  monitor.record("blocked", 1, 1);
  monitor.flush();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("Is a directory"));
  EXPECT_THAT(contents(events), testing::HasSubstr("blocked"));
}

}  // namespace
}  // namespace mezzo::test
