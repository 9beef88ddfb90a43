// Four kinds of training, each written as a user would, with nothing but the library. Each must learn, and stay flat.
#include <cmath>

#include "tally/catch.h"
#include "tally/tally.h"

namespace tally::test {

TEST_CASE("A word language model learns, and stays flat", "[learning]") {
  manual_seed(0);
  constexpr std::int64_t words = 12, width = 16, batch = 8, length = 5;
  struct Model : nn::Module {
    nn::Embedding table{words, width};
    nn::Dropout drop{0.1};
    nn::LSTM lstm{width, width, {.num_layers = 2, .dropout = 0.1}};
    nn::Linear to_word{width, words};
    void visit(nn::Visitor& visitor) override {
      visitor.module("table", table);
      visitor.module("drop", drop);
      visitor.module("lstm", lstm);
      visitor.module("to_word", to_word);
    }
  } model;
  nn::init::uniform_(model.table.weight, -1, 1);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.03});

  // Each word comes twice, so the present word alone leaves an even chance, and a loss of log 2. Memory does better.
  const Tensor text = arange(words).unsqueeze(1).repeat({1, 2}).flatten().repeat({2});
  Tensor place = randint(0, 2 * words, {batch}), hidden, cell;
  double loss = 0;
  const auto step = [&] {
    const Tensor places = place + arange(length + 1).unsqueeze(1), window = text[places];
    place = where(places[-1] >= 2 * words, places[-1] - 2 * words, places[-1]);
    const nn::LSTMOutput out = model.lstm(model.drop(model.table(window.slice(0, 0, length))), hidden, cell);
    hidden = out.hidden.detach();
    cell = out.cell.detach();
    const Tensor scores = model.to_word(model.drop(out.output));
    const Tensor error = cross_entropy(scores.flatten(0, 1), window.slice(0, 1, length + 1).flatten());
    optimizer.zero_grad();
    error.backward();
    nn::clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
    loss = error.item();
  };

  step();
  CHECK(loss > 0.9 * std::log(words));
  for (int i = 0; i < 90; ++i) step();
  CHECK_NO_GROWTH(step);
  CHECK(loss < std::log(2) / 2);
}

TEST_CASE("A GAN with a gradient penalty learns, and stays flat", "[learning]") {
  manual_seed(0);
  constexpr std::int64_t batch = 64;
  nn::Sequential generator(nn::Linear(2, 16), nn::SiLU(), nn::Linear(16, 2));
  nn::Sequential critic(nn::Linear(2, 32), nn::LeakyReLU(0.2), nn::Linear(32, 1));
  critic.apply([](nn::Module& module) {
    if (auto* layer = dynamic_cast<nn::Linear*>(&module)) nn::init::xavier_normal_(layer->weight);
  });
  optim::RMSprop generator_optimizer(generator.parameters(), {.lr = 0.005});
  optim::RMSprop critic_optimizer(critic.parameters(), {.lr = 0.02});
  optim::CosineAnnealingLR schedule(generator_optimizer, 260);

  const Tensor centre = from_vector({2, -1}, {2});
  const auto step = [&] {
    const Tensor real = centre + 0.5 * randn({batch, 2}), fake = generator(randn({batch, 2}));
    const Tensor share = rand({batch, 1}), yes = ones({batch, 1}), no = zeros({batch, 1});
    const Tensor between = (share * real + (1 - share) * fake.detach()).requires_grad_();
    const Tensor slope = grad({critic(between).sum()}, {between}, {.create_graph = true})[0];
    critic_optimizer.zero_grad();
    (binary_cross_entropy_with_logits(critic(real), yes) + binary_cross_entropy_with_logits(critic(fake.detach()), no) +
     0.1 * slope.norm(2, {1}).square().mean())
        .backward();
    critic_optimizer.step();

    generator_optimizer.zero_grad();
    binary_cross_entropy_with_logits(critic(fake), yes).backward();
    generator_optimizer.step();
    schedule.step();
  };

  CHECK((generator(randn({1000, 2})).mean(0) - centre).norm().item() > 1.5);
  for (int i = 0; i < 230; ++i) step();
  CHECK_NO_GROWTH(step);
  const Tensor made = generator(randn({1000, 2}));
  CHECK((made.mean(0) - centre).norm().item() < 0.3);
  CHECK((made.std(0) - 0.5).abs().max().item() < 0.25);
}

