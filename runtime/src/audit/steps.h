#pragma once

#include <memory>

#include "amp/observer.h"

namespace mezzo::detail::audit {

/// Records an audit's steps.
std::unique_ptr<amp::Observer> make_step_observer();

}  // namespace mezzo::detail::audit
