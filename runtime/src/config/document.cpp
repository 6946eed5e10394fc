#include "config/document.h"

#include <algorithm>
#include <utility>

#include "config/parser.h"

namespace mezzo::config {
namespace {

/// Wraps `value` in the sections that `path` names: "a.b" gives `{"a": {"b": value}}`.
Value nested_at(std::string path, Value value) {
  while (true) {
    const size_t dot = path.rfind('.');
    value.name = path.substr(dot + 1);
    Value section = Value::of_kind(Value::Kind::object);
    section.children.push_back(std::move(value));
    if (dot == std::string::npos) return section;
    value = std::move(section);
    path.resize(dot);
  }
}

bool is_unsupported(const Entry& entry) {
  const Key::Test test = entry.key->is_unsupported;
  return entry.value && test != nullptr && test(*entry.value);
}

bool is_parameter_of_some_type(const Key& wanted) {
  const auto has_it = [&](const KeyTable& table) {
    return table.find(wanted.section(), wanted.name()) != nullptr;
  };
  return std::any_of(optimizer_types().begin(), optimizer_types().end(),
                     [&](const std::string& type) { return has_it({type, ""}); }) ||
         std::any_of(scheduler_types().begin(), scheduler_types().end(),
                     [&](const std::string& type) { return has_it({"", type}); });
}

}  // namespace

Document::Document(const Value& root, const Context& context, Report& report)
    : report_(report),
      supplied_(parse_supplied(context, report)),
      table_(context.has_optimizer ? "" : peek_type(root, "optimizer", optimizer_types()),
             peek_type(root, "scheduler", scheduler_types())),
      entries_(collect_entries(root, Source::file, table_, report)) {
  for (const Supplied& supplied : supplied_) merge(supplied);
  for (const auto& [path, entry] : entries_) {
    const Key& key = *entry.key;
    if (!is_unsupported(entry)) continue;
    if (!key.is_refused) {
      warn(path, key.reason);
    } else if (!context.has_optimizer || key.section() != "optimizer") {
      fault(path, key.reason);
    }
  }
}

std::vector<Document::Supplied> Document::parse_supplied(const Context& context, Report& report) {
  std::vector<Supplied> all;
  for (const auto& [path, json] : context.values) {
    if (static_cast<size_t>(std::count(path.begin(), path.end(), '.')) >= max_depth) {
      report.fault(0, set_by_program(path), "unknown key");
      continue;
    }
    Report own(report.place(0, set_by_program(path)));
    all.push_back({path, nested_at(path, parse(json, own))});
    own.throw_if_faulty();
  }
  return all;
}

std::string Document::peek_type(const Value& root, const std::string& section,
                                const Names& types) const {
  std::vector<const Value*> roots{&root};
  for (const Supplied& supplied : supplied_) roots.push_back(&supplied.root);
  for (const Value* candidate : roots) {
    const Value* object = candidate->child(section);
    const Value* type = object != nullptr ? object->child("type") : nullptr;
    if (type != nullptr && type->kind == Value::Kind::text && !type->is_auto()) {
      return spelled_as_in(types, type->text);
    }
  }
  return "";
}

void Document::merge(const Supplied& supplied) {
  // A program sets parameters without knowing which optimizer or schedule the file names. So one
  // that belongs to another type is only a warning.
  const Key wanted(supplied.path, Type::anything);
  const bool is_parameter =
      wanted.section() == "optimizer.params" || wanted.section() == "scheduler.params";
  if (is_parameter && table_.find(wanted.section(), wanted.name()) == nullptr) {
    if (is_parameter_of_some_type(wanted)) {
      report_.warn(0, set_by_program(wanted.path), "has no effect: nothing in this config uses it");
      return;
    }
    if (table_.find(Key(wanted.section(), Type::section).section(), "params")->type !=
        Type::section) {
      report_.fault(0, set_by_program(wanted.path), "unknown key");
      return;
    }
  }
  for (auto& [path, offered] : collect_entries(supplied.root, Source::program, table_, report_)) {
    const Value* stated = find(path);
    // An unchecked section is a single entry. If the program turns on a feature that mezzo lacks,
    // its entry must replace the file's, or the feature would not be reported.
    const bool turns_on = offered.key->type == Type::unchecked_section && is_unsupported(offered);
    if (is_absent(path) || (is_auto(path) && !offered.is_auto) || turns_on) {
      entries_[path] = std::move(offered);
    } else if (stated != nullptr && offered.value && stated->kind != Value::Kind::object &&
               !stated->equals(*offered.value)) {
      fault(path, "is " + show(*stated) + ", but the program sets " + show(*offered.value) +
                      R"(; make them agree, or write "auto")");
    }
  }
}

const Value* Document::find(const std::string& path) const {
  const auto entry = entries_.find(path);
  return entry != entries_.end() && entry->second.value ? &*entry->second.value : nullptr;
}

bool Document::is_auto(const std::string& path) const {
  return !is_absent(path) && entries_.at(path).is_auto;
}

bool Document::is_faulty(const std::string& path) const {
  return !is_absent(path) && !is_auto(path) && find(path) == nullptr;
}

Value Document::value_or(const std::string& path, Value fallback) {
  if (const Value* value = find(path)) return *value;
  if (is_auto(path)) {
    warn(path, R"(the program gives no value for "auto", so it is the default, )" + show(fallback));
  }
  return fallback;
}

double Document::number(const std::string& path, double fallback) {
  return value_or(path, Value::of_number(fallback)).number;
}

int64_t Document::integer(const std::string& path, int64_t fallback) {
  return value_or(path, Value::of_integer(fallback)).integer.value_or(fallback);
}

bool Document::flag(const std::string& path, bool fallback) {
  return value_or(path, Value::of_flag(fallback)).flag;
}

std::string Document::type_of(const std::string& section, const Names& types) {
  const std::string path = section + ".type";
  const Value* type = find(path);
  if (type == nullptr) {
    if (is_auto(path) || (is_absent(path) && !is_absent(section + ".params"))) {
      fault(path, "needs a value: " + either(types));
    }
    return "";
  }
  std::string known = spelled_as_in(types, type->text);
  if (known.empty()) {
    fault(path, "mezzo has no " + section + " " + show(*type) + ", only " + either(types) + "; " +
                    suggestion(type->text, types));
  }
  return known;
}

int Document::line_of(std::string path) const {
  while (is_absent(path)) {
    const size_t dot = path.rfind('.');
    if (dot == std::string::npos) return 0;
    path.resize(dot);
  }
  return entries_.at(path).line;
}

std::string Document::spelling_of(const std::string& path) const {
  return is_absent(path) ? path : entries_.at(path).spelling;
}

void Document::warn(const std::string& path, const std::string& text) {
  report_.warn(line_of(path), spelling_of(path), text);
}

void Document::fault(const std::string& path, const std::string& text) {
  report_.fault(line_of(path), spelling_of(path), text);
}

std::string Document::place(const std::string& path) const {
  return report_.place(line_of(path), spelling_of(path));
}

}  // namespace mezzo::config
