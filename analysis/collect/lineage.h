// Tensors that swell, as in `all = cat({all, y})`. Such a tensor is new at every step, like a batch that gets longer.
// Unlike a batch, it is computed from a smaller one that an earlier step made at the same place.
#pragma once

#include <array>
#include <optional>

#include "tally/analysis/collect/notes.h"
#include "tally/analysis/growth/census.h"
#include "tally/engine/tensor/storage.h"

namespace tally::detail {

// A storage of an earlier step from which another was computed, by way of nothing smaller.
struct Ancestor {
  const Storage* storage = nullptr;  // never read through, since it may be dead
  std::int64_t bytes = 0;
  std::int64_t first_bytes = 0;       // of the first storage in its line
  std::array<StackId, 2> sites = {};  // that made it and its own ancestor, since two branches may take turns
  StackId family = 0;                 // the site that the whole line is counted under
  StackId holder = 0;                 // that carried it into this step
};

// The caller locks it.
class Lineages {
 public:
  // What a storage hands down to those that are computed from all of it.
  Ancestor of_earlier_step(const Storage& storage, StackId holder) const;
  Ancestor of_this_step(const Storage& storage) const;

  void derive(const Storage& storage, const Ancestor& ancestor);
  void forget(const Storage& storage);

  // The site that it is counted under, if it swells.
  std::optional<StackId> family_of(const Storage& storage) const;
  // By family, the bytes that the newest storage of each line has gained over the first.
  const Vector<Census::Swelling>& gains() const { return gains_; }

 private:
  struct Lineage {
    Ancestor ancestor;
    bool swells = false;
    std::int64_t counted = 0;  // in gains_
  };
  void count(Lineage& lineage, std::int64_t bytes);

  Table<const Storage*, Lineage> lineages_;
  Vector<Census::Swelling> gains_;
};

}  // namespace tally::detail
