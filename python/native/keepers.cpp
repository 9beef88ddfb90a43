// As in a leak sanitizer, any word that points into a block keeps it. But only recorded blocks are read, so an object
// that is older than the window keeps nothing through its native parts: that is where a library's leaks hang.
#include "keepers.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "frames.h"
#include "scratch.h"
#include "types.h"

namespace tally::python {
namespace {

using detail::Allocator;

bool is_reused(const void* type) {
  return type == &PyTuple_Type || type == &PyList_Type || type == &PyDict_Type || type == &PyFloat_Type;
}

// Of an object that nothing refers to. Its type follows its count of references, and the collector's two words may come
// first. One that Python has put by for reuse has 0 for that count, or a link to the next.
Keeper keeper_by_head(std::span<const void* const> words) {
  const auto type = std::ranges::find_if(words, is_reused);
  if (type == words.end() || type == words.begin()) return Keeper::nobody;
  const auto count = reinterpret_cast<std::uintptr_t>(type[-1]);
  return count == 0 || count > UINT32_MAX ? Keeper::python : Keeper::nobody_and_reused;
}

// Through the kernel, since a block may have been freed or protected.
class OwnMemoryFile {
 public:
  OwnMemoryFile() = default;
  ~OwnMemoryFile() { is_open() ? close(file_) : 0; }
  OwnMemoryFile(const OwnMemoryFile&) = delete;
  OwnMemoryFile& operator=(const OwnMemoryFile&) = delete;

  bool is_open() const { return file_ >= 0; }
  // A large block's pointers, if it has any, begin at its start.
  std::span<const void* const> words_at(std::uintptr_t address, std::size_t bytes) {
    const ssize_t got = pread(file_, words_.data(), std::min(bytes, sizeof(words_)), static_cast<off_t>(address));
    return {words_.data(), std::max<ssize_t>(got, 0) / sizeof(void*)};
  }

 private:
  int file_ = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
  std::array<const void*, 2048> words_ = {};
};

class Marking {
 public:
  explicit Marking(const detail::HeapWindows& windows) {
    detail::with_heap_locked([&] {
      const detail::HeapRecord& record = windows.record();
      blocks_.reserve(record.blocks().size());
      for (const auto& [address, block] : record.blocks().entries()) {
        if (address != 0)
          blocks_.push_back(
              {address, static_cast<std::size_t>(block.bytes), record.place_of(block), record.allocator_of(block)});
      }
    });
    std::ranges::sort(blocks_, {}, &Block::address);
    for (const Block& block : blocks_) {
      for (std::size_t page = 0; page <= std::min(block.bytes / page_size + 1, pages_.size()); ++page)
        pages_[(block.address / page_size + page) % pages_.size()] = true;
    }
  }

  // `from` is the place of the block that has the pointer, if a block has it.
  void mark(const void* pointer, Keeper keeper = Keeper::python, detail::HeapPlace from = 0) {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (!pages_[address / page_size % pages_.size()]) return;
    const auto next = std::ranges::upper_bound(blocks_, address, {}, &Block::address);
    if (next == blocks_.begin() || address - next[-1].address >= next[-1].bytes) return;
    Block& block = next[-1];
    // Bytes that were never written have old pointers to anywhere, so one lost block could seem to keep all its like.
    constexpr std::size_t longest_header = 64;
    if (block.place == from && address - block.address > longest_header) return;
    if (block.keeper == Keeper::nobody) unread_.push_back(&block);
    if (block.keeper != Keeper::c_code) block.keeper = keeper;
  }

  void refer_to(PyObject* object) {
    mark(object);
    if (PyObject_IS_GC(object)) referred_.insert(object), visit(object);
  }
  void visit(PyObject* object) {
    if (visited_.insert(object)) waiting_.push_back(object);
  }
  void read_objects() {
    while (!waiting_.empty()) {
      PyObject* object = waiting_.back();
      waiting_.pop_back();
      mark(object);
      for (const void* word :
           std::span(reinterpret_cast<void**>(object), Py_TYPE(object)->tp_basicsize / sizeof(void*)))
        mark(word);
      for_each_referent(object, Py_TYPE(object), [&](PyObject* item) { refer_to(item); });
    }
  }
  bool has_referrer(PyObject* object) { return referred_.contains(object); }
  // A lost tuple's own block says nothing of its line, but its items' do.
  void mark_as_lost(PyObject* object) {
    if (!is_reused(Py_TYPE(object))) return mark(object, Keeper::c_code);
    for_each_referent(object, Py_TYPE(object), [&](PyObject* item) {
      if (!is_reused(Py_TYPE(item))) mark(item, Keeper::c_code);
    });
  }

