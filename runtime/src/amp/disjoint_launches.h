#pragma once

#include <c10/util/flat_hash_map.h>

#include <vector>

namespace mezzo::detail::amp {

/// Calls `launch` on runs of `items` in which no two write the same memory. LibTorch lists a tied
/// parameter once for each use and treats it once for each, in order, which one launch cannot do.
template <class Item, class Memory, class Launch>
void launch_disjoint(const std::vector<Item>& items, Memory Item::* written, Launch launch) {
  ska::flat_hash_set<const void*> in_launch(2 * items.size());
  std::vector<Item> launch_items;
  launch_items.reserve(items.size());
  for (const Item& item : items) {
    if (item.count == 0) continue;
    if (!in_launch.insert(item.*written).second) {
      launch(launch_items);
      launch_items.clear();
      in_launch = {item.*written};
    }
    launch_items.push_back(item);
  }
  if (!launch_items.empty()) launch(launch_items);
}

}  // namespace mezzo::detail::amp
