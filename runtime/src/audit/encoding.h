// The bytes of an audit's files. They are CBOR, which unlike JSON has infinities and NaNs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "audit/record.h"

namespace mezzo::audit_record {

std::string encode(const Request& request);
std::string encode(const Entry& entry);

/// These throw std::exception if the bytes are something else.
Request decode_request(std::string_view bytes);
/// Takes the first entry off `bytes`. Returns nothing if that entry is incomplete.
std::optional<Entry> take_entry(std::string_view& bytes);

}  // namespace mezzo::audit_record
