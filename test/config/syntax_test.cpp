#include "config/parser.h"
#include "reading.h"

namespace mezzo::config::test {
namespace {

TEST(Syntax, AcceptsWhatPeopleWrite) {
  for (const std::string text : {
           "// a\n{\"train_batch_size\": 8} // b",
           "# it's \"a\n{\"train_batch_size\": 8 # b\r}",
           "{/* a\n * // b */\"train_batch_size\"/**/: 8/*/ c */}",
           R"({"train_batch_size": 8, "x": [1, 2, ], /* a */ })",
           "\xEF\xBB\xBF{\"train_batch_size\": 8}",
           "\xEF\xBB\xBF\xEF\xBB\xBF{\"train_batch_size\": 8}",
           "{ // caf\xE9\n\"train_batch_size\": 8 /* \xE9*/}",
           "{a: 1 /*\n*/ train_batch_size: 8\rb: -inf}",
           "{\xC2\xA0\"train_batch_size\": 8} // caf\xE9",
           "{\"a\"\n:\n[1\n{}]\n\"train_batch_size\": 8 // b\n\"c\": 1\n,}",
           R"({"train_batch_size": "8"})",
           R"({"train_batch_size": " 0.8e1 "})",
           R"({"train_batch_size": 8.000000e+00})",
           R"({train_batch_size: 8, gradient_accumulation_steps: auto, fp16: null})",
       }) {
    EXPECT_EQ(load(text).batch.samples, 8) << text;
  }
}

TEST(Syntax, LeavesStringsAlone) {
  const Config config = load(
      R"({"csv_monitor": {"enabled": true, "output_path": "s3://a#b/*,]\"inf\\", "job_name": "j"}})");
  EXPECT_EQ(config.logging.csv->folder, R"(s3://a#b/*,]"inf\/j)");
}

TEST(Syntax, ReadsUtf16InBothOrders) {
  const std::u16string text =
      u"{csv_monitor: {enabled: true, job_name: \"\u00e9\u20ac\U0001F600\"}}";
  for (const bool big_endian : {false, true}) {
    for (const std::u16string& marked : {text, u"\uFEFF" + text}) {
      EXPECT_EQ(load(utf16(marked, big_endian)).logging.csv->folder, "\u00e9\u20ac\U0001F600");
    }
  }
}

TEST(Syntax, CountsLinesInUtf16) {
  // The low bytes of these two characters are those of a line feed and of a slash.
  const std::u16string text = u"\uFEFF#\u4E0A\r\n{\u00A0/* *\u4E2F */\r\nnote: 1}";
  for (const bool big_endian : {false, true}) {
    EXPECT_THAT(load(utf16(text, big_endian)).warnings, ElementsAre(HasSubstr("ds.json:3: note")));
  }
}

TEST(Syntax, NumbersAreRoundedCorrectly) {
  Report report("ds.json");
  for (const auto& [text, number] : std::vector<std::pair<std::string, double>>{
           {"0.9868011474609375", 0.9868011474609375},
           {"3.0000000000000001e-05", 3.0000000000000001e-05},
           {"1.7976931348623157e308", 1.7976931348623157e308},
           {"18446744073709551616", 0x1p64},
           {"0e100", 0},
           {"1e-999", 0},
       }) {
    EXPECT_EQ(parse(text, report).number, number) << text;
  }
}

TEST(Syntax, ReadsFlagsInManySpellings) {
  for (const char* on : {"true", "\"true\"", "True", "\"yes\"", "1", "\"1\""}) {
    EXPECT_TRUE(load(with_key("wall_clock_breakdown", on)).logging.wall_clock_breakdown) << on;
  }
  for (const char* off : {"false", "\"false\"", "False", "\"no\"", "0", "null"}) {
    EXPECT_FALSE(load(with_key("wall_clock_breakdown", off)).logging.wall_clock_breakdown) << off;
  }
}

TEST(Syntax, InfinityIsNever) {
  for (const char* infinity : {"inf", "inf,", "Infinity", "\"inf\"", "+inf"}) {
    EXPECT_EQ(load(with_key("steps_per_print", infinity)).logging.steps_per_print, 0) << infinity;
  }
}

TEST(Syntax, IntegersHaveSixtyFourBits) {
  EXPECT_EQ(load("{steps_per_print: 5e10}").logging.steps_per_print, 50'000'000'000);
  EXPECT_EQ(load("{steps_per_print: 9223372036854775807}").logging.steps_per_print, INT64_MAX);
  EXPECT_THAT(refusal("{steps_per_print: 9223372036854775808}"), HasSubstr("a whole number"));
}

TEST(Syntax, NamesTheLineOfAFlaw) {
  for (const auto& [text, message] : std::vector<Expected>{
           {"", "ds.json: it is empty"},
           {" // only this\n", "ds.json: it is empty"},
           {"[1]", "ds.json:1: expected a config in braces, not [1]"},
           {"{\n\n\"a\": 1 \"b\": 2}", "ds.json:3: a comma is missing"},
           {"/*\r\n\r\n*/{\ra: 1,,}", "ds.json:4: not JSON"},
           {"{,}", "ds.json:1: not JSON"},
           {"{a: 1/**/2}", "ds.json:1: a comma is missing"},
           {"{\na: {}\n\n", "ds.json:2: the file ends before"},
           {"{\na = 1}", R"(ds.json:2: not JSON: unexpected "="; expected a colon after "a")"},
           {"{\n1: 2}", "ds.json:2: not JSON: expected a key, not 1"},
           {"{\na: [1}", R"(ds.json:2: not JSON: unexpected "}")"},
           {"{}\n}", "ds.json:2: not JSON"},
           {"{\n/* a\n}", "ds.json:2: this comment has no closing */"},
           {"{\na: \"b\n}", "ds.json:2: a string on this line has no closing quote"},
           {"{\n'a': 1}", "ds.json:2: not JSON: unexpected"},
           {R"({a: "C:\logs"})", "write a backslash"},
           {R"({a: "C:\users"})", "write a backslash"},
           {"{a: \"b\tc\"}", "ds.json:1: not JSON: unexpected U+0009 in a string"},
           {R"({a: "\ud800"})", "surrogate"},
           {"{\na: \"caf\xE9\",\nb: 1}", "ds.json:2: this line is not UTF-8"},
           {"{\na: caf\xE9}", "ds.json:2: this line is not UTF-8"},
           {"{a: 1e999}", "ds.json:1: not JSON: number overflow"},
           {std::string("{}\0{", 4), "NUL"},
           {utf16(u"\uFEFF{a: 1}", true).substr(0, 13), "ds.json:1: the file ends before"},
           {utf16(u"#\u4E2D\n{}", false),
            "ds.json:1: this line has a NUL character; save the file"},
           {"{fp16: {enabled: true,\nenabled: true}}",
            "ds.json:2: fp16.enabled: duplicate key; it is also on line 1"},
       }) {
    EXPECT_THAT(refusal(text), HasSubstr(message)) << text;
  }
}

TEST(Syntax, ShowsWhatItDidNotExpect) {
  const std::string hint = "; strings take straight double quotes";
  for (const auto& [text, message] : std::vector<Expected>{
           {".5", R"(".5")"},
           {"1_000", R"("1_000")"},
           {"1.0f", R"("1.0f")"},
           {"${BS}", R"("$")"},
           {"\u200B1", "U+200B"},
           {"/tmp", R"("/")"},
           {"010", R"("010")"},
           {"'fp16'", R"("'")" + hint},
           {"\u201Cfp16\u201D", "U+201C" + hint},
       }) {
    EXPECT_EQ(refusal(with_key("a", text)), "mezzo: ds.json:1: not JSON: unexpected " + message);
  }
}

TEST(Syntax, TextInPlaceOfAPathPointsToFromJson) {
  const auto refused = [](const std::string& path) {
    return error_of([&] { read_file(path, {}); });
  };
  for (const std::string& text : {std::string("{}"), "\n{" + std::string(5000, ' ') + "}"}) {
    EXPECT_THAT(refused(text), HasSubstr("mezzo::Config::from_json"));
  }
  EXPECT_THAT(refused("absent.json"), testing::EndsWith("No such file or directory"));
}

TEST(Syntax, LimitsSizeAndDepth) {
  const auto nested = [](size_t depth) {
    return "{a: " + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_EQ(refusal(nested(64)), "accepted");
  EXPECT_THAT(refusal(nested(65)), HasSubstr("more than 64 levels"));
  EXPECT_THAT(refusal(nested(100'000)), HasSubstr("more than 64 levels"));
  const std::string largest = "{}#" + std::string(max_file_bytes - 3, ' ');
  EXPECT_EQ(refusal(largest), "accepted");
  EXPECT_THAT(refusal(largest + " "), HasSubstr("larger than 1 MB"));
}

}  // namespace
}  // namespace mezzo::config::test
