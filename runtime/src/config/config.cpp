#include "config/config.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "config/parser.h"
#include "config/sections.h"
#include "config/wording.h"
#include "mezzo/error.h"

namespace mezzo::config {
namespace {

struct CloseConfigFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

bool looks_like_json(const std::string& path) {
  const size_t start = path.find_first_not_of(" \t\r\n");
  return start != std::string::npos && path[start] == '{';
}

/// Stops one byte past the limit, since a pipe or a device may never end.
std::string read_up_to_limit(const std::string& path) {
  const auto unreadable = [&] {
    const std::string cause = std::generic_category().message(errno);
    return Error("cannot read the config '" + path + "': " + cause);
  };
  const std::unique_ptr<std::FILE, CloseConfigFile> file(std::fopen(path.c_str(), "rb"));
  if (!file && (errno == ENOENT || errno == ENAMETOOLONG) && looks_like_json(path)) {
    throw Error("cannot read the config '" + printable(path) +
                "': there is no such file; for JSON text, use mezzo::Config::from_json");
  }
  if (!file) throw unreadable();
  std::string bytes(max_file_bytes + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) throw unreadable();
  return bytes;
}

}  // namespace

Config read_file(const std::string& path, const Context& context) {
  return read_text(path, read_up_to_limit(path), context);
}

Config read_text(const std::string& name, const std::string& bytes, const Context& context) {
  if (context.world_size < 1) throw Error("the number of ranks must be at least 1");
  Report report(name);
  const Value root = parse(bytes, report);
  if (root.kind != Value::Kind::object) {
    report.stop(1, "expected a config in braces, not " + show(root));
  }
  Document document(root, context, report);
  Config config;
  config.name = name;
  read_precision(document, config);
  read_batch(document, context, config);
  read_optimizer(document, context, config);
  read_scheduler(document, config);
  read_zero(document, config);
  read_logging(document, config);
  report.throw_if_faulty();
  config.warnings = report.warnings();
  return config;
}

}  // namespace mezzo::config
