#pragma once

#include <stdexcept>
#include <string>

#include "mezzo/export.h"

namespace mezzo {

/// Thrown when a program cannot run correctly. The message names the cause and the way out.
class MEZZO_API Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error("mezzo: " + message) {}
};

}  // namespace mezzo
