// Python's pickle format, protocols 2 to 5, as far as it describes data. A pickle is a program for a stack machine,
// and can run code only by naming a global or calling one. Those opcodes are refused.
#include <algorithm>
#include <bit>
#include <optional>

#include "tally/analysis/snapshot/document.h"

namespace tally::detail::snapshots {
namespace {

// clang-format off
enum Opcode : std::uint8_t {
  PROTO = 0x80, FRAME = 0x95, STOP = '.', MARK = '(', POP = '0', POP_MARK = '1', DUP = '2',
  NONE = 'N', NEWTRUE = 0x88, NEWFALSE = 0x89, BININT = 'J', BININT1 = 'K', BININT2 = 'M', LONG1 = 0x8a, LONG4 = 0x8b,
  BINFLOAT = 'G', SHORT_BINUNICODE = 0x8c, BINUNICODE = 'X', BINUNICODE8 = 0x8d, SHORT_BINSTRING = 'U', BINSTRING = 'T',
  SHORT_BINBYTES = 'C', BINBYTES = 'B', BINBYTES8 = 0x8e, BYTEARRAY8 = 0x96,
  EMPTY_LIST = ']', LIST = 'l', APPEND = 'a', APPENDS = 'e', EMPTY_SET = 0x8f, ADDITEMS = 0x90, FROZENSET = 0x91,
  EMPTY_TUPLE = ')', TUPLE = 't', TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87,
  EMPTY_DICT = '}', DICT = 'd', SETITEM = 's', SETITEMS = 'u',
  MEMOIZE = 0x94, BINPUT = 'q', LONG_BINPUT = 'r', BINGET = 'h', LONG_BINGET = 'j',
  GLOBAL = 'c', STACK_GLOBAL = 0x93, INST = 'i', OBJ = 'o', REDUCE = 'R', BUILD = 'b', NEWOBJ = 0x81, NEWOBJ_EX = 0x92,
  EXT1 = 0x82, EXT2 = 0x83, EXT4 = 0x84, PERSID = 'P', BINPERSID = 'Q',
};
// clang-format on

constexpr std::size_t batch = 1000;  // as in Python, which keeps the machine's stack low
constexpr std::size_t highest_stack = 1 << 20;

class Unpickler {
 public:
  Unpickler(Input& input, Document& document) : input_(input), document_(document) {}

  Value run() {
    for (;;) {
      input_.start_token();
      const std::uint8_t opcode = input_.next();
      if (opcode == STOP) return top(1)[0];
      execute(opcode);
      if (stack_.size() > highest_stack || std::ssize(marks_) > document_.limits.nesting) document_.refuse_nesting();
    }
  }

