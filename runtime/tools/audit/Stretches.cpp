#include "Stretches.h"

namespace mezzo::audit {
namespace {

class StretchCutter {
public:
  void enter(const record::Slice &Slice) {
    leaveUntil(static_cast<size_t>(Slice.depth));
    advanceTo(Slice.begin);
    Open.push_back(&Slice);
  }

  std::vector<Stretch> finish(int64_t End) {
    leaveUntil(0);
    advanceTo(End);
    // A forward pass with no region has only its ops to mark it.
    const auto IsBareForward = [](const Stretch &Each) {
      return Each.Op && Each.Op->depth == 0 &&
             Each.Phase == record::Phase::forward;
    };
    for (size_t I = 1; I + 1 < Cut.size(); ++I)
      if (!Cut[I].Payer && IsBareForward(Cut[I - 1]) &&
          IsBareForward(Cut[I + 1]))
        Cut[I].Phase = record::Phase::forward;
    return std::move(Cut);
  }

private:
  void leaveUntil(size_t Depth) {
    for (; Open.size() > Depth; Open.pop_back())
      advanceTo(Open.back()->end);
  }

  void advanceTo(int64_t Time) {
    if (Time <= Now)
      return;
    Stretch &Next = Cut.emplace_back(Stretch{Now, Time});
    Now = Time;
    if (Open.empty())
      return;
    const auto Op = std::find_if(Open.begin(), Open.end(), [](auto *Each) {
      return Each->kind != record::SliceKind::phase;
    });
    Next.Payer = Open.back();
    Next.Op = Op != Open.end() ? *Op : nullptr;
    Next.Phase = (Next.Op ? Next.Op : Next.Payer)->phase;
  }

  std::vector<const record::Slice *> Open;
  std::vector<Stretch> Cut;
  int64_t Now = 0;
};

} // namespace

std::map<int, std::vector<Stretch>>
stretchesByThread(const record::Profile &Step) {
  std::map<int, StretchCutter> Cutters{{Step.thread, {}}};
  for (const record::Slice &Slice : Step.slices)
    Cutters[Slice.thread].enter(Slice);
  std::map<int, std::vector<Stretch>> ByThread;
  for (auto &[Thread, Cutter] : Cutters)
    ByThread[Thread] = Cutter.finish(Step.nanoseconds);
  return ByThread;
}

std::vector<Stretch> stretchesOfStep(const record::Profile &Step) {
  const auto ByThread = stretchesByThread(Step);
  std::vector<Stretch> Awaited;
  for (const auto &[Thread, Stretches] : ByThread)
    for (const Stretch &Each : Stretches)
      if (Thread != Step.thread && Each.Op &&
          (Each.Phase == record::Phase::forward ||
           Each.Phase == record::Phase::backward))
        Awaited.push_back(Each);
  std::stable_sort(
      Awaited.begin(), Awaited.end(),
      [](const Stretch &A, const Stretch &B) { return A.Begin < B.Begin; });

  std::vector<Stretch> Whole;
  int64_t Now = 0;
  const auto Extend = [&](Stretch Part, int64_t End) {
    if (End <= Now)
      return;
    Part.Begin = Now;
    Part.End = Now = End;
    Whole.push_back(Part);
  };
  auto Next = Awaited.begin();
  for (const Stretch &Own : ByThread.at(Step.thread)) {
    for (; !Own.Op && Next != Awaited.end() && Next->Begin < Own.End; ++Next) {
      Extend(Own, Next->Begin);
      Extend(*Next, std::min(Next->End, Own.End));
      if (Next->End > Own.End)
        break;
    }
    Extend(Own, Own.End);
  }
  return Whole;
}

} // namespace mezzo::audit
