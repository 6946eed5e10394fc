// The pieces of messages: quotations, lists and suggestions.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mezzo::config {

using Names = std::vector<std::string>;

std::string lowercase(std::string_view text);

/// Returns the choice that equals `word` if case is ignored, or an empty string.
std::string spelled_as_in(const Names& choices, std::string_view word);
/// Cuts `text` short enough for a message, and replaces its control characters.
std::string printable(std::string_view text);
std::string in_quotes(std::string_view text);
/// Lists names as `"a", "b" or "c"`.
std::string either(const Names& names);

/// The choice that is the fewest edits away, ignoring case, if it is near enough for `word` to be a
/// typo. `choices` must not be empty.
std::optional<std::string> likely_meant(std::string_view word, const Names& choices);
/// Returns a clause such as `did you mean "fp16"?`.
std::string suggestion(std::string_view word, const Names& choices);

}  // namespace mezzo::config
