// Finding the user's lines among the frames of PyTorch, other packages and the interpreter.
#include <algorithm>
#include <map>

#include "tally/analysis/holder/source.h"
#include "tally/analysis/snapshot/analysis.h"
#include "tally/engine/core/file.h"

namespace tally::detail::snapshots {
namespace {

// A stack is told by the frames of the highest rank that it has.
enum class Rank : std::uint8_t { framework, native, package, user };

// On Windows it is the Lib folder of a Python or of a conda environment, with no version below it.
bool is_standard_library(std::string_view path) {
  const std::size_t lib = path.rfind("/lib/");
  if (has_any(path, {"/lib/python", "/lib64/python"})) return true;
  if (lib == path.npos || lib == 0) return false;
  const std::size_t parent = path.rfind('/', lib - 1) + 1;
  return has_any(path.substr(parent, lib - parent), {"python3", "python-3", "conda", "forge"}) ||
         path.substr(0, parent).ends_with("/envs/");
}

Rank rank_of(const Frame& frame) {
  std::string path = "/" + ascii_lower(frame.file);
  std::ranges::replace(path, '\\', '/');
  if (path == "/<string>") return Rank::package;  // `python -c`, but also code that a library has generated
  if (has_any(path, {"<ipython-input", "<stdin>", "<python-input", "<command-", ".ipynb"})) return Rank::user;
  if (!path.ends_with(".py")) {
    const std::string_view extension = std::string_view(path).substr(path.rfind('.') + 1);
    const bool source = extension == "cpp" || extension == "cc" || extension == "cxx" || extension == "cu" ||
                        extension == "h" || extension == "hpp";
    return source && frame.line > 0 ? Rank::native : Rank::framework;
  }
  if (has_any(path, {"-packages/torch/", "/torch/nn/", "/torch/_", "/torch/autograd/", "/torch/optim/", "/torch/cuda/",
                     "/torch/utils/", "/torch/functional.py", "/torchinductor_"})) {
    return Rank::framework;
  }
  if (has_any(path, {"/site-packages/", "/dist-packages/"})) return Rank::package;
  return is_standard_library(path) ? Rank::framework : Rank::user;
}

}  // namespace

Sites::Sites(const Snapshot& snapshot) {
  struct Traits {
    Rank rank;
    bool pytorch, backward, loops;
  };
  std::vector<Traits> traits;
  traits.reserve(snapshot.frames.size());
  for (const Frame& frame : snapshot.frames) {
    const std::string_view name = frame.name;
    traits.push_back({rank_of(frame), name.starts_with("c10::") || name.starts_with("torch::"),
                      name.starts_with("torch::autograd::Engine::") || name == "backward",
                      name == "__init__" || name == "_apply" || name == "deepcopy" || name == "_load" ||
                          has_any(frame.file, {"torch/optim/", "torch\\optim\\"})});
  }

  std::map<std::pair<std::string_view, std::uint64_t>, std::uint32_t> lines;
  std::map<std::vector<std::uint32_t>, std::uint32_t> loops;
  std::map<std::vector<std::uint32_t>, std::uint32_t> models;  // by the callers of the outermost forward
  for (const std::vector<std::uint32_t>& stack : snapshot.stacks) {
    Site site;
    Rank best = Rank::framework;
    bool pytorch = false, calls_module = false;
    auto loop = stack.end(), forward = loop;
    for (auto frame = stack.begin(); frame != stack.end(); ++frame) {
      const std::string_view name = snapshot.frames[*frame].name;
      best = std::max(best, traits[*frame].rank);
      pytorch |= traits[*frame].pytorch;
      site.backward |= traits[*frame].backward;
      if (traits[*frame].loops || (name == "forward" && calls_module)) loop = frame;
      if (name == "forward") forward = frame;
      calls_module |= name == "_call_impl";
    }
    // C++ is the user's language only in this engine's own snapshots.
    if (best > (pytorch ? Rank::native : Rank::framework)) {
      for (const std::uint32_t frame : stack) {
        if (traits[frame].rank == best && site.lines.size() < 3) site.lines.push_back(snapshot.frames[frame]);
      }
    }
    const Frame first = site.lines.empty() ? Frame{.line = site.backward} : site.lines[0];
    site.line = lines.try_emplace({first.file, first.line}, sites_.size()).first->second;
    // PyTorch interleaves C++ frames with Python's only roughly, so they differ within one call.
    const auto python_from = [&](auto first_frame) {
      std::vector<std::uint32_t> frames(first_frame, stack.end());
      std::erase_if(frames, [&](std::uint32_t frame) { return traits[frame].rank <= Rank::native; });
      return frames;
    };
    std::vector<std::uint32_t> call = python_from(loop);
    if (site.backward) call = {};  // it is one call, whichever nodes it runs
    if (site.backward || !call.empty())
      site.inner_loop = loops.try_emplace(std::move(call), loops.size() + 1).first->second;
    if (forward != stack.end() && !site.backward) {
      const auto [model, unseen] = models.try_emplace(python_from(forward + 1), sole_lines_.size());
      if (unseen) sole_lines_.emplace_back(*forward);
      if (sole_lines_[site.model = model->second] != *forward) sole_lines_[site.model].reset();
    }
    sites_.push_back(std::move(site));
  }
}

std::string Sites::describe(std::uint32_t stack) const {
  const Site& site = sites_[stack];
  if (site.lines.empty())
    return site.backward ? "the backward pass, whose thread has no line of yours"
                         : "no recorded line: older than the trace, or recorded without stacks";
  const Frame& frame = site.lines[0];
  return text("{}:{}  {}", frame.file, frame.line, frame.name);
}

}  // namespace tally::detail::snapshots
