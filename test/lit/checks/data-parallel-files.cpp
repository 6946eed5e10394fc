// RUN: %shares
// Without the check, only what a save makes necessary.
// RUN: cp %s %t.cpp && %tidy --fix %t.cpp -- %flags > %t.out && grep -v '^ *//' %t.cpp | FileCheck %s --check-prefix=PLAIN --implicit-check-not=once::
#include "net.h"

#include <filesystem>
#include <fstream>
#include <mezzo/mezzo.h>

namespace fs = std::filesystem;

// WARN-COUNT-15: [mezzo-data-parallel]

struct Log {
  std::ofstream stream;
  explicit Log(const fs::path& folder) : stream(folder / "log", std::ios::app) {}
  // FIX: stream(mezzo::once::output(folder / "log"), std::ios::app) {}
};

void prune(const std::string& path) { fs::remove(path); }
// FIX: void prune(const std::string& path) { fs::remove(path); }

void train(Net net, optim::Adam& optimizer, Tensor x, const std::string& path) {
  if (fs::create_directories("run")) Log("run");
  // FIX: if (mezzo::once::create_directories("run"))
  net(x).sum().backward(), optimizer.step();
  torch::save(net, "net.tmp");
  fs::rename("net.tmp", "net.pt");
  // FIX:   {{^}}  mezzo::once::rename("net.tmp", "net.pt");
  // PLAIN: {{^}}  mezzo::once::rename("net.tmp", "net.pt");
  std::error_code code;
  copy_file(fs::path("net.pt"), path, fs::copy_options::overwrite_existing, code);
  // FIX:   {{^}}  mezzo::once::copy_file(fs::path("net.pt"), path,
  // PLAIN: {{^}}  mezzo::once::copy_file(
  if (std::remove("old.pt") != 0) return;
  // FIX-NEXT: if (mezzo::once::c::remove("old.pt") != 0)
  // PLAIN:    if (mezzo::once::c::remove("old.pt") != 0)
  torch::save(x, "sample.pt");
  // FIX-NEXT: mezzo::save(x, "sample.pt");
  // PLAIN-NEXT: torch::save(x, "sample.pt");

  std::ofstream later;
  later.open(path);
  // FIX: later.open(mezzo::once::output(path));
  auto owned = std::make_unique<std::ofstream>("owned");
  // FIX-NEXT: std::make_unique<std::ofstream>(mezzo::once::output("owned"));
  std::fstream both(path), out(path, std::ios::out | std::ios::binary), in(path, std::ios::in);
  // FIX-NEXT: both(mezzo::once::update(path)), out(mezzo::once::output(path), {{.*}} in(mezzo::once::input(path),
  std::fclose(std::fopen("c", "w"));
  // FIX-NEXT: std::fclose(mezzo::once::c::fopen("c", "w"));
  if (fs::exists(path)) torch::load(net, path);
  // FIX-NEXT: if (fs::exists(mezzo::once::input(path))) mezzo::load(net, mezzo::once::input(path));
  std::ifstream{path};
  // FIX-NEXT: std::ifstream{mezzo::once::input(path)};

  // The program has chosen who does these.
  const bool isFirst = mezzo::rank() == 0;
  if (isFirst) prune(path);
  if (!isFirst) return;
  std::ofstream("first");
  // FIX: {{^}}  std::ofstream("first");
}
