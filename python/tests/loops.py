"""Each cause, each kind of step and each way of naming a holder. `-` lines are the leak's, and `+` lines its twin's."""

from typing import NamedTuple


class Leak(NamedTuple):
    cause: str
    holder: str
    diff: str
    verdict: str = "grows"


# fmt: off
LEAKS = {
    "global total": Leak("history", "total", """
 total = torch.zeros(())
 for x, y in batches:
-    total += train(x, y)  # stored
+    total += train(x, y).detach()
"""),
    "state of parameters that were replaced": Leak("kept-tensors", "adam.state", """
 points = nn.Parameter(torch.randn(2000, 3))
 adam = torch.optim.Adam([points])
 for _ in batches:
     points.square().mean().backward()
-    adam.step()  # stored
+    adam.step()
+    del adam.state[points]
     points = adam.param_groups[0]["params"][0] = nn.Parameter(points.detach().flip(0))
"""),
    "cached property": Leak("kept-tensors", "Page.features", """
 class Page:
-    @functools.cached_property
+    @property
-    def features(self):  # stored
+    def features(self):
         return torch.ones(256, 16)
 pages = [Page() for _ in range(1000)]
 for page in pages[:80]:
     model(page.features).mean().backward()
"""),
    "local of a function": Leak("history", "smoothed", """
 def fit():
     smoothed = 0.0
     for x, y in batches:
         loss = train(x, y)
-        smoothed = 0.98 * smoothed + 0.02 * loss  # stored
+        smoothed = 0.98 * smoothed + 0.02 * loss.item()
 fit()
"""),
    "attribute of a module": Leak("history", "encoder_hidden", """
 class Reader(nn.Module):
     def __init__(self):
         super().__init__()
         self.cell, self.encoder_hidden = nn.RNNCell(16, 8), None
     def forward(self, x):
         hidden = self.cell(x, self.encoder_hidden)
-        self.encoder_hidden = hidden  # stored
+        self.encoder_hidden = hidden.detach()
         return hidden.sum()
 reader = Reader()
 for x, _ in batches:
     reader(x).backward(retain_graph=True)
"""),
    "state that is handed on after the backward": Leak("history", "state", """
 cell, state = nn.GRUCell(16, 8), None
 for x, _ in batches:
     following = cell(x, state)
     following.sum().backward(retain_graph=True)
-    state = following  # stored
+    state = following.detach()
"""),
    "state with an alias that only the loss reads": Leak("history", "state", """
 class Reader(nn.Module):
     def __init__(self):
         super().__init__()
         self.cell, self.state = nn.GRUCell(16, 8), None
     def forward(self, x):
         return self.cell(x, self.state)
 reader = Reader()
 for x, _ in batches:
     features = reader(x)
     out = features
     loss = out.square().sum()
     loss.backward(retain_graph=True)
-    reader.state = features  # stored
+    reader.state = features.detach()
"""),
    "tuple of states": Leak("history", "state", """
 lstm, state = nn.LSTMCell(16, 8), None
 for x, _ in batches:
     state = lstm(x, state)  # stored
     state[0].sum().backward(retain_graph=True)
+    state = tuple(part.detach() for part in state)
"""),
    "list of states": Leak("history", "states", """
 cells, states = [nn.GRUCell(16, 16) for _ in range(4)], [None] * 4
 for x, _ in batches:
     for layer, cell in enumerate(cells):
         x = cell(x, states[layer])
-        states[layer] = x  # stored
+        states[layer] = x.detach()
     x.sum().backward(retain_graph=True)
"""),
    "one attribute of many objects": Leak("history", "Probe.level", """
 class Probe(nn.Module):
     level = 0
     def forward(self, x):
-        self.level = 0.9 * self.level + x.abs().mean()  # stored
+        self.level = 0.9 * self.level + x.detach().abs().mean()
         return x
 net = nn.Sequential(model[0], Probe(), model[1], Probe(), model[2], Probe())
 for x, y in batches:
     train(x, y, net)
"""),
    "buffer written in place": Leak("history", "usage", """
 model.register_buffer("usage", torch.zeros(128))
 for x, y in batches:
     train(x, y)
-    model.usage.add_(model[0](x).mean(0))  # stored
+    model.usage.add_(model[0](x).mean(0).detach())
"""),
    "entry of a dictionary": Leak("history", "sums", """
 sums = collections.defaultdict(float)
 for x, y in batches:
     sums["seen"] += len(x)
-    sums["loss"] += train(x, y)  # stored
+    sums["loss"] += train(x, y).item()
"""),
    "gradient of a parameter": Leak("history", "scale.grad", """
 class Gain(nn.Module):
     def __init__(self):
         super().__init__()
         self.scale = nn.Parameter(torch.ones(16))
 gain = Gain()
 for x, _ in batches:
+    gain.zero_grad(set_to_none=True)
     (x * gain.scale).tanh().sum().backward(create_graph=True)  # stored
"""),
    "steps by autograd.grad": Leak("history", "image", """
 image = torch.randn(1, 16, requires_grad=True)
 for _ in range(steps):
     (slope,) = torch.autograd.grad(image.sin().sum(), image)
     image = image + 0.1 * slope.sign()  # stored
+    image = image.detach().requires_grad_()
"""),
    "late start": Leak("history", "late", """
 late = 0
 for step, (x, y) in enumerate(batches * 8):
     loss = train(x, y)
     if step > 250:
-        late = late + loss  # stored
+        late = late + loss.item()
"""),
    "meter made in each epoch": Leak("history", "Meter.sum", """
 class Meter:
     def __init__(self):
         self.sum = 0
     def add(self, value):
         self.sum = self.sum + value  # stored
 def epoch():
     meter = Meter()
     for x, y in batches:
-        meter.add(train(x, y))
+        meter.add(train(x, y).item())
 for _ in range(3):
     epoch()
""", "ramps"),
    "list of losses": Leak("kept-graphs", "curve", """
 curve = []
 for x, y in batches:
     loss = train(x, y)
-    curve.append(loss)  # stored
+    curve.append(loss.item())
"""),
    "slots of an object": Leak("kept-graphs", "rows", """
 class Table:
     __slots__ = ("rows",)
 table = Table()
 table.rows = {}
 for step, (x, y) in enumerate(batches):
-    table.rows[step] = {"loss": train(x, y)}  # stored
+    table.rows[step % 2] = {"loss": train(x, y)}
"""),
    "steps by module calls": Leak("kept-graphs", "scores", """
 scores = []
 for x, _ in batches:
-    scores.append(model(x).mean())  # stored
+    scores.append(model(x).mean().item())
"""),
    "validation in each epoch": Leak("kept-graphs", "outputs", """
 def validate():
     outputs = []
     for x, _ in batches:
-        outputs.append(model(x))  # stored
+        outputs.append(model(x).detach())
     return len(outputs)
 for _ in range(3):
     print(validate())
""", "ramps"),
    "kept tracebacks": Leak("kept-graphs", "failures", """
 def checked(x):
     out = model(x)
     raise FloatingPointError(out.shape)
 failures = []
 for x, _ in batches:
     try:
         checked(x)
     except FloatingPointError:
-        failures.append(sys.exc_info())  # stored
+        failures.append(sys.exc_info()[0])
"""),
    "class attribute": Leak("kept-tensors", "Bank.features", """
 class Bank:
     features = []
 for x, y in batches:
     train(x, y)
     Bank.features.append(model[0](x).detach())  # stored
+    del Bank.features[:-3]
"""),
    "default argument": Leak("kept-tensors", "remember", """
 def remember(x, memory=[]):
     memory.append(x + 1)  # stored
 for x, y in batches:
     train(x, y)
-    remember(x)
+    remember(x, [])
"""),
    "closure": Leak("kept-tensors", "taps", """
 def tap():
     taps = []
     def hook(module, inputs, output):
+        taps.clear()
         taps.append(output.detach())  # stored
     return hook
 model[1].register_forward_hook(tap())
 for x, y in batches:
     train(x, y)
"""),
    "local of a generator": Leak("kept-tensors", "earlier", """
 def augmented():
     earlier = []
     for x, y in batches:
         earlier.append(x.flip(0))  # stored
+        del earlier[:-2]
         yield earlier[-1], y
 for x, y in augmented():
     train(x, y)
"""),
    "cache of a function": Leak("kept-tensors", "positions", """
-@functools.cache
+@functools.lru_cache(maxsize=3)
 def positions(offset):
     return torch.arange(1024.0) + offset
 for step, (x, y) in enumerate(batches):
     positions(step)  # stored
     train(x, y)
"""),
    "steps by DataLoader batches": Leak("kept-tensors", "seen", """
 seen = []
 for (x,) in DataLoader(TensorDataset(torch.randn(800, 64)), batch_size=20):
-    seen.append(x)  # stored
+    seen.append(len(x))
"""),
    "steps by a bare loop": Leak("kept-tensors", "frames", """
 frames, field = [], torch.randn(32, 32)
 for _ in range(100):
     field = field.roll(1, 0)
-    frames.append(field)  # stored
+    frames = [field]
"""),
    "swelling tensor": Leak("kept-tensors", "bank", """
 bank = torch.empty(0, 128)
 for x, y in batches:
     train(x, y)
-    bank = torch.cat([bank, model[0](x).detach()])  # stored
+    bank = torch.cat([bank[-48:], model[0](x).detach()])
"""),
    "once an epoch": Leak("kept-tensors", "checkpoints", """
 checkpoints = []
 loader = DataLoader(TensorDataset(torch.randn(80, 16), torch.randn(80, 1)), batch_size=4)
 for epoch in range(14):
     for x, y in loader:
         train(x, y)
+    checkpoints.clear()
     checkpoints.append([p.detach().clone() for p in model.parameters()])  # stored
"""),
    "view of a tensor": Leak("pinned-view", "firsts", """
 firsts = []
 for x, y in batches:
     train(x, y)
-    firsts.append(model[0](x).detach()[0, :4])  # stored
+    firsts.append(model[0](x)[0, 0].item())
"""),
    "view through NumPy": Leak("pinned-view", "corners", """
 corners = []
 for x, y in batches:
     train(x, y)
-    corners.append(model[0](x).detach().numpy()[:1, :2])  # stored
+    corners.append(float(model[0](x).detach().numpy()[0, 0]))
"""),
    "NumPy arrays": Leak("kept-objects", "images", """
 import numpy
 images = []
 for x, y in batches * 2:
     train(x, y)
-    images.append(numpy.ones((64, 64)))  # stored
+    images = [numpy.ones((64, 64))]
"""),
    "dictionary of plain lists": Leak("kept-objects", "journal", """
 journal = {}
 for step, (x, y) in enumerate(batches * 2):
     train(x, y)
-    journal[step] = x.tolist()  # stored
+    journal["last"] = x.tolist()
"""),
    "context that keeps its output": Leak("cycle", "result", """
 gc.disable()
 class Exp(torch.autograd.Function):
     @staticmethod
     def forward(ctx, x):
         result = x.exp()
-        ctx.result = result  # stored
+        ctx.result = result.detach()
         return result
     @staticmethod
     def backward(ctx, grad):
         return grad * ctx.result
 for x, _ in batches:
     Exp.apply(model[0](x)).mean().backward()
"""),
    "hook that owns its owner": Leak("cycle", "", """
 class Trace:
     def __init__(self, hidden):
-        self.out = hidden.tanh()
+        self.out = hidden.detach().tanh()
         hidden.register_hook(self.record)  # stored
     def record(self, grad):
         self.norm = grad.norm().item()
 def step(x):
     hidden = model[0](x)
     Trace(hidden)
     hidden.sum().backward()
 for x, _ in batches:
     step(x)
"""),
    "cycle with the collector off": Leak("cycle", "me", """
 gc.disable()
 class Sample:
     pass
 for x, y in batches:
     train(x, y)
     sample = Sample()
     sample.pixels = torch.zeros(1024)
-    sample.me = sample  # stored
"""),
    "cycle that the collector frees": Leak("cycle", "me", """
 class Sample:
     pass
 for x, _ in batches * 30:
     sample = Sample()
     sample.pixels = model[0](x).detach()
-    sample.me = sample  # stored
""", "ramps"),
    "reference never given back": Leak("lost-reference", "", """
 for x, y in batches:
     train(x, y)
     copy = ctypes.py_object(x.clone())  # stored
     ctypes.pythonapi.Py_IncRef(copy)
+    ctypes.pythonapi.Py_DecRef(copy)
"""),
    "results of a loop that runs inside C code": Leak("kept-graphs", "list", """
-outputs = list(map(model, [x for x, _ in batches * 3]))  # stored
+outputs = list(map(lambda x: model(x).sum().item(), [x for x, _ in batches * 3]))
"""),
    "stream of bytes": Leak("kept-objects", "stream", """
 import io
 stream = io.BytesIO()
 for x, y in batches * 2:
     train(x, y)
+    stream.seek(0)
     stream.write(bytes(200_000))  # stored
"""),
    "graph nodes themselves": Leak("kept-graphs", "nodes", """
 nodes = []
 for x, y in batches:
-    nodes.append(train(x, y).grad_fn)  # stored
+    nodes.append(train(x, y).grad_fn.name())
"""),
    "array of objects": Leak("kept-graphs", "table", """
 import numpy
 table = numpy.empty(steps, object)
 for step, (x, y) in enumerate(batches):
     loss = train(x, y)
-    table[step] = [loss]  # stored
+    table[step] = [loss.item()]
"""),
    "cycle round bytes": Leak("cycle", "me", """
 class Sample:
     pass
 for step, (x, y) in enumerate(batches):
     train(x, y)
     sample = Sample()
     sample.data = b"x" * (1_000_000 + step)
-    sample.me = sample  # stored
""", "ramps"),
    "a new name in each step": Leak("kept-tensors", "model.copy*", """
 for step, (x, y) in enumerate(batches):
     train(x, y)
-    model.register_buffer(f"copy{step}", x.clone())
+    model.register_buffer("copy", x.clone())
"""),
    "joined beside batches of any length": Leak("kept-tensors", "bank", """
 bank = torch.zeros(0)
 for step in range(60):
     train(torch.randn(1 + step * step % 59, 16), torch.zeros(1 + step * step % 59, 1))
-    bank = torch.cat([bank, torch.ones(1000)])  # stored
+    bank = torch.ones(1000)
"""),
    "heap lost beside a buffer that is filling": Leak("foreign", "", """
 libc = ctypes.CDLL(None)
 libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
 replay = collections.deque(maxlen=1000)
 for x, y in batches * 2:
     train(x, y)
     replay.append(torch.ones(2**18))
     block = libc.malloc(200_000)  # stored
+    libc.free(block)
"""),
    "heap lost by a library": Leak("foreign", "", """
 libc = ctypes.CDLL(None)
 libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
 for x, y in batches * 5:
     train(x, y)
     block = libc.malloc(50_000)  # stored
+    libc.free(block)
"""),
}

