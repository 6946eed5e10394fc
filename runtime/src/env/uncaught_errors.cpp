#include "env/uncaught_errors.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>

#include "mezzo/error.h"

namespace mezzo::detail::env {
namespace {

std::terminate_handler earlier_terminate_handler = nullptr;

[[noreturn]] void on_terminate() {
  try {
    if (const std::exception_ptr uncaught = std::current_exception())
      std::rethrow_exception(uncaught);
  } catch (const Error& error) {
    std::cout.flush();
    std::fflush(stdout);
    std::fprintf(stderr, "%s\n", error.what());
    // Not exit(): other threads still run, and the other ranks must not take this for a normal end.
    std::_Exit(EXIT_FAILURE);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the earlier handler reports it.
  }
  if (earlier_terminate_handler != nullptr) earlier_terminate_handler();
  std::abort();
}

}  // namespace

void exit_on_uncaught_errors() { earlier_terminate_handler = std::set_terminate(on_terminate); }

}  // namespace mezzo::detail::env
