#include "config/entries.h"

#include <utility>

namespace mezzo::config {
namespace {

/// The optimizer or scheduler types that take `name`, if `section` holds the parameters of either.
Names types_that_take(const std::string& name, const std::string& section) {
  const bool of_optimizer = section == "optimizer.params";
  if (!of_optimizer && section != "scheduler.params") return {};
  Names takers;
  for (const std::string& type : of_optimizer ? optimizer_types() : scheduler_types()) {
    const KeyTable table = of_optimizer ? KeyTable(type, "") : KeyTable("", type);
    const Key* key = table.find(section, name);
    if (key != nullptr && !key->is_refused) takers.push_back(type);
  }
  return takers;
}

/// Where an unknown key belongs, or what it should be called. Empty if there is no good guess.
std::string advice_on(const std::string& name, const std::string& section, const KeyTable& table) {
  if (name == "max_grad_norm") return R"(; use the top-level "gradient_clipping")";
  if (const Names takers = types_that_take(name, section); !takers.empty()) {
    return " for this type; it is a parameter of " + either(takers);
  }
  Names siblings;
  Names homes;
  for (const Key& key : table.keys()) {
    if (key.path == name && !key.section().empty()) {
      return "; write " + in_quotes(key.name()) + " inside the section " + in_quotes(key.section());
    }
    if (key.type == Type::anything) continue;  // Never suggest a key that is only tolerated.
    if (key.section() == section) {
      siblings.push_back(key.name());
      siblings.insert(siblings.end(), key.other_names.begin(), key.other_names.end());
    } else if (key.name() == name) {
      if (key.section().empty()) return "; it belongs at the top level";
      homes.push_back(key.section());
    }
  }
  if (!homes.empty()) return "; it belongs in " + either(homes);
  if (section.empty() && !likely_meant(name, siblings)) return "";
  return "; " + suggestion(name, siblings);
}

class Collector {
 public:
  Collector(Source source, const KeyTable& table, Report& report)
      : source_(source), table_(table), report_(report) {}

  void visit_section(const Value& object, const std::string& section, const std::string& prefix) {
    for (const Value& value : object.children) {
      const std::string spelling = prefix + value.name;
      const Key* key = table_.find(section, value.name);
      if (key == nullptr) {
        report_unknown(value, section, spelling);
      } else if (spelling == "bfloat16" && object.child("bf16") != nullptr) {
        report_.warn(value.line, spelling, R"(ignored, since there is also a "bf16" section)");
      } else if (value.kind != Value::Kind::null) {
        visit(value, *key, spelling);
      }
    }
  }

  Entries take() { return std::move(entries_); }

 private:
  int line_of(const Value& value) const { return source_ == Source::file ? value.line : 0; }

  std::string label(const std::string& spelling) const {
    return source_ == Source::file ? spelling : set_by_program(spelling);
  }

  void report_unknown(const Value& value, const std::string& section, const std::string& spelling) {
    // Suggestions are slow to find, and a file with this many unknown keys is not a config.
    constexpr int most_advised = 200;
    const std::string advice =
        ++unknown_keys_ <= most_advised ? advice_on(value.name, section, table_) : "";
    if (section.empty() && source_ == Source::file) {
      report_.warn(value.line, spelling, "unknown key, ignored" + advice);
    } else {
      report_.fault(line_of(value), label(spelling), "unknown key" + advice);
    }
  }

  void visit(const Value& value, const Key& key, const std::string& spelling) {
    // The oldest configs write `"zero_optimization": true`, which means stage 1.
    if (key.path == "zero_optimization" && as_flag(value)) {
      Value stage = Value::of_integer(*as_flag(value) ? 1 : 0);
      stage.line = value.line;
      visit(stage, *table_.find(key.path, "stage"), spelling);
      return;
    }
    const auto [position, is_new] = entries_.try_emplace(key.path);
    Entry& entry = position->second;
    if (!is_new) {
      report_.fault(line_of(value), label(spelling),
                    "duplicate key; " + in_quotes(entry.spelling) + " is another name for it");
      return;
    }
    entry = {
        &key, label(spelling), line_of(value), value.is_auto() && key.type != Type::section, {}};
    if (entry.is_auto) return;
    entry.value = coerce(value, key);
    if (!entry.value) {
      report_.fault(entry.line, entry.spelling, mismatch(value, key));
    } else if (key.type == Type::section) {
      visit_section(value, key.path, spelling + ".");
    }
  }

  Source source_;
  const KeyTable& table_;
  Report& report_;
  Entries entries_;
  int unknown_keys_ = 0;
};

}  // namespace

std::string set_by_program(const std::string& path) { return path + " (set by the program)"; }

Entries collect_entries(const Value& root, Source source, const KeyTable& table, Report& report) {
  Collector collector(source, table, report);
  collector.visit_section(root, "", "");
  return collector.take();
}

}  // namespace mezzo::config
