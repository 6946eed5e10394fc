// One rank of what runs around NCCL, with no GPU. It takes the commands of `collectives`: values,
// hold, before and after. `gpus BUS...` prints the NCCL_HOSTID that ranks on these GPUs get, and
// `address` prints where the ranks would meet.

#include <iostream>
#include <string>
#include <vector>

#include "mezzo/error.h"
#include "scenario.h"
#include "transport/nccl/shared_gpus.h"
#include "transport/nccl/watchdog.h"

namespace mezzo::test {
namespace {

using transport::JobStore;
using transport::Watchdog;

// As NCCL's id does, it holds zeros.
std::string id_of(int rank) { return std::string(127, '\0') + std::to_string(rank); }

// As a collective does, it returns at once, and is done when every rank has made it.
void queue_call(Watchdog& watchdog, JobStore& store, int ranks, const char* name) {
  watchdog.watch(name, [&]() -> Watchdog::IsDone {
    store.add(name, 1);
    return [&store, ranks, name] { return store.add(name, 0) == ranks; };
  });
}

void take_part(const transport::Place& place, const Scenario& scenario) {
  scenario.before_connecting();
  const transport::Joining joining{place, transport::timeout_variable()};
  JobStore store(joining);
  Watchdog watchdog(joining, store);
  const std::vector<std::string> ids = store.gather("id", id_of(place.rank));
  for (int rank = 0; rank < place.world_size; ++rank) expect(ids.at(rank) == id_of(rank), "an id");
  if (scenario.command() == "gpus") {
    transport::disguise_shared_gpu(store, place.rank, scenario.word(1 + place.rank));
    std::cerr << "host id '" << transport::text_variable("NCCL_HOSTID") << "'\n";
  }

  queue_call(watchdog, store, place.world_size, "broadcast");
  store.gather("connected", "yes");
  scenario.after_connecting();
  if (!scenario.does("close")) {
    queue_call(watchdog, store, place.world_size,
               scenario.does("differ") ? "all_gather" : "exchange");
  }
  watchdog.sign_off();
  store.leave();
  scenario.report_success();
}

}  // namespace
}  // namespace mezzo::test

int main(int count, char** words) {
  try {
    const mezzo::transport::Place place = mezzo::transport::find_place();
    const mezzo::test::Scenario scenario({words + 1, words + count}, place);
    if (scenario.command() == "address") {
      const auto point = mezzo::transport::find_meeting_point(place, /*has_launcher_link=*/false);
      std::cout << point.host << ' ' << point.port << '\n';
    } else {
      mezzo::test::take_part(place, scenario);
    }
  } catch (const mezzo::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
