#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "data/files.h"

namespace tally::test {
namespace {

using namespace std::string_literals;
using Reals = std::vector<double>;

std::string weights_file(const std::string& header, const std::string& elements = "") {
  std::string bytes;
  for (int k = 0; k < 8; ++k) bytes += static_cast<char>(header.size() >> 8 * k);
  return bytes + header + elements;
}

std::string description(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

std::string one_tensor(const std::string& dtype, const std::string& shape, const std::string& elements) {
  const std::string offsets = "[0," + std::to_string(elements.size()) + "]";
  return weights_file(R"({"x":)" + description(dtype, shape, offsets) + "}", elements);
}

// What release 0.1.0 stores, and Python's safetensors too. Every later release must read it: never edit these bytes.
const std::string first_release =
    "\x10\x01\0\0\0\0\0\0"
    R"({"__metadata__":{"epoch":"3"},"steps":{"dtype":"I64","shape":[],"data_offsets":[0,8]},)"
    R"("écart":{"dtype":"F64","shape":[1],"data_offsets":[8,16]},)"
    R"("fc.weight":{"dtype":"F32","shape":[2,2],"data_offsets":[16,32]},)"
    R"("none":{"dtype":"F32","shape":[0,3],"data_offsets":[32,32]}}  )"
    "\xff\xff\xff\xff\xff\xff\xdf\xff"
    "\x9a\x99\x99\x99\x99\x99\xb9\x3f"
    "\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40\0\0\x90\xc0"s;
constexpr std::int64_t beyond_f64 = -(std::int64_t{1} << 53) - 1;

}  // namespace

TEST_CASE("A file of the first release opens, gzipped or not", "[weights]") {
  const ScratchFolder folder;
  for (const std::string& contents : {first_release, gzipped(first_release)}) {
    const std::string path = folder.write("net.safetensors", contents);
    const nn::StateDict state = load_safetensors(path, {.device = "cpu:1"});
    REQUIRE(state.size() == 4);
    const Tensor &steps = state.at("steps"), &weight = state.at("fc.weight");
    CHECK((steps.dtype() == DType::i64 && steps.dim() == 0 && steps.item<std::int64_t>() == beyond_f64));
    CHECK(state.at("écart").item() == 0.1);
    CHECK((weight.dtype() == DType::f32 && weight.sizes() == Dims{2, 2} && weight.device() == "cpu:1"));
    CHECK(weight.to_vector<double>() == Reals{1, 2, 3, -4.5});
    CHECK(state.at("none").sizes() == Dims{0, 3});
    CHECK(load_safetensors_metadata(path) == SafetensorsMetadata{{"epoch", "3"}});
  }
}

TEST_CASE("Saving writes those very bytes, from any layout and device", "[weights]") {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/net.safetensors";
  save_safetensors({{"fc.weight", from_vector({1, 3, 2, -4.5}, {2, 2}, {.requires_grad = true}).t()},
                    {"none", zeros({0, 3})},
                    {"steps", from_vector<std::int64_t>({0, beyond_f64}, 2, {.device = "cpu:1"})[1]},
                    {"écart", full(1, 0.1, {.dtype = DType::f64})}},
                   path, {.metadata = {{"epoch", "3"}}});
  CHECK(contents_of(path) == first_release);

  save_safetensors({}, path);
  CHECK(contents_of(path) == weights_file("{}      "));
  CHECK(load_safetensors(path).empty());
}

TEST_CASE("A model comes back from its file, and the round trip keeps nothing", "[weights]") {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/net.safetensors";
  nn::GRU saved(2, 3, {.bidirectional = true}), loaded(2, 3, {.bidirectional = true});
  CHECK_NO_GROWTH([&] {
    save_safetensors(saved.state_dict(), path);
    loaded.load_state_dict(load_safetensors(path));
  });
  const Tensor input = randn({4, 2});
  CHECK(loaded(input).output.to_vector<float>() == saved(input).output.to_vector<float>());
}

TEST_CASE("Narrow types are widened exactly", "[weights]") {
  const ScratchFolder folder;
  const struct {
    std::string dtype, elements;
    Reals values;
  } rows[] = {{"F16", "\0\x3c\1\x80\xff\x7b\0\xfc"s, {1, -0x1p-24, 65504, -INFINITY}},
              {"BF16", "\x80\x3f\x49\xc0"s, {1, -3.140625}},
              {"I32", "\xff\xff\xff\xff", {-1}},
              {"U32", "\xff\xff\xff\xff", {4294967295}},
              {"I16", "\xfe\xff", {-2}},
              {"U16", "\xfe\xff", {65534}},
              {"I8", "\x80", {-128}},
              {"U8", "\x80", {128}}};
  const auto load = [&](const std::string& contents) { return load_safetensors(folder.write("w", contents)).at("x"); };
  for (const auto& row : rows) {
    const Tensor x = load(one_tensor(row.dtype, "[" + std::to_string(row.values.size()) + "]", row.elements));
    CHECK(x.dtype() == (row.dtype.ends_with("F16") ? DType::f32 : DType::i64));
    CHECK(x.to_vector<double>() == row.values);
  }
  CHECK(std::isnan(load(one_tensor("F16", "[]", "\1\x7e")).item()));
}

TEST_CASE("A mask is stored as BOOL, after the wider types, and one stored as I64 still loads into it", "[weights]") {
  const ScratchFolder folder;
  const Tensor mask = load_safetensors(folder.write("w", one_tensor("BOOL", "[3]", "\1\0\2"s))).at("x");
  CHECK(mask.dtype() == DType::boolean);
  CHECK(mask.sum().item() == 2);
  const std::string path = folder.path() + "/saved";
  save_safetensors({{"a", mask}, {"b", zeros(1)}}, path);
  CHECK(contents_of(path).ends_with("\0\0\0\0\1\0\1"s));
  CHECK(load_safetensors(path).at("a").dtype() == DType::boolean);

  struct Masked : nn::Module {
    void visit(nn::Visitor& visitor) override { visitor.buffer("mask", mask); }
    Tensor mask = zeros(3) > 0;
  } module;
  save_safetensors({{"mask", mask.to(DType::i64)}}, path);
  module.load_state_dict(load_safetensors(path));
  CHECK(arange(3)[module.mask].to_vector<double>() == Reals{0, 2});
}

TEST_CASE("Other writers may order, space and extend the header as they like", "[weights]") {
  const ScratchFolder folder;
  const std::string header = R"({"a": {"shape": [1], "data_offsets": [1, 2], "dtype": "U8", "note": [[]]},
                                 "__metadata__": null, "b":)" +
                             description("U8", "[1]", "[0,1]") + "}";
  const nn::StateDict state = load_safetensors(folder.write("w", weights_file(header, "\5\6")));
  CHECK(state.at("a").item() == 6);
  CHECK(state.at("b").item() == 5);
}

TEST_CASE("A bad weights file is refused by name and cause, before any tensor is made", "[weights]") {
  const auto two = [](const char* first, const char* second) {
    return weights_file(
        R"({"a":)" + description("U8", "[2]", first) + R"(,"b":)" + description("U8", "[2]", second) + "}", "wxyz");
  };
  const std::string rows[][2] = {
      {"", "empty"},
      {first_release + "x", "longer"},
      {std::string(8, '\xff') + "{}", "got one of 18446744073709551615"},
      {"<!DOCTYPE html><title>Sign in</title>", "web page"},
      {"Entry not found", "\"Entry not found\""},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"PK\3\4" + std::string(26, '\0') + "net/data.pkl", "torch.save"},
      {"\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9", "torch.save"},
      {R"({"metadata": {}, "weight_map": {}})", "sharded"},
      {weights_file("{\"x\":"), "JSON object"},
      {weights_file(R"({"x":3})"), "\"shape\" of x"},
      {weights_file(R"({"__metadata__":{"epoch":3}})"), "to strings"},
      {weights_file(R"({"x":{"shape":[],"data_offsets":[0,1]}})", "x"), "got none"},
      {one_tensor("F8_E4M3", "[1]", "x"), "got F8_E4M3"},
      {one_tensor("U8", "[-1]", "x"), "list of sizes"},
      {one_tensor("U8", "[1,1,1,1,1,1,1,1,1]", "x"), "at most 8"},
      {one_tensor("F32", "[2]", "four"), "expected 8 bytes for x"},
      {one_tensor("F32", "[4294967296,4294967296]", ""), "fewer than 2^58"},
      {one_tensor("F32", "[0,4611686018427387904]", ""), "fewer than 2^58"},
      {weights_file(R"({"x":)" + description("U8", "[1000000000000]", "[0,1000000000000]") + "}"), "header is wrong"},
      {weights_file(R"({"x":)" + description("U8", "[0]", "[0]") + "}"), "expected 2 numbers"},
      {two("[0,2]", "[1,3]"), "expected b to start at offset 2, got 1"},
      {two("[0,2]", "[3,5]"), "expected b to start at offset 2, got 3"}};
  const ScratchFolder folder;
  const Device unused = "cpu:6";
  const auto refused = [&](const std::string& contents, const std::string& cause) {
    const std::string path = folder.write("net.safetensors", contents);
    check_refused([&] { load_safetensors(path, {.device = unused}); }, {"[load_safetensors] " + path, cause});
  };
  for (const auto& row : rows) refused(row[0], row[1]);
  for (std::size_t size = 1; size < first_release.size(); ++size) refused(first_release.substr(0, size), "truncated");
  CHECK(memory_stats(unused).requested_bytes.peak == 0);
}

