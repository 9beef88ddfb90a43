#include <random>

#include "data/files.h"
#include "snapshot/traces.h"

using namespace std::string_literals;
using test::check_refused;

namespace {

std::string times(const std::string& part, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += part;
  return all;
}

std::string sample(Encoding encoding) {
  Program program;
  program.free(program.allocate(3 * mebibyte, {{"C:\\caf\xc3\xa9\\train.py", "main", 7}}, 1ULL << 63));
  program.allocate(100, 8);
  return encode(program.judged().snapshot, encoding);
}

std::string with_event(const std::string& event) { return R"({"device_traces": [[)" + event + "]]}"; }

}  // namespace

TEST_CASE("a snapshot is the same as a pickle or JSON, gzipped or not", "[reader]") {
  const test::ScratchFolder folder;
  const std::string pickle = sample(Encoding::pickle), json = sample(Encoding::json);
  CHECK(contains(json, R"("stream":9223372036854775808,"frames":[{"filename":"C:\\café\\train.py","line":7,)"));
  for (const std::string& bytes :
       {pickle, json, test::gzipped(pickle), test::gzipped(json), "\xef\xbb\xbf\r\n" + json}) {
    CHECK(encode(read_snapshot(folder.write("file", bytes)), Encoding::json) == json);
  }
}

TEST_CASE("Python's pickles of each protocol are read", "[reader]") {
  // {"segments": ({"address": 2**40, "total_size": 512.0, "x": (None, True, -1)},)}
  const std::string numbers = "\x8a\6\0\0\0\0\0\1"s, size = "G\x40\x80\0\0\0\0\0\0"s,
                    rest = "N\x88J\xff\xff\xff\xff\x87u\x85";
  const std::string old = "}q\0X\x08\0\0\0segmentsq\1}q\2(X\7\0\0\0address"s + numbers + "X\x0a\0\0\0total_size"s +
                          size + "X\1\0\0\0x"s + rest + "q\3s.";
  const std::string framed = "\x95\x4a\0\0\0\0\0\0\0}\x94\x8c\x08segments\x94}\x94(\x8c\7address"s + numbers +
                             "\x8c\x0atotal_size" + size + "\x8c\1x" + rest + "\x94s.";
  for (const std::string& pickle : {"\x80\2" + old, "\x80\3" + old, "\x80\4" + framed, "\x80\5" + framed}) {
    const detail::SegmentInfo segment = parsed(pickle).devices.at(0).segments.at(0);
    CHECK(segment.address == 1ULL << 40);
    CHECK(segment.size == 512);
  }
  CHECK_ERROR(parsed("\x80\6" + framed), "protocol 2 to 5, got 6");
}

TEST_CASE("optional keys may be missing, and unknown keys and actions are passed over", "[reader]") {
  const Judged sparse(parsed(R"({"new": {"a": [1.5, null]}, "device_traces": [[], [
      {"action": "alloc", "addr": 512, "size": 9, "frames": [{"filename": "a.py"}, {}], "more": 1},
      {"action": "teleport"}, {"action": "oom"}, {"action": "free", "addr": 512, "size": 9}]]})"));
  CHECK(sparse.device.name == "cuda:1");
  CHECK(sparse.device.events.size() == 4);
  CHECK(sparse.usage.peak.requested == 9);
  CHECK(sparse.usage.live_lines.empty());

  const Judged old(parsed(R"([{"address": 4096, "total_size": 2048, "blocks": [
      {"size": 512, "state": "active_allocated", "history": [{"real_size": 5, "frames": [{"filename": "a.py", "line": 3}]}]},
      {"size": 512, "state": "active_pending_free", "requested_size": 7}, {"size": 1024, "state": "inactive"}]}])"));
  CHECK(old.usage.peak.requested == 12);
  CHECK(old.usage.fragmented == 1024);
  CHECK(contains(described(old.peak.lines.at(1)), "a.py:3"));
}

