#include "transport/nccl/store_rounds.h"

#include <sstream>
#include <thread>
#include <utility>

#include "transport/common/faults.h"

namespace mezzo::transport {
namespace {

/// Each rank appends one to the round's key, as "RANK CALL SIZE BYTES".
struct Entry {
  int rank = 0;
  std::string call;
  std::string bytes;
};

std::vector<Entry> entries_in(const std::string& round) {
  std::istringstream stream(round);
  std::vector<Entry> entries;
  Entry entry;
  for (size_t size = 0; stream >> entry.rank >> entry.call >> size;) {
    entry.bytes.resize(size);
    stream.ignore().read(entry.bytes.data(), static_cast<std::streamsize>(size));
    entries.push_back(entry);
  }
  return entries;
}

std::string key_of(int64_t round) { return "round/" + std::to_string(round); }

}  // namespace

std::vector<std::string> StoreRounds::gather(std::string_view call, std::string_view mine) {
  const int own_rank = joining_.place.rank;
  const std::string key = key_of(++rounds_);
  std::ostringstream own;
  own << own_rank << ' ' << call << ' ' << mine.size() << ' ' << mine;
  store_.append(key, own.str());
  wait_for_all(key, call);

  std::vector<std::string> all(joining_.place.world_size);
  for (Entry& entry : entries_in(store_.get(key))) {
    if ((entry.call == kClose) != (call == kClose)) {
      end_process(early_end_message(call == kClose ? own_rank : entry.rank));
    }
    all.at(entry.rank) = std::move(entry.bytes);
  }
  return all;
}

void StoreRounds::wait_for_all(const std::string& key, std::string_view call) {
  const int ranks = joining_.place.world_size;
  // No rank starts a round before the last is full, so one counter serves them all.
  int64_t arrivals = store_.add("arrivals", 1);
  // The last to come knows that all have read the round before.
  if (arrivals == rounds_ * ranks) store_.erase(key_of(rounds_ - 1));
  for (WaitClock clock; arrivals < rounds_ * ranks; arrivals = store_.add("arrivals", 0)) {
    const Seconds waited = clock.read();
    pause_after(waited);
    if (waited <= joining_.timeout) continue;
    std::string present;
    for (const Entry& entry : entries_in(store_.get(key)))
      present += std::to_string(entry.rank) + " ";
    find_missing_ranks(std::string(call), present);
  }
}

void StoreRounds::find_missing_ranks(const std::string& call, const std::string& present) {
  const Alarm alarm(3 * kSearchTime, stall_message(store_.keeper(), call, joining_.timeout));
  store_.append("timed_out", std::to_string(joining_.place.rank) + " ");
  std::this_thread::sleep_for(kSearchTime);
  const std::vector<int> silent =
      ranks_not_in(present + store_.get("timed_out"), joining_.place.world_size);
  end_process(silent.empty() ? deadlock_message(call, joining_.timeout)
                             : stall_message(name_ranks(silent), call, joining_.timeout));
}

}  // namespace mezzo::transport
