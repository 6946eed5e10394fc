#include <gmock/gmock.h>

#include "Cores.h"

namespace mezzo::run {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

// Five cores with two hardware threads each.
std::vector<Core> machine() { return {{0, 5}, {1, 6}, {2, 7}, {3, 8}, {4, 9}}; }

TEST(Cores, RanksGetWholeNeighbouringCoresAndEquallyManyThreads) {
  EXPECT_THAT(shareCores(machine(), 2, 0), ElementsAre(FieldsAre(ElementsAre(0, 5, 1, 6, 2, 7), 2),
                                                       FieldsAre(ElementsAre(3, 8, 4, 9), 2)));
}

TEST(Cores, MoreRanksThanCoresSplitThem) {
  EXPECT_THAT(shareCores({{0, 2}, {1, 3}}, 3, 0),
              ElementsAre(FieldsAre(ElementsAre(0, 2), 1), FieldsAre(ElementsAre(1), 1),
                          FieldsAre(ElementsAre(3), 1)));
}

TEST(Cores, MoreRanksThanHardwareThreadsAreNotBound) {
  EXPECT_THAT(shareCores(machine(), 11, 0), Each(FieldsAre(IsEmpty(), 1)));
  EXPECT_THAT(shareCores({}, 1, 0), ElementsAre(FieldsAre(IsEmpty(), 1)));
}

TEST(Cores, TheUsersThreadsAreNeverSqueezed) {
  EXPECT_THAT(shareCores(machine(), 2, 4), Each(FieldsAre(Not(IsEmpty()), 2)));
  EXPECT_THAT(shareCores(machine(), 2, 5), Each(FieldsAre(IsEmpty(), 2)));
}

}  // namespace
}  // namespace mezzo::run