INNOCENT = {
    "gradient accumulation": """
        for step, (x, y) in enumerate(batches * 3):
            F.mse_loss(model(x), y).backward()
            if step % 8 == 7:
                opt.step()
                opt.zero_grad()
    """,
    "ever longer batches": """
        for rows in range(4, 400, 4):
            x, y = torch.randn(rows, 16), torch.randn(rows, 1)
            loss = train(x, y)
    """,
    "truncated backpropagation": """
        cell, state, loss = nn.GRUCell(16, 8), None, 0
        for step, (x, _) in enumerate(batches * 4, 1):
            state = cell(x, state)
            loss = loss + state.sum()
            if step % 16 == 0:
                loss.backward()
                state, loss = state.detach(), 0
    """,
    "episodes of a policy gradient": """
        for episode in range(9):
            choices = [model(x).log_softmax(0)[0] for x, _ in batches[: 12 + 5 * (episode % 4)]]
            torch.stack(choices).sum().backward()
    """,
    "native memory that fills and empties": """
        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        blocks = (ctypes.c_void_p * steps)()
        for epoch in range(4):
            for i, (x, y) in enumerate(batches):
                train(x, y)
                blocks[i] = libc.malloc(50_000)
                libc.malloc(200)  # as a cache drifts
            for block in blocks:
                libc.free(block)
    """,
    "tensors let go in each epoch": """
        for epoch in range(4):
            outputs = []
            for x, y in batches:
                outputs.append(train(x, y).detach())
    """,
    "ring of graphs": """
        recent = collections.deque(maxlen=5)
        for x, y in batches * 2:
            recent.append(train(x, y))
    """,
    "items that move from one list to another": """
        done, waiting = [], [torch.zeros(4096) for _ in batches]
        for x, y in batches:
            train(x, y)
            done.append(waiting.pop())
    """,
    "a large queue of Python objects that drains": """
        waiting = [[float(each) for each in range(10_000)] for _ in batches * 2]
        for x, y in batches * 2:
            train(x, y)
            waiting.pop()
    """,
    "scalars under a default factory, cleared now and then": """
        meters = collections.defaultdict(lambda: collections.defaultdict(list))
        for step, (x, y) in enumerate(batches * 4):
            meters["train"][f"loss {step % 3}"].append(train(x, y).detach())
            if step % 100 == 99:
                meters.clear()
    """,
    "ever longer sequences, with their square mask": """
        for rows in range(4, 400, 4):
            x, y, mask = torch.randn(rows, 16), torch.randn(rows, 1), torch.ones(rows, rows)
            train(x, y)
    """,
    "history of L-BFGS": """
        search = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=4, tolerance_change=0)
        def closure():
            search.zero_grad()
            loss = F.mse_loss(model(batches[0][0]), batches[0][1])
            loss.backward()
            return loss
        for _ in range(20):
            search.step(closure)
    """,
    "an array that is made first, and then filled": """
        results = torch.empty(steps, 2**18)
        for step, (x, y) in enumerate(batches):
            results[step] = train(x, y).item()
    """,
    "ever longer episodes": """
        for episode in range(14):
            loss = sum([model(x).sum() for x, _ in batches[: 3 + 2 * episode]])
            loss.backward()
    """,
    "two optimizers": """
        critic = nn.Linear(1, 1)
        second = torch.optim.Adam(critic.parameters())
        for x, y in batches:
            for _ in range(2):
                second.zero_grad()
                critic(model(x).detach()).mean().backward()
                second.step()
            train(x, y)
    """,
    "gradient penalty": """
        for x, _ in batches * 2:
            x = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            slope.square().sum().backward()
    """,
}

NOTED = {
    "layers that begin to train one by one, in the script's own groups": """
        layers = [nn.Linear(16, 512) for _ in range(60)]
        groups = [{"params": layer.parameters()} for layer in layers]
        prop = torch.optim.Adadelta(groups)
        for layer, (x, _) in zip(layers, batches):
            layer(x).mean().backward()
            prop.step()
            prop.zero_grad()
    """,
    "log of a few numbers that has passed a mebibyte": """
        log = []
        for x, y in batches * 50:
            log.append([train(x, y).item(), *x[0].tolist()])
    """,
    "bounded buffer that is still filling": """
        replay = collections.deque(maxlen=5000)
        for x, y in batches * 2:
            replay.append(x.clone())
            train(x, y)
    """,
}
# fmt: on