TEST_CASE("A variational autoencoder learns, and stays flat", "[learning]") {
  manual_seed(0);
  constexpr std::int64_t pixels = 32, latent = 2, batch = 32;
  nn::Sequential vae(nn::Sequential(nn::Linear(pixels, 16), nn::GELU(), nn::Linear(16, 2 * latent)),
                     nn::Sequential(nn::Linear(latent, 16), nn::GELU(), nn::Linear(16, pixels), nn::Sigmoid()));
  optim::Adam optimizer(vae.parameters(), {.lr = 0.02});

  const Tensor pictures = (rand({4, pixels}) > 0.5).to(DType::f32);
  double loss = 0;
  const auto step = [&] {
    const Tensor x = pictures[randint(0, 4, {batch})];
    const Tensors code = vae[0](x).chunk(2, 1);
    const Tensor &mean = code[0], &log_variance = code[1];
    const Tensor rebuilt = vae[1](mean + randn_like(mean) * exp(log_variance / 2));
    const Tensor divergence = (mean.square() + exp(log_variance) - 1 - log_variance).sum() / 2;
    const Tensor error = (binary_cross_entropy(rebuilt, x, {.reduction = Reduction::sum}) + divergence) / batch;
    optimizer.zero_grad();
    error.backward();
    optimizer.step();
    loss = error.item();
  };

  for (int i = 0; i < 120; ++i) step();
  CHECK_NO_GROWTH(step);
  // The least that a decoder could lose if it ignored the code.
  const Tensor average = pictures.mean(0).expand({4, pixels});
  CHECK(loss < binary_cross_entropy(average, pictures).item() * pixels / 2);
}

TEST_CASE("An actor-critic learns, and stays flat", "[learning]") {
  manual_seed(0);
  // Walkers start in the middle of a corridor, and earn 1 for each move that ends at its right end.
  constexpr std::int64_t cells = 5, walkers = 16, moves = 4;
  nn::Sequential net(nn::Embedding(cells, 8), nn::LayerNorm(8), nn::Linear(8, 3));  // left, right, and the value
  optim::Adadelta optimizer(net.parameters(), {.eps = 1e-4});

  double earned = 0;
  const auto step = [&] {
    Tensor place = full({walkers}, cells / 2, {.dtype = DType::i64});
    Tensors log_chances, values, rewards;
    for (int move = 0; move < moves; ++move) {
      const Tensor out = net(place), chances = softmax(out.slice(1, 0, 2), 1), action = chances.multinomial(1);
      place = minimum(maximum(place + 2 * action.view_as(place) - 1, 0), cells - 1);
      log_chances.push_back(log(chances.gather(1, action)).view_as(place));
      values.push_back(out.select(1, 2));
      rewards.push_back((place == cells - 1).to(DType::f32));
    }
    const Tensor reward = stack(rewards), value = stack(values);
    const Tensor to_come = reward.sum(0) - reward.cumsum(0) + reward;
    optimizer.zero_grad();
    (smooth_l1_loss(value, to_come) - (stack(log_chances) * (to_come - value.detach())).mean()).backward();
    optimizer.step();
    earned = to_come[0].mean().item();
  };

  step();
  CHECK(earned < 1.5);
  for (int i = 0; i < 40; ++i) step();
  CHECK_NO_GROWTH(step);
  CHECK(earned > 2.7);  // of 3
}

}  // namespace tally::test
