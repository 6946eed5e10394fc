// The files through which this process talks to the mezzo-audit that started it.
#pragma once

#include <filesystem>

#include "audit/record.h"

namespace mezzo::detail::audit {

namespace record = audit_record;

bool is_on();

/// Greets mezzo-audit and reads its request. Returns is_on().
bool open_channel();

/// These are for when it is on.
const record::Request& request();
const std::filesystem::path& folder();

/// Only the first process to send is heard, of those that have rank 0.
void send(const record::Entry& entry);

/// For after the last step. Other ranks go on, since rank 0 may still need their shards.
void end_run();

}  // namespace mezzo::detail::audit
