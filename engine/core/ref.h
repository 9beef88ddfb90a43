// The one counted pointer. Tensors, storages, graph nodes, hooks and users' own objects all live behind it.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "tally/engine/core/object.h"
#include "tally/engine/core/observer.h"
#include "tally/engine/core/registry.h"

namespace tally {
namespace detail {

// A Ref without its type, which is how observers and edge lists see it.
class Handle {
 public:
  Handle() noexcept = default;
  Handle(const Handle& other) noexcept : object_(share(other.object_)) {
    if (object_) announce(nullptr, &other, false);
  }
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {
    if (object_) announce(nullptr, &other, true);
  }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): the new reference is taken before the old one is dropped
  Handle& operator=(const Handle& other) noexcept {
    assign(share(other.object_), &other, false);
    return *this;
  }
  Handle& operator=(Handle&& other) noexcept {
    assign(std::exchange(other.object_, nullptr), &other, true);
    return *this;
  }
  ~Handle() {
    if (!object_) return;
    if (Observer* watcher = observer()) watcher->handle_destroyed(*this);
    drop(object_);
  }

  Object* object() const noexcept { return object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  int use_count() const noexcept { return object_ ? object_->use_count() : 0; }

 protected:
  explicit Handle(Object* owned) noexcept : object_(owned) { announce(nullptr, nullptr, false); }

  static Object* share(Object* object) noexcept {
    if (object) object->count_.fetch_add(1, std::memory_order_relaxed);
    return object;
  }
  void assign(Object* owned, const Handle* source, bool moved) noexcept {
    Object* old = std::exchange(object_, owned);
    if (old || owned) announce(old, source, moved);
    drop(old);  // last, because it may free the object that this handle lives in
  }
  Object* give_up() noexcept {
    if (Observer* watcher = observer(); watcher && object_) watcher->handle_released(*this);
    Object* object = std::exchange(object_, nullptr);
    announce(object, nullptr, false);
    return object;
  }

 private:
  static void drop(Object* object) noexcept {
    if (object && object->count_.fetch_sub(1, std::memory_order_acq_rel) == 1) Registry::destroy(object);
  }
  void announce(const Object* old, const Handle* source, bool moved) const noexcept {
    if (Observer* watcher = observer()) watcher->handle_set(*this, old, source, moved);
  }

  Object* object_ = nullptr;
};

}  // namespace detail

// Shares ownership of an Object. The count is atomic; as with shared_ptr, one Ref is not for two threads to write.
template <class T>
class Ref : public detail::Handle {
 public:
  Ref() noexcept = default;
  Ref(std::nullptr_t) noexcept {}
  // One more reference to an object that make<T>() created, such as `this`.
  explicit Ref(T* object) noexcept : Handle(share(object)) {}
  template <class U>
  requires(!std::same_as<U, T> && std::derived_from<U, T>) Ref(Ref<U> other)
  noexcept : Handle(std::move(other)) {}

  T* get() const noexcept { return static_cast<T*>(object()); }
  T* operator->() const noexcept { return get(); }
  T& operator*() const noexcept { return *get(); }
  void reset() noexcept { assign(nullptr, nullptr, false); }

  // For C interfaces: release() hands the reference to a raw pointer, which leaks unless adopt() takes it back.
  [[nodiscard]] T* release() noexcept { return static_cast<T*>(give_up()); }
  static Ref adopt(T* object) noexcept { return Ref(Adopt(), object); }

  friend bool operator==(const Ref& a, const Ref& b) noexcept { return a.object() == b.object(); }

 private:
  struct Adopt {};
  Ref(Adopt /*tag*/, T* object) noexcept : Handle(object) {}
};

template <std::derived_from<Object> T, class... Args>
Ref<T> make(Args&&... args) {
  T* object = new T(std::forward<Args>(args)...);
  detail::Registry::enrol(*object, sizeof(T));
  return Ref<T>::adopt(object);
}

}  // namespace tally
