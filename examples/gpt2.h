// GPT-2, with the member names of its published weights.
#pragma once

#include <tally/tally.h>

#include <stdexcept>

namespace tally::examples {

// The defaults are distilgpt2's.
struct Gpt2Options {
  std::int64_t vocabulary = 50257;
  std::int64_t positions = 1024;
  std::int64_t width = 768;
  std::int64_t heads = 12;
  std::int64_t layers = 6;
  double dropout = 0.1;
};

// The keys and values of the tokens so far, in one block. All its room is taken at the start, so it never grows.
struct KeyValueCache {
  Tensor room;  // [2, batch, heads, capacity, width / heads]
  std::int64_t length = 0;

  // Adds those of new tokens, and returns all.
  Tensor extend(const Tensor& fresh) {
    const std::int64_t end = length + fresh.size(3);
    if (end > room.size(3)) throw std::length_error("the key-value cache is full");
    room.slice_scatter_(fresh, 3, length, end);  // the leak, in grad mode
    length = end;
    return room.slice(3, 0, end);
  }
};

struct Gpt2Block : nn::Module {
  std::int64_t heads;
  nn::LayerNorm ln_1, ln_2;
  nn::Linear to_qkv, from_heads, widen, narrow;
  nn::Dropout drop;

  explicit Gpt2Block(const Gpt2Options& o)
      : heads(o.heads),
        ln_1(o.width),
        ln_2(o.width),
        to_qkv(o.width, 3 * o.width),
        from_heads(o.width, o.width),
        widen(o.width, 4 * o.width),
        narrow(4 * o.width, o.width),
        drop(o.dropout) {}

  // `x` is [batch, length, width].
  Tensor operator()(Tensor x, KeyValueCache* cache = nullptr) {
    x = x + drop(attend(ln_1(x), cache));
    return x + drop(narrow(gelu(widen(ln_2(x)), {.approximate = GeluApproximation::tanh})));
  }

  Tensor attend(const Tensor& x, KeyValueCache* cache) {
    const std::int64_t length = x.size(1), past = cache ? cache->length : 0;
    const Tensor qkv = to_qkv(x).view({x.size(0), length, 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const Tensor kv = cache ? cache->extend(qkv.slice(0, 1, 3)) : qkv.slice(0, 1, 3);
    // is_causal counts from the first key, so new tokens after cached ones need a mask of their own.
    const Tensor mask = past == 0 ? Tensor() : ones({length, past + length}, x.options()).tril(past) > 0;
    const Tensor mixed = scaled_dot_product_attention(
        qkv[0], kv[0], kv[1], {.attn_mask = mask, .dropout_p = is_training() ? drop.p : 0, .is_causal = past == 0});
    return from_heads(mixed.transpose(1, 2).reshape(x.sizes()));
  }

  void visit(nn::Visitor& visitor) override {
    visitor.module("ln_1", ln_1);
    visitor.module("attn.c_attn", to_qkv);
    visitor.module("attn.c_proj", from_heads);
    visitor.module("ln_2", ln_2);
    visitor.module("mlp.c_fc", widen);
    visitor.module("mlp.c_proj", narrow);
    visitor.module("drop", drop);
  }
};

struct Gpt2 : nn::Module {
  using Caches = std::vector<KeyValueCache>;

  Gpt2Options options;
  nn::Embedding wte, wpe;
  nn::Dropout drop;
  nn::ModuleList<Gpt2Block> blocks;
  nn::LayerNorm ln_f;
  bool checkpointed = false;  // whether each block runs again in backward, and saves only its input

  explicit Gpt2(const Gpt2Options& o = {})
      : options(o), wte(o.vocabulary, o.width), wpe(o.positions, o.width), drop(o.dropout), ln_f(o.width) {
    for (const Tensor& table : {wte.weight, wpe.weight}) nn::init::normal_(table, 0, 0.02);
    for (std::int64_t i = 0; i < o.layers; ++i) blocks.push_back(Gpt2Block(o));
  }

  // From token ids [batch, length] to logits [batch, length, vocabulary]. With caches, the ids continue those in them.
  Tensor operator()(const Tensor& ids, Caches* caches = nullptr) {
    const std::int64_t past = caches ? caches->front().length : 0;
    const Tensor positions = arange(past, past + ids.size(1), 1, {.device = ids.device()});
    return linear(ln_f(run_blocks(drop(wte(ids) + wpe(positions)), caches)), wte.weight);
  }

  Tensor run_blocks(Tensor x, Caches* caches = nullptr) {
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      if (checkpointed && !caches) {
        x = checkpoint(std::ref(blocks[i]), x);
      } else {
        x = blocks[i](std::move(x), caches ? &(*caches)[i] : nullptr);
      }
    }
    return x;
  }

  Caches make_caches(std::int64_t batch, std::int64_t capacity) const {
    Caches caches(blocks.size());
    for (KeyValueCache& cache : caches) {
      cache.room = zeros({2, batch, options.heads, capacity, options.width / options.heads}, wte.weight.options());
    }
    return caches;
  }

  void visit(nn::Visitor& visitor) override {
    visitor.module("wte", wte);
    visitor.module("wpe", wpe);
    visitor.module("drop", drop);
    visitor.module("h", blocks);
    visitor.module("ln_f", ln_f);
  }
};

// Reads the published weights of any size of GPT-2.
inline Gpt2 load_gpt2(const std::string& path) {
  nn::StateDict state;
  for (const auto& [stored, tensor] : load_safetensors(path)) {
    const std::string name = stored.starts_with("transformer.") ? stored.substr(stored.find('.') + 1) : stored;
    // The causal masks are no weights, and the output layer is the word table again.
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name == "lm_head.weight") continue;
    state[name] = name.starts_with("h.") && tensor.dim() == 2 ? tensor.t() : tensor;  // stored as [in, out]
  }
  Gpt2Options options = {.layers = 0};
  while (state.contains("h." + std::to_string(options.layers) + ".ln_1.weight")) ++options.layers;
  if (options.layers == 0 || !state.contains("wte.weight") || !state.contains("wpe.weight")) {
    throw std::runtime_error(path + " does not hold the weights of a GPT-2");
  }
  constexpr std::int64_t head_width = 64;  // in every published size
  options.vocabulary = state.at("wte.weight").size(0);
  options.positions = state.at("wpe.weight").size(0);
  options.width = state.at("wte.weight").size(1);
  options.heads = options.width / head_width;
  if (options.heads == 0 || options.width % head_width != 0) {
    throw std::runtime_error(path + ": expected a GPT-2 with heads of 64, got a width of " +
                             std::to_string(options.width));
  }

  Gpt2 model(options);
  model.load_state_dict(state);
  return model;
}

}  // namespace tally::examples