  std::map<detail::HeapPlace, Keeper> keepers() {
    OwnMemoryFile memory;
    if (!memory.is_open()) return {};
    while (!unread_.empty()) {
      const Block& block = *unread_.back();
      unread_.pop_back();
      if (block.allocator == Allocator::mapping) continue;
      for (const void* word : memory.words_at(block.address, block.bytes)) mark(word, Keeper::python, block.place);
    }
    std::map<detail::HeapPlace, std::array<std::size_t, 4>> bytes;
    for (Block& block : blocks_) {
      if (block.keeper == Keeper::nobody && block.allocator == Allocator::python_objects) {
        block.keeper = keeper_by_head(memory.words_at(block.address, std::min(block.bytes, 4 * sizeof(void*))));
      }
      bytes[block.place][static_cast<std::size_t>(block.keeper)] += block.bytes;
    }
    std::map<detail::HeapPlace, Keeper> found;
    for (const auto& [place, sums] : bytes) {
      // One line may make both objects that are kept and objects that are lost.
      const auto most = static_cast<Keeper>(std::ranges::max_element(sums) - sums.begin());
      const bool loses_some = 8 * sums[std::size_t(Keeper::c_code)] > sums[std::size_t(Keeper::python)];
      found[place] = most == Keeper::python && loses_some ? Keeper::c_code : most;
    }
    return found;
  }

 private:
  static constexpr std::size_t page_size = 4096;
  struct Block {
    std::uintptr_t address;
    std::size_t bytes;
    detail::HeapPlace place;
    Allocator allocator;
    Keeper keeper = Keeper::nobody;
  };

  Scratch scratch_;
  std::pmr::vector<Block> blocks_{&scratch_.pool};
  std::pmr::vector<bool> pages_ = std::pmr::vector<bool>(1 << 20, false, &scratch_.pool);  // that may have a block
  std::pmr::vector<Block*> unread_{&scratch_.pool};
  std::pmr::vector<PyObject*> waiting_{&scratch_.pool};
  AddressSet visited_{scratch_}, referred_{scratch_};
};

}  // namespace

std::map<detail::HeapPlace, Keeper> find_keepers(const detail::HeapWindows& windows, Host& host, nb::handle frames) {
  PyType_ClearCache();  // it keeps thousands of names that C code has looked up
  std::vector<nb::object> stacks = stack_of(current_frame()), variables;
  for (const nb::handle innermost : host.sources.attr("frames_of_other_threads")())
    std::ranges::copy(stack_of(innermost), std::back_inserter(stacks));
  for (const nb::handle frame : frames) stacks.push_back(nb::borrow(frame));
  for (const nb::object& frame : stacks) {
    const std::vector<nb::object> names = variable_names(code_of(frame));
    for (std::size_t i = 0; i < names.size(); ++i) variables.push_back(variable_of(frame, i, names[i]));
  }
  const nb::object get_objects = nb::module_::import_("gc").attr("get_objects");

  Marking marking(windows);
  marking.refer_to(PyImport_GetModuleDict());  // the list leaves out what gc.freeze() has set aside
  for (const nb::object& each : variables) {
    if (each.is_valid()) marking.refer_to(each.ptr());
  }
  std::vector<nb::object> bare_tensors;
  {
    // No Python code may run while this list lives, as in the walk.
    const nb::list all = nb::borrow<nb::list>(get_objects());
    for (const nb::handle each : all) {
      marking.visit(each.ptr());
      marking.read_objects();
    }
    for (const nb::handle each : all) {
      if (marking.has_referrer(each.ptr())) continue;
      host.is_tensor(each) ? bare_tensors.push_back(nb::borrow(each)) : marking.mark_as_lost(each.ptr());
    }
  }
  // One that a view or a graph shares is not lost: PyTorch keeps its object.
  for (const nb::object& tensor : bare_tensors) {
    if (!nb::cast<bool>(host.reader.attr("read_bare")(tensor)[0])) marking.mark_as_lost(tensor.ptr());
  }
  return marking.keepers();
}

}  // namespace tally::python
