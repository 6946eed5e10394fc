// The commands that make ranks wait or misbehave:
//
//   hold                     connect, print "ready", and go on when rank 0's stdin ends
//   before ACTION RANK...    these ranks misbehave before they connect
//   after ACTION RANK...     or after
//   within ACTION RANK...    or as the others start an all-gather
//
// ACTION is stop, kill, fail (exit 7), vanish (exit 0) or sleep; after connecting also close (too
// early) or differ (make another call).
#pragma once

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "transport/place.h"

namespace mezzo::test {

class Scenario {
 public:
  Scenario(std::vector<std::string> words, const transport::Place& place)
      : words_(std::move(words)), place_(place) {}

  const std::string& word(size_t index) const { return words_.at(index); }
  const std::string& command() const { return word(0); }

  bool does(const std::string& action) const {
    return words_.size() > 2 && word(1) == action &&
           std::count(words_.begin() + 2, words_.end(), std::to_string(place_.rank)) > 0;
  }

  void before_connecting() const {
    if (command() == "before" || command() == "after" || command() == "within") start_together();
    if (command() == "before") misbehave();
  }

  void after_connecting() const {
    if (command() == "after" || command() == "within") misbehave();
    if (command() != "hold" || place_.rank != 0) return;
    std::cout << "ready\n" << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  }

  // In one write, since mpirun mixes the ranks' output.
  void report_success() const {
    std::cout << "ok " + std::to_string(place_.rank) + " of " + std::to_string(place_.world_size) +
                     "\n";
  }

 private:
  // A rank that loads slowly must not be taken for the one that stalls.
  void start_together() const {
    const auto file_of = [](int rank) { return "started." + std::to_string(rank); };
    std::ofstream(file_of(place_.rank)).close();
    for (int rank = 0; rank < place_.world_size; ++rank) {
      while (access(file_of(rank).c_str(), F_OK) != 0) usleep(1000);
    }
  }

  void misbehave() const {
    if (does("stop")) std::raise(SIGSTOP);
    if (does("kill")) std::raise(SIGKILL);
    if (does("fail")) std::_Exit(7);
    if (does("vanish")) std::_Exit(0);
    while (does("sleep")) pause();
  }

  std::vector<std::string> words_;
  transport::Place place_;
};

inline void expect(bool holds, const std::string& what) {
  if (holds) return;
  std::cerr << "wrong: " << what << '\n';
  std::_Exit(3);
}

}  // namespace mezzo::test
