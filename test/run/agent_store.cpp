// `agent_store PORT` serves a store on loopback until its stdin ends, as torchrun's agent does for
// all the attempts of a job.

#include <iostream>
#include <limits>
#include <string>

#include "transport/nccl/job_store.h"

int main(int /*count*/, char** words) {
  const auto store =
      mezzo::transport::serve_store({"127.0.0.1", static_cast<uint16_t>(std::stoi(words[1]))});
  std::cout << "ready\n" << std::flush;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}
