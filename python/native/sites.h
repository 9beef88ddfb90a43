// Numbers for the call stacks and the modules under which tensors are allocated. Its owner locks it.
#pragma once

#include <map>

#include "host.h"
#include "own_frames.h"
#include "tally/analysis/peak/moment.h"
#include "tally/analysis/process/flat_table.h"
#include "tally/analysis/process/pages.h"

namespace tally::python {

using detail::ModuleId, detail::SiteId;

class Sites {
 public:
  struct Frame {
    std::u32string file, function;
    int line;
    bool calls_a_module;
  };
  struct Module {
    std::u32string name;
    ModuleId model = 0;
    bool keeps_statistics = false;
  };
  struct Here {
    SiteId site = 0;  // 0 on a thread that has no Python frames
    ModuleId module = 0;
  };

  // It needs no GIL. A stack has one number in evaluation, and another in training.
  Here here(bool is_in_evaluation);

  // `model` is 0 for the model itself.
  ModuleId name_module(PyObject* module, ModuleId model, std::u32string_view name, bool keeps_statistics);

  std::vector<Frame> frames_of(SiteId site) const;  // innermost first
  Module module_of(ModuleId id) const;
  std::int64_t own_bytes() const { return memory_.pages.bytes(); }

  const void* module_call = nullptr;  // the code of Module.__call__

 private:
  static constexpr SiteId unlisted = 1;  // every stack for which there is no room
  using TextId = std::uint32_t;
  struct KeptFrame {
    TextId file, function;
    int line;
    bool calls_a_module;
  };
  struct Named {
    ModuleId id = 0;
    const void* type = nullptr;  // since a module that a forward makes may get a dead one's address
  };

  TextId number_of(std::u32string_view text);
  SiteId enter(std::span<const OwnFrame> frames, bool is_in_evaluation);
  ModuleId module_in(std::span<const OwnFrame> frames) const;

  detail::OwnMemory memory_;
  std::pmr::map<std::pmr::u32string, TextId, std::less<>> text_ids_{&memory_.pool};
  std::pmr::vector<std::u32string_view> texts_{&memory_.pool};
  // A stack's instructions are quick to read, but Python moves them as it specialises code. Its lines stay.
  detail::FlatTable<SiteId> by_instructions_{&memory_.pool}, by_lines_{&memory_.pool};
  std::pmr::vector<std::pmr::vector<KeptFrame>> stacks_{unlisted + 1, &memory_.pool};
  detail::FlatTable<Named> modules_{&memory_.pool};
  std::pmr::map<std::pair<std::uint64_t, TextId>, ModuleId> module_ids_{&memory_.pool};
  std::pmr::vector<std::tuple<TextId, ModuleId, bool>> module_names_{1, &memory_.pool};  // as in Module
  std::array<OwnFrame, 256> room_ = {};
};

// The user's frames, and the library's that they called.
detail::Origin origin_of(std::span<const Sites::Frame> frames, Host& host);

nb::object string_of(const std::u32string& text);

// Needs no GIL.
template <class String = std::u32string>
String characters_of(PyObject* text, String characters = {}) {
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) characters += PyUnicode_READ_CHAR(text, i);
  return characters;
}

}  // namespace tally::python
