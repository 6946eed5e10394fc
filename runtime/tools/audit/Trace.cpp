// The profiles in Chrome's trace event format. Each run is a process.
#include "Outputs.h"
#include "ProfileTables.h"
#include "Stretches.h"
#include "Text.h"

#include <nlohmann/json.hpp>

namespace mezzo::audit {
namespace {

using TraceEvent = nlohmann::ordered_json;

std::string lineOf(const TraceEvent &Event) {
  return Event.dump(-1, ' ', false, TraceEvent::error_handler_t::replace);
}

class RunTracer {
public:
  RunTracer(const Profile &Given, int Process, std::vector<std::string> &Into)
      : Summed(Given), Pid(Process), Events(Into) {}

  void addRun() {
    addLabel("process_name", 0, Summed.Type);
    for (size_t I = 0; I < Summed.Recorded.Steps.size(); ++I)
      if (Summed.Recorded.Steps[I].profile.thread >= 0)
        addStep(I);
  }

private:
  // A reader adds durations to times as doubles. Eighths of a microsecond are
  // exact there, so no slice seems to outlast its parent.
  double microseconds(int64_t Time) const {
    const int64_t Eighths = (StepBegin + Time) / 125;
    return static_cast<double>(Eighths) / 8;
  }

  /// Viewers take equal numbers in two processes for one thread.
  int tidOf(int Thread) const { return 8 * (Thread + 1) + Pid; }

  void addLabel(const char *Kind, int Tid, const std::string &Name) {
    Events.push_back(lineOf({{"ph", "M"},
                             {"name", Kind},
                             {"pid", Pid},
                             {"tid", Tid},
                             {"args", {{"name", Name}}}}));
  }

  void addSlice(int Thread, const char *Category, const std::string &Name,
                int64_t Begin, int64_t End,
                TraceEvent Arguments = TraceEvent::object()) {
    const double Duration = microseconds(End) - microseconds(Begin);
    if (Duration > 0)
      Events.push_back(lineOf({{"ph", "X"},
                               {"cat", Category},
                               {"name", Name},
                               {"pid", Pid},
                               {"tid", tidOf(Thread)},
                               {"ts", microseconds(Begin)},
                               {"dur", Duration},
                               {"args", std::move(Arguments)}}));
  }

  // Of two slices with the same times, the parent must come first.
  void addStep(size_t Index) {
    const record::Step &Step = Summed.Recorded.Steps[Index];
    const record::Profile &Timed = Step.profile;
    addSlice(Timed.thread, "step", text("step ", Index + 1), 0,
             Timed.nanoseconds,
             {{"optimizer", Step.optimizer + 1},
              {"skipped", Step.skipped},
              {"timed", Summed.Timed.count(Index) > 0}});
    for (const auto &[Thread, Stretches] : stretchesByThread(Timed)) {
      if (Labelled.insert(Thread).second)
        addLabel("thread_name", tidOf(Thread),
                 Thread == Timed.thread ? "steps" : text("thread ", Thread));
      addPhases(Thread, Stretches, Thread == Timed.thread);
    }
    for (const record::Slice &Slice : Timed.slices)
      if (Slice.kind != record::SliceKind::phase)
        addOp(Slice);
    addMemory(Timed);
    StepBegin += Timed.nanoseconds;
  }

  using Position = std::vector<Stretch>::const_iterator;

  void addPhases(int Thread, const std::vector<Stretch> &All, bool Steps) {
    for (auto First = All.begin(); First != All.end();) {
      const auto End = std::find_if(First, All.end(), [&](const Stretch &Each) {
        return Each.Phase != First->Phase;
      });
      if (Steps || First->Phase != record::Phase::other)
        addSlice(Thread, "phase",
                 PhaseNames.at(static_cast<size_t>(First->Phase)), First->Begin,
                 std::prev(End)->End);
      addLayers(Thread, First, End);
      First = End;
    }
  }

  void addLayers(int Thread, Position First, Position End) {
    std::string Layer;
    int64_t From = 0, To = 0;
    const auto Flush = [&] {
      if (!Layer.empty())
        addSlice(Thread, "layer", Layer, From, To);
    };
    for (; First != End; ++First) {
      if (!First->Op)
        continue;
      const std::string &Own = Summed.Owners.at(First->Op->owners.at(0)).Layer;
      if (Own != Layer) {
        Flush();
        Layer = Own;
        From = First->Begin;
      }
      To = First->End;
    }
    Flush();
  }

  TraceEvent describe(int Number) const {
    const Owner &Each = Summed.Owners.at(Number);
    TraceEvent Described = TraceEvent::object();
    for (const auto &[Key, Value] : {std::pair("op", Each.Op),
                                     {"layer", Each.Layer},
                                     {"line", Each.Where.Line},
                                     {"function", Each.Where.Function}})
      if (!Value.empty())
        Described[Key] = Value;
    return Described;
  }

  /// Deferred work is named with its ops, as in "fused kernel: sin, tanh".
  std::string nameOf(const record::Slice &Slice) const {
    const std::string &Name = Summed.Names.at(Slice.name);
    if (Slice.kind != record::SliceKind::deferred)
      return Name;
    std::vector<std::string> Ops;
    for (const int Number : Slice.owners) {
      const std::string &Op = Summed.Owners.at(Number).Op;
      if (!Op.empty() && std::find(Ops.begin(), Ops.end(), Op) == Ops.end())
        Ops.push_back(Op);
    }
    return Ops.empty() ? Name : text(Name, ": ", joined(Ops, ", "));
  }

  void addOp(const record::Slice &Slice) {
    TraceEvent Arguments = describe(Slice.owners.at(0));
    for (size_t I = 1; I < Slice.owners.size(); ++I)
      Arguments["shared_with"].push_back(describe(Slice.owners[I]));
    addSlice(Slice.thread,
             Slice.kind == record::SliceKind::deferred ? "deferred" : "op",
             nameOf(Slice), Slice.begin, Slice.end, std::move(Arguments));
  }

  void addMemory(const record::Profile &Step) {
    int64_t Alive = 0;
    const auto Add = [&](int64_t Time) {
      Events.push_back(lineOf({{"ph", "C"},
                               {"name", "tensor memory"},
                               {"pid", Pid},
                               {"ts", microseconds(Time)},
                               {"args", {{"bytes", Alive}}}}));
    };
    for (const record::Holding &Each : Step.held)
      Alive += Each.bytes;
    Add(0);
    for (const record::Holding &Each : Step.changes) {
      Alive += Each.bytes;
      Add(Each.time);
    }
  }

  const Profile &Summed;
  int Pid;
  std::vector<std::string> &Events;
  std::set<int> Labelled;
  int64_t StepBegin = 0;
};

std::string traceFile(const std::vector<std::string> &Events,
                      const TraceEvent &About) {
  return text("{\"traceEvents\":[\n", joined(Events, ",\n"),
              "\n],\"otherData\":", lineOf(About), "}\n");
}

} // namespace

std::string traceReport(const Report &Audit) {
  std::vector<std::string> Events;
  int Pid = 0;
  for (const Profile *Each : profilesOf(Audit))
    RunTracer(*Each, ++Pid, Events).addRun();
  return traceFile(Events, {{"command", joined(Audit.Command, " ")},
                            {"device", Audit.Reference.Real.Setup.device}});
}

std::string traceFailure(const std::string &Cause) {
  return traceFile({}, {{"error", Cause}});
}

} // namespace mezzo::audit
