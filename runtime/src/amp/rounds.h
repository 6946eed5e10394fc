#pragma once

#include <c10/util/flat_hash_map.h>

#include <vector>

namespace mezzo::detail {

/// Calls `launch` on runs of `items` in which no two write the same memory. LibTorch lists a tied
/// parameter once for each use and treats it once for each, in order, which one launch cannot do.
template <class Item, class Memory, class Launch>
void launch_in_rounds(const std::vector<Item>& items, Memory Item::* written, Launch launch) {
  ska::flat_hash_set<const void*> in_round(2 * items.size());
  std::vector<Item> round;
  round.reserve(items.size());
  for (const Item& item : items) {
    if (item.count == 0) continue;
    if (!in_round.insert(item.*written).second) {
      launch(round);
      round.clear();
      in_round = {item.*written};
    }
    round.push_back(item);
  }
  if (!round.empty()) launch(round);
}

}  // namespace mezzo::detail
