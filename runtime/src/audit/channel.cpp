#include "audit/channel.h"

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <thread>

#include "audit/encoding.h"
#include "env/environment.h"
#include "mezzo/error.h"

namespace mezzo::detail::audit {

bool Channel::open() {
  const std::filesystem::path named = env::variable(record::kFolderVariable);
  if (named.empty()) return false;
  std::ifstream asked(named / record::kRequestFile, std::ios::binary);
  if (!asked) {
    throw Error(std::string(record::kFolderVariable) +
                " is for mezzo-audit to set.\nUnset it, and run: mezzo-audit -- PROGRAM");
  }
  std::ofstream(named / record::kGreetingFile) << record::kProtocol;
  const std::string bytes{std::istreambuf_iterator<char>(asked), {}};
  request_ = record::decode_request(bytes);
  folder_ = named;
  return true;
}

void Channel::send(const record::Entry& entry) {
  if (job_.place().rank != 0) return;
  std::call_once(opened_,
                 [&] { entries_ = std::fopen((folder() / record::kEntriesFile).c_str(), "wxe"); });
  if (entries_ == nullptr) return;
  const std::string bytes = record::encode(entry);
  if (std::fwrite(bytes.data(), bytes.size(), 1, entries_) != 1 || std::fflush(entries_) != 0) {
    throw Error("cannot write the audit's record in '" + folder().string() +
                "'.\nSet TMPDIR to a folder with more room.");
  }
}

void Channel::end_run() {
  if (job_.place().rank != 0) return;
  std::fflush(nullptr);
  // mezzo-audit now ends every process. An exit would let a script go on to its next command.
  if (entries_ != nullptr) std::this_thread::sleep_for(std::chrono::minutes(10));
  std::_Exit(EXIT_FAILURE);
}

}  // namespace mezzo::detail::audit
