// Prints the path of every key that a config may have.
#include <cstdio>

#include "config/key_table.h"

int main() {
  using namespace mezzo::config;
  for (const std::string& optimizer : optimizer_types()) {
    for (const std::string& scheduler : scheduler_types()) {
      const KeyTable table(optimizer, scheduler);
      for (const Key& key : table.keys()) std::puts(key.path.c_str());
    }
  }
}