TEST_CASE("A save goes through a link, even one whose target is yet to be made", "[weights]") {
  const ScratchFolder folder;
  const std::string link = folder.path() + "/latest";
  std::filesystem::create_symlink("net.safetensors", link);
  for (const int size : {1, 2}) {
    save_safetensors({{"x", ones(size)}}, link);
    CHECK(std::filesystem::is_symlink(link));
    CHECK(load_safetensors(folder.path() + "/net.safetensors").at("x").numel() == size);
  }
}

TEST_CASE("A failed save leaves the earlier file, and nothing beside it", "[weights]") {
  const ScratchFolder folder;
  const std::string path = folder.write("net.safetensors", first_release);
  const auto refused = [&](const nn::StateDict& state, const std::string& cause) {
    check_refused([&] { save_safetensors(state, path); }, {"[save_safetensors]", cause});
  };
  refused({{"x", {}}}, "undefined");
  refused({{"x", ones(1, {.device = "meta"})}}, "on meta");
  refused({{"__metadata__", ones(1)}}, "reserved");
  refused({{"caf\xe9", ones(1)}}, "UTF-8");
  check_refused([&] { save_safetensors({}, folder.path() + "/typo/net"); }, {"typo/net", "No such file"});

  // A limit on file size stands in for a disk that fills halfway. Catch2 must not print while it holds.
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {2000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = error_from([&] { save_safetensors({{"x", ones(1000)}}, path); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(message.ends_with("File too large"));

  CHECK(contents_of(path) == first_release);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("So does a save that a signal ends halfway", "[weights]") {
  const ScratchFolder folder;
  const std::string path = folder.write("net.safetensors", first_release);
  const int nameless = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (nameless < 0) {
    WARN("Skipped: this file system has no O_TMPFILE.");
    return;
  }
  close(nameless);

  static int ending = 0;
  ending = GENERATE(SIGINT, SIGTERM, SIGKILL);
  const nn::StateDict state = {{"x", ones(1000)}};
  const pid_t child = fork();
  if (child == 0) {  // the limit on file size says when the write is halfway
    const rlimit small = {2000, 2000};
    setrlimit(RLIMIT_FSIZE, &small);
    std::signal(ending, SIG_DFL);
    std::signal(SIGXFSZ, [](int) { std::raise(ending); });
    error_from([&] { save_safetensors(state, path); });
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WTERMSIG(status) == ending);
  CHECK(contents_of(path) == first_release);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

}  // namespace tally::test
