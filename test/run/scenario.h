// What the test programs' ranks do wrong on request.
#pragma once

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string>

namespace mezzo::test {

/// Returns only for an action that it does not know.
inline void misbehave(const std::string& action) {
  if (action == "stop") std::raise(SIGSTOP);
  if (action == "kill") std::raise(SIGKILL);
  if (action == "fail") std::_Exit(7);
  if (action == "vanish") std::_Exit(0);
  while (action == "sleep") pause();
}

inline void expect(bool holds, const std::string& what) {
  if (holds) return;
  std::cerr << "wrong: " << what << '\n';
  std::_Exit(3);
}

}  // namespace mezzo::test
