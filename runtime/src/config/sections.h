// Each of these fills its part of a Config, and reports keys that do not fit together.
#pragma once

#include "config/config.h"
#include "config/document.h"

namespace mezzo::config {

void read_precision(Document& document, Config& config);
void read_batch(Document& document, const Context& context, Config& config);
void read_optimizer(Document& document, const Context& context, Config& config);
/// After `read_optimizer`.
void read_scheduler(Document& document, Config& config);
void read_zero(Document& document, Config& config);
void read_logging(Document& document, Config& config);

}  // namespace mezzo::config
