// Finding the user's lines among the frames of PyTorch, other packages and the interpreter.
#include <algorithm>
#include <climits>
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

// What a frame says of the stacks that have it.
struct Traits {
  Rank rank;
  bool pytorch;  // in C++
  bool python;   // of any rank
  bool backward, optimizer, model, module_call;
  bool sets_up;  // it loops over parameters
  bool closure;  // an optimizer calls it for the forward and backward pass, as Lightning's and L-BFGS do
};

Traits traits_of(const Frame& frame) {
  const std::string_view name = frame.name;
  const Rank rank = rank_of(frame);
  const bool module_call = name == "_call_impl";
  return {.rank = rank,
          .pytorch = name.starts_with("c10::") || name.starts_with("torch::"),
          .python = rank > Rank::native || frame.file.ends_with(".py"),
          .backward = name.starts_with("torch::autograd::Engine::") || name == "backward",
          .optimizer = has_any(frame.file, {"torch/optim/", "torch\\optim\\"}),
          .model = module_call || name == "forward" || name.starts_with("torch_dynamo_resume_in_forward"),
          .module_call = module_call,
          .sets_up = name == "__init__" || name == "_apply" || name == "deepcopy" || name == "_load" ||
                     name == "load_file" || name == "load_state_dict" || name == "from_pretrained",
          .closure = name.ends_with("closure")};
}

using Frames = std::vector<std::uint32_t>;

class CallFinder {
 public:
  explicit CallFinder(std::span<const Traits> traits) : traits_(traits) {}

  Call call_of(const Frames& stack) {
    // PyTorch interleaves C++ frames with Python's only roughly, so they differ within one call.
    Frames python;  // outermost first
    std::copy_if(stack.rbegin(), stack.rend(), std::back_inserter(python),
                 [&](std::uint32_t frame) { return traits_[frame].python; });
    Call call = {.path = number(paths_, python.empty() ? stack : python)};
    auto outermost = python.end();
    for (auto frame = python.begin(); frame != python.end(); ++frame) {
      const Traits& traits = traits_[*frame];
      if (traits.closure && call.phase == Phase::optimizer) {
        call = {.path = call.path};
        outermost = python.end();
      }
      if (traits.optimizer) call.phase = Phase::optimizer;
      if (outermost == python.end() && (traits.model || traits.optimizer || traits.sets_up)) outermost = frame;
      call.has_own_code |= outermost != python.end() && traits.rank > Rank::native;
    }
    if (std::ranges::any_of(stack, [&](std::uint32_t frame) { return traits_[frame].backward; }))
      return {.id = Call::backward_id, .path = call.path, .phase = Phase::backward};
    // A module's call with nothing inside it has returned, and is freeing the locals of its forward.
    if (outermost == python.end() || (outermost + 1 == python.end() && traits_[*outermost].module_call)) return call;
    call.id = Call::backward_id + 1 + number(calls_, {python.begin(), outermost});
    call.is_model = traits_[*outermost].model;
    return call;
  }

 private:
  static std::uint32_t number(std::map<Frames, std::uint32_t>& known, const Frames& frames) {
    return known.try_emplace(frames, known.size()).first->second;
  }

  std::span<const Traits> traits_;
  std::map<Frames, std::uint32_t> paths_, calls_;
};

Origin::Frame named(const Frame& frame) {
  return {{std::string(frame.file), static_cast<int>(std::min<std::uint64_t>(frame.line, INT_MAX))},
          std::string(frame.name)};
}

}  // namespace

Sites::Sites(const Snapshot& snapshot) {
  std::vector<Traits> traits(snapshot.frames.size());
  std::ranges::transform(snapshot.frames, traits.begin(), traits_of);
  CallFinder calls(traits);
  std::map<std::pair<std::string_view, std::uint64_t>, std::uint32_t> lines;
  for (const Frames& stack : snapshot.stacks) {
    Site site = {.call = calls.call_of(stack)};
    Rank best = Rank::framework;
    bool pytorch = false;
    for (const std::uint32_t frame : stack) {
      best = std::max(best, traits[frame].rank);
      pytorch |= traits[frame].pytorch;
    }
    // C++ is the user's language only in this engine's own snapshots.
    if (best > (pytorch ? Rank::native : Rank::framework)) {
      bool in_package = false;
      for (const std::uint32_t frame : stack) {
        const Traits& own = traits[frame];
        if (own.rank == best && site.lines.size() < 3) site.lines.push_back(snapshot.frames[frame]);
        if (!site.lines.empty() || !own.python || in_package) continue;
        in_package = own.rank == Rank::package;
        if (in_package || !site.library) site.library = snapshot.frames[frame];
      }
    }
    const Frame first = site.lines.empty() ? Frame{.line = site.call.phase == Phase::backward} : site.lines[0];
    site.line = lines.try_emplace({first.file, first.line}, sites_.size()).first->second;
    sites_.push_back(std::move(site));
  }
}

Origin Sites::origin(std::uint32_t stack) const {
  const Site& site = sites_[stack];
  Origin origin;
  for (const Frame& frame : site.lines) origin.frames.push_back(named(frame));
  if (site.library) origin.library = named(*site.library);
  if (!site.lines.empty()) return origin;
  origin.instead = site.call.phase == Phase::backward
                       ? "the backward pass, whose thread has no line of yours"
                       : "no recorded line: older than the trace, or recorded without stacks";
  return origin;
}

}  // namespace tally::detail::snapshots
