#include "audit/channel.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <mutex>
#include <thread>

#include "audit/encoding.h"
#include "env/environment.h"
#include "env/job.h"
#include "mezzo/error.h"

namespace mezzo::detail::audit {
namespace {

struct Channel {
  std::filesystem::path folder;
  record::Request request;
  std::once_flag claimed;
  std::FILE* entries = nullptr;
};

Channel* channel = nullptr;

}  // namespace

bool is_on() { return channel != nullptr; }

bool open_channel() {
  const std::filesystem::path named = env::variable(record::kFolderVariable);
  if (named.empty()) return false;
  std::ifstream asked(named / record::kRequestFile, std::ios::binary);
  if (!asked) {
    throw Error(std::string(record::kFolderVariable) +
                " is for mezzo-audit to set.\nUnset it, and run: mezzo-audit -- PROGRAM");
  }
  std::ofstream(named / record::kGreetingFile) << record::kProtocol;
  const std::string bytes{std::istreambuf_iterator<char>(asked), {}};
  channel = new Channel{named, record::decode_request(bytes), {}, nullptr};
  return true;
}

const record::Request& request() { return channel->request; }

const std::filesystem::path& folder() { return channel->folder; }

void send(const record::Entry& entry) {
  if (env::place().rank != 0) return;
  std::call_once(channel->claimed, [] {
    channel->entries = std::fopen((folder() / record::kEntriesFile).c_str(), "wxe");
  });
  if (channel->entries == nullptr) return;
  const std::string bytes = record::encode(entry);
  if (std::fwrite(bytes.data(), bytes.size(), 1, channel->entries) != 1 ||
      std::fflush(channel->entries) != 0) {
    throw Error("cannot write the audit's record in '" + folder().string() +
                "'.\nSet TMPDIR to a folder with more room.");
  }
}

void end_run() {
  if (env::place().rank != 0) return;
  std::fflush(nullptr);
  // mezzo-audit now ends every process. An exit would let a script go on to its next command.
  if (channel->entries != nullptr) std::this_thread::sleep_for(std::chrono::minutes(10));
  std::_Exit(EXIT_FAILURE);
}

}  // namespace mezzo::detail::audit
