#include "rewrites/edits/Edits.h"

#include "llvm/ADT/STLExtras.h"

#include <cassert>

using namespace llvm;

namespace mezzo {

static constexpr int64_t AnyLength = int64_t{1} << 40;

namespace {

/// Orders the edits of one and the same expression, the innermost first.
enum Nesting { Spelling, Mark, Region, Island, Cast, Nestings };

} // namespace

static int64_t sizeOf(const Site &Expression, Nesting Depth) {
  return int64_t{Expression.Where.End - Expression.Where.Begin} * Nestings +
         Depth;
}

static Edit prependTo(const Site &Expression, std::string Text,
                      Nesting Depth = Spelling) {
  return {Expression.Where.Begin, Expression.Where.Begin, std::move(Text),
          AnyLength - sizeOf(Expression, Depth)};
}

static Edit appendTo(const Site &Expression, std::string Text, Nesting Depth) {
  return {Expression.Where.End, Expression.Where.End, std::move(Text),
          sizeOf(Expression, Depth) - AnyLength};
}

Edit appendTo(const Site &Expression, std::string Text) {
  return appendTo(Expression, std::move(Text), Spelling);
}

Edit replace(const Site &Expression, std::string Text) {
  Edit Replacement = prependTo(Expression, std::move(Text));
  Replacement.End = Expression.Where.End;
  return Replacement;
}

Edits wrapInRegion(const Site &Expression, StringRef Function) {
  const Nesting Depth = Function.ends_with("autocast") ? Region : Island;
  const auto Wrap = [&](StringRef Opening, const char *Closing) {
    return Edits{prependTo(Expression, (Function + Opening).str(), Depth),
                 appendTo(Expression, Closing, Depth)};
  };
  if (!Expression.has(&site::Wrappable::AvoidsLambda))
    return Wrap("([&] { return ", "; })");
  return Expression.has(&site::Wrappable::IsVoid)
             ? Wrap("().around((", ", nullptr))")
             : Wrap("().around(", ")");
}

Edits wrapInCall(const Site &Expression, StringRef Function,
                 StringRef Argument) {
  const Nesting Depth = Function.contains("weight") ? Mark : Cast;
  const std::string More = (Argument.empty() ? "" : ", ") + Argument.str();
  Edit Opening = prependTo(Expression, Function.str() + "(", Depth);
  Edit Closing = appendTo(Expression, More + ")", Depth);
  if (!Expression.has(&site::Operand::IsParenthesised))
    return {Opening, Closing};
  // A cast takes the parentheses over. One text may get a mark as well, so
  // that goes inside them.
  --Closing.Begin;
  ++Opening.End;
  if (Depth == Mark) {
    --Closing.End;
    ++Opening.Begin;
  }
  return {Opening, Closing};
}

Edits redirectCall(const Site &Call, StringRef Function, bool KeepArguments) {
  const CallSyntax &Syntax = Call.get<site::Redirectable>().Syntax;
  Edit Opening = prependTo(Call, Function.str() + "(");
  if (!Syntax.HasReceiver) {
    const bool HasMore = KeepArguments && Syntax.HasArguments;
    Opening.End =
        Syntax.OnThis && !HasMore ? Call.Where.End - 1 : Syntax.ArgumentsBegin;
    if (Syntax.OnThis)
      Opening.Text += HasMore ? "*this, " : "*this";
    return {Opening};
  }
  Edit Middle{Syntax.ReceiverEnd,
              KeepArguments ? Syntax.ArgumentsBegin : Call.Where.End - 1,
              KeepArguments && Syntax.HasArguments ? ", " : ""};
  if (Syntax.ThroughPointer)
    Opening.Text += "*";
  if (Syntax.ReceiverInParentheses) {
    ++Opening.End;
    --Middle.Begin;
  }
  return {Opening, Middle};
}

StringRef newlineOf(StringRef Source) {
  return Source.take_front(Source.find('\n')).ends_with("\r") ? "\r\n" : "\n";
}

static StringRef indentationAt(StringRef Source, size_t Offset) {
  const size_t LineStart = Source.take_front(Offset).rfind('\n') + 1;
  return Source.drop_front(LineStart).take_while(
      [](char Character) { return Character == ' ' || Character == '\t'; });
}

Edit insertStatement(const InsertionPoint &Insertion, StringRef Statement,
                     StringRef Source) {
  const std::string Text = Statement.str();
  const std::string Newline = newlineOf(Source).str();
  std::string Indentation = indentationAt(Source, Insertion.Neighbour).str();
  if (Insertion.Position == Placement::BeforeStatement) {
    const bool StartsLine =
        Source.take_front(Insertion.Offset).ends_with("\n" + Indentation);
    return {Insertion.Offset, Insertion.Offset,
            Text + (StartsLine ? Newline + Indentation : " ")};
  }

  const StringRef Rest =
      Source.drop_front(Insertion.Offset).take_until([](char Character) {
        return Character == '\r' || Character == '\n';
      });
  const bool EndsLine = Rest.trim().empty() || (Rest.trim().starts_with("//") &&
                                                !Rest.ends_with("\\"));
  if (!EndsLine)
    return {Insertion.Offset, Insertion.Offset,
            " " + Text + (Rest.starts_with("}") ? " " : "")};

  const auto LineEnd = static_cast<unsigned>(Insertion.Offset + Rest.size());
  if (Insertion.Position == Placement::AfterBrace) {
    const size_t Next = Source.find_first_not_of(" \t\r\n", LineEnd);
    Indentation = Source[Next] == '}' ? Indentation + "  "
                                      : indentationAt(Source, Next).str();
  }
  return {LineEnd, LineEnd, Newline + Indentation + Text};
}

Edit removeStatement(const Site &Expression, StringRef Source) {
  StringRef After = Source.drop_front(Expression.Where.End).ltrim(" \t");
  // A semicolon beyond a comment or a line break stays, as an empty statement.
  if (After.consume_front(";"))
    After = After.ltrim(" \t");
  StringRef Before = Source.take_front(Expression.Where.Begin);
  if (After.starts_with("\n") || After.starts_with("\r\n")) {
    Before = Before.rtrim(" \t");
    if (Before.ends_with("\n"))
      After = After.split('\n').second;
  }
  return {static_cast<unsigned>(Before.size()),
          static_cast<unsigned>(Source.size() - After.size()), ""};
}

void sortEdits(Edits &All) {
  stable_sort(All, [](const Edit &Left, const Edit &Right) {
    return std::tie(Left.Begin, Left.Order) <
           std::tie(Right.Begin, Right.Order);
  });
}

std::string applyEdits(StringRef Source, ArrayRef<Edit> Sorted) {
  std::string Result;
  size_t Copied = 0;
  for (const Edit &Next : Sorted) {
    assert(Next.Begin >= Copied && "edits overlap");
    Result.append(Source.slice(Copied, Next.Begin)).append(Next.Text);
    Copied = Next.End;
  }
  return Result.append(Source.substr(Copied));
}

} // namespace mezzo
