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
  struct Here {
    SiteId site = 0;  // 0 on a thread that has no Python frames
    ModuleId module = 0;
  };

  // These two need no GIL. A stack has one number in evaluation, and another in training.
  Here here(bool is_in_evaluation);
  ModuleId module_here();

  ModuleId name_module(const void* module, const void* model, std::u32string_view name);
  void forget_model(const void* model);

  std::vector<Frame> frames_of(SiteId site) const;  // innermost first
  std::pair<std::u32string, ModuleId> name_and_model_of(ModuleId module) const;
  std::int64_t own_bytes() const { return memory_.pages.bytes(); }

  const void* module_call = nullptr;  // the code of Module.__call__

 private:
  using TextId = std::uint32_t;
  struct KeptFrame {
    TextId file, function;
    int line;
    bool calls_a_module;
  };
  struct Named {
    ModuleId id = 0, model = 0;
  };

  TextId number_of(std::u32string_view text);
  SiteId enter(std::span<const OwnFrame> frames, bool is_in_evaluation);
  ModuleId model_at(const void* model) const;
  ModuleId module_in(std::span<const OwnFrame> frames) const;

  detail::OwnMemory memory_;
  std::pmr::map<std::pmr::u32string, TextId, std::less<>> text_ids_{&memory_.pool};
  std::pmr::vector<std::u32string_view> texts_{&memory_.pool};
  // A stack's instructions are quick to read, but Python moves them as it specialises code. Its lines stay.
  detail::FlatTable<SiteId> by_instructions_{&memory_.pool}, by_lines_{&memory_.pool};
  std::pmr::vector<std::pmr::vector<KeptFrame>> stacks_{1, &memory_.pool};
  detail::FlatTable<Named> modules_{&memory_.pool};
  std::pmr::map<std::pair<const void*, TextId>, ModuleId> module_ids_{&memory_.pool};
  std::pmr::vector<std::pair<TextId, ModuleId>> module_names_{1, &memory_.pool};  // with their models
  std::array<OwnFrame, 256> room_ = {};
};

// Needs no GIL.
template <class String = std::u32string>
String characters_of(PyObject* text, String characters = {}) {
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) characters += PyUnicode_READ_CHAR(text, i);
  return characters;
}

}  // namespace tally::python
