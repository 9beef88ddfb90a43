#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <typeinfo>

namespace tally {

class Object;

namespace detail {
class Handle;
class Registry;

struct Notes {
  std::atomic<std::uint32_t> first{0}, second{0};
};

// A pointer that leak checkers cannot follow. To them, everything on the list of live objects would look reachable.
class HiddenPointer {
 public:
  constexpr HiddenPointer() = default;
  HiddenPointer(Object* object) : bits_(-reinterpret_cast<std::uintptr_t>(object)) {}
  operator Object*() const { return reinterpret_cast<Object*>(-bits_); }  // NOLINT(performance-no-int-to-ptr)
  Object* operator->() const { return *this; }

 private:
  std::uintptr_t bits_ = 0;
};

}  // namespace detail

// What the ledger counts an object as.
enum class ObjectKind : std::uint8_t { tensor, storage, node, hook, user };

namespace detail {
// Reports trust an object's kind, so only the engine's own classes name one.
struct EngineKind {
  ObjectKind kind;
};

// As it is written in C++.
std::string type_name(const std::type_info& type);
}  // namespace detail

// Receives what an object owns, as a Ref<T> or a Tensor's ref(), each with a word for the role it plays.
class EdgeVisitor {
 public:
  virtual void operator()(const detail::Handle& ref, const char* label) = 0;

 protected:
  ~EdgeVisitor() = default;
};

// The base of everything that a Ref can own. Create one with make<T>().
class Object {
 public:
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  // The ledger counts objects, so a growth check leaves their blocks out of the heap.
  static void* operator new(std::size_t bytes);
  static void* operator new(std::size_t bytes, std::align_val_t alignment);
  static void operator delete(void* object) noexcept;
  static void operator delete(void* object, std::align_val_t alignment) noexcept;

  // Override this to list the Refs that live outside the object's own bytes, such as those in a member map.
  // List the Refs themselves, and not copies.
  virtual void list_edges(EdgeVisitor& /*visit*/) const {}
  // A few words for reports: the type's name, unless overridden.
  virtual std::string describe() const;

  ObjectKind kind() const { return kind_; }
  int use_count() const { return count_.load(std::memory_order_acquire); }
  // Objects are numbered from 1 in order of birth.
  std::uint64_t serial() const { return serial_; }

 protected:
  Object() = default;
  explicit Object(detail::EngineKind engine) : kind_(engine.kind) {}

 private:
  friend class detail::Handle;
  friend class detail::Registry;

  std::atomic<std::int32_t> count_{1};
  ObjectKind kind_ = ObjectKind::user;
  mutable std::atomic<std::uint8_t> flags_{0};  // the observer's, as are the notes
  std::uint32_t size_ = 0;
  mutable detail::Notes notes_;
  std::uint64_t serial_ = 0;
  detail::HiddenPointer older_;  // the registry's list of live objects
  detail::HiddenPointer newer_;
};

}  // namespace tally