 private:
  void execute(std::uint8_t opcode) {
    switch (opcode) {
      case PROTO:
        if (const int protocol = input_.next(); protocol < 2 || protocol > 5) {
          refuse("expected pickle protocol 2 to 5, got {}", protocol);
        }
        return;
      case FRAME: return void(unsigned_of(8));
      case MARK: return marks_.push_back(stack_.size());
      case POP: return drop(top(1));
      case POP_MARK: return drop(marked());
      case DUP: return push(top(1)[0]);

      case NONE: return push({});
      case NEWTRUE:
      case NEWFALSE: return push(document_.number(opcode == NEWTRUE));
      case BININT1: return push(document_.number(unsigned_of(1)));
      case BININT2: return push(document_.number(unsigned_of(2)));
      case BININT: return push_signed(4);
      case LONG1: return push_signed(unsigned_of(1));
      case LONG4: return push_signed(unsigned_of(4));
      case BINFLOAT: return push(document_.real(std::bit_cast<double>(__builtin_bswap64(unsigned_of(8)))));
      case SHORT_BINUNICODE:
      case SHORT_BINSTRING:
      case SHORT_BINBYTES: return push_string(unsigned_of(1));
      case BINUNICODE:
      case BINSTRING:
      case BINBYTES: return push_string(unsigned_of(4));
      case BINUNICODE8:
      case BINBYTES8:
      case BYTEARRAY8: return push_string(unsigned_of(8));

      case EMPTY_LIST:
      case EMPTY_TUPLE:
      case EMPTY_SET: return gather(Type::list, top(0));
      case TUPLE1:
      case TUPLE2:
      case TUPLE3: return gather(Type::list, top(opcode - TUPLE1 + 1));
      case LIST:
      case TUPLE:
      case FROZENSET: return gather(Type::list, marked());
      case APPEND: return extend(Type::list, top(1));
      case APPENDS:
      case ADDITEMS: return extend(Type::list, marked());
      case EMPTY_DICT: return gather(Type::dict, top(0));
      case DICT: return gather(Type::dict, marked());
      case SETITEM: return extend(Type::dict, top(2));
      case SETITEMS: return extend(Type::dict, marked());

      case MEMOIZE: return remember(memo_.size());
      case BINPUT: return remember(unsigned_of(1));
      case LONG_BINPUT: return remember(unsigned_of(4));
      case BINGET: return recall(unsigned_of(1));
      case LONG_BINGET: return recall(unsigned_of(4));

      case GLOBAL:
      case INST: {
        const std::string module = line();
        refuse_global(module + "." + line());
      }
      case STACK_GLOBAL: {
        const std::span<const Value> name = top(2);
        require(name[0].type() == Type::string && name[1].type() == Type::string, "a global without a name");
        refuse_global(document_.string_of(name[0]) + "." + document_.string_of(name[1]));
      }
      default:
        for (const Opcode call : {OBJ, REDUCE, BUILD, NEWOBJ, NEWOBJ_EX, EXT1, EXT2, EXT4, PERSID, BINPERSID}) {
          if (opcode == call) refuse("expected a pickle of plain data, got one that calls code; nothing was executed");
        }
        refuse("expected a pickle opcode for data at byte {}, got {:#04x}; the file is damaged", input_.position() - 1,
               opcode);
    }
  }

  [[noreturn]] static void refuse_global(const std::string& name) {
    const bool model = name.starts_with("torch.") || name == "collections.OrderedDict";
    refuse("expected a pickle of plain data, got {} that names the global {}; nothing was executed",
           model ? "what looks like a model checkpoint, one" : "one", legible(name));
  }

  void require(bool sound, const char* fault) const {
    if (!sound) refuse("expected a sound pickle, got {} before byte {}; the file is damaged", fault, input_.position());
  }

  std::uint64_t unsigned_of(std::uint64_t bytes) {
    std::uint64_t number = 0;
    for (std::uint64_t i = 0; i < bytes; ++i) number |= std::uint64_t{input_.next()} << (8 * i);
    return number;
  }

  std::string line() {
    std::string line;
    for (char c = 0; line.size() < 100 && (c = static_cast<char>(input_.next())) != '\n';) line += c;
    return line;
  }

  void push(Value value) { stack_.push_back(value); }

  void push_signed(std::uint64_t bytes) {
    std::uint64_t number = unsigned_of(std::min<std::uint64_t>(bytes, 8));
    if (bytes > 0 && bytes < 8 && number >> (8 * bytes - 1)) number |= ~std::uint64_t{0} << (8 * bytes);
    bool fits = true;
    for (std::uint64_t i = 8; i < bytes; ++i) fits &= input_.next() == 0;
    push(fits ? document_.number(number) : Value(Type::fraction));
  }

  // Byte by byte, so that a length that lies costs no memory.
  void push_string(std::uint64_t bytes) {
    std::string string;
    for (std::uint64_t i = 0; i < bytes; ++i) {
      const auto c = static_cast<char>(input_.next());
      if (i < Document::longest_string) string += c;
    }
    push(document_.string(string));
  }