TEST_CASE("no opcode that names or calls code is accepted", "[reader]") {
  CHECK_ERROR(parsed("\x80\2cmath\nsqrt\n."), "names the global math.sqrt; nothing was executed");
  CHECK_ERROR(parsed("\x80\2(imath\nsqrt\n."), "names the global math.sqrt");
  CHECK_ERROR(parsed("\x80\4\x8c\4math\x8c\4sqrt\x93."), "names the global math.sqrt");
  for (const char opcode : "oRb\x81\x92\x82\x83\x84PQ"s) CHECK_ERROR(parsed("\x80\4NN"s + opcode + "."), "calls code");
}

TEST_CASE("files that are given by mistake are named", "[reader]") {
  const test::ScratchFolder folder;
  for (const auto& mistake : std::vector<std::pair<std::string, std::string>>{
           {"PK\3\4 model/data.pkl", "a model checkpoint"},
           {"\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "a model checkpoint"},
           {"\x80\2ctorch._utils\n_rebuild_tensor_v2\n", "a model checkpoint"},
           {"\x20\0\0\0\0\0\0\0{\"weight\":"s, "safetensors"},
           {test::gzipped(R"({"schemaVersion": 1, "traceEvents": []})"), "a profiler trace"},
           {R"([{"name": "aten::add", "ph": "X"}])", "a profiler trace"},
           {R"({"allocated_bytes.all.peak": 1})", "a dict with no segments"},
           {R"({"segments": [], "host_traces": [{"action": "alloc"}]})", "only pinned host memory"},
           {"<!DOCTYPE html><html>", "a web page"},
           {"404: Not Found", "404: Not Found"},
           {"# Trains\r\nimport torch\r\n", "a Python script"},
           {"#!/usr/bin/env python3\nmain()\n", "a Python script"},
           {"#!/bin/sh\npython train.py\n", "a shell script"},
           {"#include <tally/tally.h>\n", "C++ source"},
           {R"({"cells": [], "nbformat": 4})", "a notebook"},
           {"(dp0\n.", "protocol 0 or 1"},
           {"", "an empty file"}}) {
    check_refused([&] { read_snapshot(folder.write("given", mistake.first)); }, {"given: ", mistake.second});
  }
}

TEST_CASE("a script is known by its name too, and a snapshot by its content alone", "[reader]") {
  const test::ScratchFolder folder;
  CHECK_ERROR(read_snapshot(folder.write("train.PY", "# caf\xc3\xa9\nmain()\n")), "run it with `tallygrad watch`");
  CHECK_ERROR(read_snapshot(folder.write("train.cu", "// A loop.\n")), "check_growth()");
  for (const Encoding encoding : {Encoding::pickle, Encoding::json})
    CHECK_FALSE(read_snapshot(folder.write("a.py", sample(encoding))).devices.empty());
}

TEST_CASE("an optimizer's marks are placed among the events by their times", "[reader]") {
  const auto note = [](const std::string& name, const std::string& stage, int time) {
    return R"({"name": ")" + name + R"(", "stage": ")" + stage + R"(", "time_us": )" + std::to_string(time) + "},";
  };
  const std::string step = "Optimizer.step#AdamW.step";
  const Snapshot snapshot = parsed(R"({"external_annotations": [)" + note(step, "START", 5) + note(step, "START", 15) +
                                   note(step, "END", 25) + note("Optimizer.zero_grad#AdamW.zero_grad", "START", 26) +
                                   note(step, "START", 35) + R"({"name": 7}],
      "device_traces": [[{"action": "snapshot", "time_us": 10}, {"action": "annotate", "time_us": 20},
                         {"action": "snapshot", "time_us": 30}]]})");
  CHECK(snapshot.devices.at(0).optimizer_marks == std::vector<std::int64_t>{1, 3});
}

