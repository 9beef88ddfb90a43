// PyTorch issue 4865: every DataParallel step left 118 objects that only Python's cycle collector could free. They
// held no tensors. With reference counts alone, nothing ever frees them.
#include <fmt/format.h>

#include <functional>

#include "models.h"
#include "scenario.h"

namespace scenarios {
namespace {

// scatter and gather each walked their nested arguments with a local function that called itself. Python counts such
// a closure as 5 objects.
struct RecursiveClosure : Object {
  Ref<RecursiveClosure> self;

  Tensors operator()(const std::function<Tensors()>& at_tensors, int nesting = 1) const {
    return nesting > 0 ? (*self)(at_tensors, nesting - 1) : at_tensors();
  }
};

Ref<RecursiveClosure> recursive_closure() {
  Ref<RecursiveClosure> closure = make<RecursiveClosure>();
  closure->self = closure;  // THE FAULT: it owns itself
  return closure;
}

// Python 2's OrderedDict kept its keys in a circular list, with one more link as the root.
struct Link : Object {
  Ref<Link> next;
};

Ref<Link> ordered_dict(int entries) {
  Ref<Link> root = make<Link>(), last = root;
  for (int i = 0; i < entries; ++i) last = last->next = make<Link>();
  last->next = root;  // THE FAULT: the ring owns itself
  return root;
}

// Replicating a module copied its three dictionaries: parameters, buffers and children.
struct DictionaryCopier final : nn::Visitor {
  static void copy(nn::Module& original) {
    DictionaryCopier members;
    original.visit(members);
    for (const int entries : {members.parameters, members.buffers, members.children}) ordered_dict(entries);
  }
  void parameter(const std::string& /*name*/, Tensor& /*tensor*/) override { ++parameters; }
  void buffer(const std::string& /*name*/, Tensor& /*tensor*/) override { ++buffers; }
  void module(const std::string& /*name*/, nn::Module& child) override {
    ++children;
    copy(child);
  }

  int parameters = 0, buffers = 0, children = 0;
};

Tensor legacy_data_parallel(const MnistNet& net, const Tensor& batch, const std::vector<Device>& devices) {
  const Tensors parts = (*recursive_closure())([&] { return nn::scatter(batch, devices); });
  std::vector<MnistNet> replicas = nn::replicate(net, {devices.begin(), devices.begin() + std::ssize(parts)});
  for (MnistNet& replica : replicas) DictionaryCopier::copy(replica);
  const Tensors outputs = nn::parallel_apply(replicas, parts);
  return (*recursive_closure())([&] { return Tensors{nn::gather(outputs, devices[0])}; })[0];
}

data::Loader mnist_loader(const Run& run, data::Split split) {
  const Dims shape = {1, 28, 28};
  data::Images images =
      run.data.empty() ? data::generate_images(shape, 1024, run.seed, split) : data::load_mnist(run.data, split);
  if (images.shape != shape) {
    throw Error(fmt::format("[data-parallel] {}: expected images of 28 by 28, got {} by {}", images.source,
                            images.shape[1], images.shape[2]));
  }
  return data::Loader(std::move(images), {.batch_size = run.size(128, 32), .seed = run.seed, .device = run.device});
}

double accuracy(nn::Layer& net, data::Loader& loader) {
  const NoGrad no_grad;
  double right = 0;
  for (std::int64_t i = 0; i < loader.batches_per_epoch(); ++i) {
    const auto [images, labels] = loader.next();
    right += (net(images).argmax(1) == labels).sum().item();
  }
  return right / static_cast<double>(loader.images().size());
}

void train_mnist(Run& run) {
  data::Loader training = mnist_loader(run, data::Split::train), test = mnist_loader(run, data::Split::test);
  run.note("data: " + training.images().source);
  if (run.leaky) {
    run.note(
        fmt::format("2 closures, and the dictionaries of each replica ({}); the report's 118 counts 4 replicas and 5 "
                    "objects a closure",
                    run.replicas));
  }

  const std::vector<Device> devices = run.replica_devices();
  nn::DataParallel<MnistNet> net(MnistNet(run.size(32, 16)), devices);
  optim::Adam optimizer(net.parameters());

  while (run.next_step()) {
    const auto [images, labels] = training.next();
    optimizer.zero_grad();
    const Tensor scores = run.leaky ? legacy_data_parallel(net.module, images, devices) : net(images);
    const Tensor loss = cross_entropy(scores, labels);
    loss.backward();
    optimizer.step();
    run.log(loss);
  }
  const double right = accuracy(net, test);
  if (run.device.type() != DeviceType::meta) {
    run.note(fmt::format("test accuracy {:.2f}% on {} images", 100 * right, test.images().size()));
  }
}

}  // namespace

extern const Scenario data_parallel = {.name = "data-parallel", .script = train_mnist, .reads = "MNIST"};

}  // namespace scenarios