  std::span<const Value> top(std::size_t count) const {
    require(stack_.size() >= count + (marks_.empty() ? 0 : marks_.back()), "an opcode without its operands");
    return std::span(stack_).last(count);
  }

  std::span<const Value> marked() {
    require(!marks_.empty(), "an opcode without its mark");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return std::span(stack_).subspan(mark);
  }

  void drop(std::span<const Value> items) { stack_.resize(stack_.size() - items.size()); }

  void gather(Type type, std::span<const Value> items) {
    require(type == Type::list || items.size() % 2 == 0, "a key without a value");
    const Value container = document_.container(type, items);
    drop(items);
    push(container);
  }

  void extend(Type type, std::span<const Value> items) {
    const Value container = top(items.size() + 1)[0];
    require(container.type() == type && (type == Type::list || items.size() % 2 == 0), "items that fit no container");
    document_.append(container, items);
    drop(items);
  }

  void remember(std::size_t slot) {
    require(slot < memo_.size() + 256, "a memo slot out of order");
    while (memo_.size() <= slot) {
      document_.spend(sizeof(memo_[0]));
      memo_.emplace_back();
    }
    memo_[slot] = top(1)[0];
  }

  void recall(std::size_t slot) {
    require(slot < memo_.size() && memo_[slot], "a reference to nothing");
    push(memo_[slot].value_or(Value()));
  }

  Input& input_;
  Document& document_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::deque<std::optional<Value>> memo_;
};

// Uses only opcodes that PyTorch's own files have, since its web viewer reads few others.
class Pickler {
 public:
  explicit Pickler(const Document& document) : document_(document) {}

  std::string run(Value root) {
    put(PROTO, 4, 1);
    write(root);
    put(STOP);
    return std::move(out_);
  }

 private:
  void put(Opcode opcode, std::uint64_t argument = 0, int bytes = 0) {
    out_ += static_cast<char>(opcode);
    for (int i = 0; i < bytes; ++i) out_ += static_cast<char>(argument >> (8 * i));
  }

  void write(Value value) {
    if (value.is_number()) {
      const std::uint64_t number = document_.number_of(value);
      if (number >> 31 == 0) return number < 256 ? put(BININT1, number, 1) : put(BININT, number, 4);
      const int bytes = static_cast<int>(std::bit_width(number)) / 8 + 1;  // with room for the sign
      put(LONG1, bytes, 1);
      for (int i = 0; i < bytes; ++i) out_ += static_cast<char>(i < 8 ? number >> (8 * i) : 0);
      return;
    }
    std::vector<std::uint32_t>& slots = value.is_container() ? container_slots_ : string_slots_;
    if (slots.size() <= value.index()) slots.resize(value.index() + 1);
    if (const std::uint32_t slot = slots[value.index()]) {
      return slot <= 256 ? put(BINGET, slot - 1, 1) : put(LONG_BINGET, slot - 1, 4);
    }
    slots[value.index()] = ++slots_used_;
    if (!value.is_container()) {
      put(BINUNICODE, document_.string_of(value).size(), 4);
      out_ += document_.string_of(value);
      return put(MEMOIZE);
    }
    put(value.type() == Type::dict ? EMPTY_DICT : EMPTY_LIST);
    put(MEMOIZE);
    const std::span<const Value> items = document_.items_of(value);
    for (std::size_t first = 0; first < items.size(); first += batch) {
      put(MARK);
      for (const Value item : items.subspan(first, std::min(batch, items.size() - first))) write(item);
      put(value.type() == Type::dict ? SETITEMS : APPENDS);
    }
  }

  const Document& document_;
  std::string out_;
  std::vector<std::uint32_t> string_slots_, container_slots_;  // in the memo, counted from 1
  std::uint32_t slots_used_ = 0;
};

}  // namespace

Value parse_pickle(Input& input, Document& document) { return Unpickler(input, document).run(); }
std::string to_pickle(const Document& document, Value root) { return Pickler(document).run(root); }

}  // namespace tally::detail::snapshots