TEST_CASE("contents that contradict themselves are refused", "[reader]") {
  CHECK_ERROR(parsed(with_event(R"({"action": "alloc", "addr": 512})")), "a whole number for size, got nothing");
  CHECK_ERROR(parsed(with_event(R"({"action": "alloc", "addr": 512, "size": -4})")), "plausible size, got -4");
  CHECK_ERROR(parsed(with_event(R"({"action": "alloc", "addr": -1, "size": 4})")), "plausible addr");
  CHECK_ERROR(parsed(with_event(R"({"action": "alloc", "addr": 1, "size": 4, "frames": 3})")), "a list for frames");
  CHECK_ERROR(parsed(with_event("7")), "action, got nothing");
  CHECK_ERROR(parsed(R"([{"address": 0, "total_size": 9}, {"address": 8, "total_size": 9}])"), "do not overlap");
  CHECK_ERROR(parsed(R"([{"address": 0, "total_size": 9, "blocks": [{"size": 4, "state": "inactive"}]}])"), "fill");
  CHECK_ERROR(parsed(sample(Encoding::pickle) + sample(Encoding::pickle)), "one snapshot");
  CHECK_ERROR(parsed(R"({"segments": [,]})"), "line 1, column 15");
}

TEST_CASE("a file that is cut anywhere is called truncated", "[reader]") {
  for (const Encoding encoding : {Encoding::pickle, Encoding::json}) {
    const std::string whole = sample(encoding);
    for (std::size_t size = 1; size + 1 < whole.size(); ++size) CHECK_ERROR(parsed(whole.substr(0, size)), "truncated");
  }
  const test::ScratchFolder folder;
  const std::string zipped = test::gzipped(sample(Encoding::pickle));
  CHECK_ERROR(read_snapshot(folder.write("cut", zipped.substr(0, zipped.size() - 3))), "truncated");
}

TEST_CASE("each limit is kept", "[reader]") {
  for (const Encoding encoding : {Encoding::pickle, Encoding::json}) {
    CHECK_ERROR(parsed(sample(encoding), {.file_bytes = 512}), "at most 512 B");
    CHECK_ERROR(parsed(sample(encoding), {.parsed_bytes = 1024}), "under 1 KiB of memory");
    CHECK_ERROR(parsed(sample(encoding), {.token_bytes = 16}), "no string or gap over 16 B");
    CHECK_ERROR(parsed(sample(encoding), {.nesting = 4}), "nesting of at most 4");
  }
  const std::string shared_event =
      "\x80\4}\x8c\15device_traces]](}\x8c\6action\x8c\3ooms\x94" + times("h\0"s, 10'000) + "eas.";
  CHECK(parsed(shared_event).devices.at(0).events.size() == 10'001);
  CHECK_ERROR(parsed(shared_event, {.parsed_bytes = 400'000}), "of memory");
  CHECK_ERROR(parsed("\x80\4)" + times("\x85", 100'000) + "."), "nesting of at most 64");
  CHECK_ERROR(parsed("\x80\4" + times("(", 100'000)), "nesting of at most 64");
  CHECK_ERROR(parsed("\x80\4]\x94h\0a."s), "contains itself");
  CHECK_ERROR(parsed("\x80\4}\x94\x8c\6framesh\0s."s), "contains itself");
  CHECK_ERROR(parsed("\x80\4)" + times("2\x86", 50) + "."), "expand to at most 16 values a byte");
}

TEST_CASE("a damaged file is read or refused, and what is read can be judged and replayed", "[reader]") {
  std::mt19937 random(1);
  int read = 0;
  for (const Encoding encoding : {Encoding::pickle, Encoding::json}) {
    const std::string whole = sample(encoding);
    for (int trial = 0; trial < 1000; ++trial) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = whole[random() % whole.size()];
      Snapshot snapshot;
      if (error_of([&] { snapshot = parsed(bytes); }) != "no error" || snapshot.devices.empty()) continue;
      const Judged judged(snapshot);
      CHECK(replay(judged.device, judged.lifetimes).allocations <= 2);
      ++read;
    }
  }
  CHECK(read > 100);
}
