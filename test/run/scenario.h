// The commands that the test programs share:
//
//   hold                     connect, print "ready", and go on when rank 0's stdin ends
//   before ACTION RANK...    these ranks misbehave before they connect
//   after ACTION RANK...     or after
//
// ACTION is stop, kill, fail (exit 7), vanish (exit 0) or sleep; after connecting also close (too
// early) or differ (make another call).
#pragma once

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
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
    if (command() == "before") misbehave();
  }

  void after_connecting() const {
    if (command() == "after") misbehave();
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
