// Noticing a write that went to a copy of some rows, and was meant for the tensor.
#include "tally/engine/tensor/impl.h"

namespace tally::detail {

Tensor Indices::watch(Tensor copy) const {
  // With no values there is nothing to lose, and no kernel whose reading would show.
  if (copy.numel() == 0 || copy.device().type() == DeviceType::meta) return copy;
  const Storage& storage = *impl(copy).storage;
  storage.is_unread = true;
  copy_ = storage.serial();
  return copy;
}

Indices::~Indices() noexcept(false) {
  if (copy_ == 0 || copy_ != Storage::last_lost_write || std::uncaught_exceptions() > exceptions_) return;
  fail("index",
       "expected a use for the copy that x[indices], x[mask], index_select or gather gives, got only a write to it, "
       "which does not reach x. Write with x.index_put_(indices, values), as in x.index_put_(i, x[i] + 1) or "
       "x.index_put_(mask, 0), or with index_copy_ or scatter_");
}

}  // namespace tally::detail
