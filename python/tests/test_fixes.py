"""For each cause, doing what the printed fix says makes the loop flat."""

import pytest
from harness import assert_flat, assert_found, sides

# The words of the fix that the `+` lines follow.
# fmt: off
FIXES = {
    "history": ("store or add its .item()", """
 total = 0
 for x, y in batches:
-    total += train(x, y)  # stored
+    total += train(x, y).item()
"""),
    "kept-graphs": ("store its .detach(), and keep only the last few", """
 images = []
 for x, y in batches:
     train(x, y)
-    images.append(model[0](x))  # stored
+    images.append(model[0](x).detach())
+    del images[:-3]
"""),
    "kept-tensors": ("clear or bound that container", """
-seen = []
+seen = collections.deque(maxlen=4)
 for x, y in batches:
     train(x, y)
     seen.append(x.clone())  # stored
"""),
    "kept-objects": ("call .remove() on its handle", """
 for x, y in batches:
     handle = model.register_forward_hook(lambda *_: None)  # stored
     train(x, y)
+    handle.remove()
"""),
    "pinned-view": ("store its .detach().clone()", """
 firsts = []
 for x, y in batches:
     train(x, y)
-    firsts.append(model[0](x)[0, :4])  # stored
+    firsts.append(model[0](x)[0, :4].detach().clone())
"""),
    "cycle": ("make it a weakref", """
 import weakref
 gc.disable()
 class Sample:
     pass
 for x, y in batches:
     train(x, y)
     sample = Sample()
     sample.pixels = torch.zeros(1024)
-    sample.me = sample  # stored
+    sample.me = weakref.ref(sample)
"""),
    "lost-reference": ("give it back", """
 for x, y in batches:
     train(x, y)
     copy = ctypes.py_object(x.clone())  # stored
     ctypes.pythonapi.Py_IncRef(copy)
+    ctypes.pythonapi.Py_DecRef(copy)
"""),
    "foreign": ("close each file", """
 for x, y in batches:
     train(x, y)
     descriptor = os.open(os.devnull, os.O_RDONLY)
+    os.close(descriptor)
"""),
    "fragmentation": ("store its .item()", """
 wide, scores = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 4)), []
 with torch.no_grad():
     for _ in range(150):
         score = wide(torch.randn(256, 64)).mean()
-        scores.append(score)  # stored
+        scores.append(score.item())
"""),
    "shared-memory": ("store its .clone()", """
 labels = []
 data = TensorDataset(torch.randn(200, 16), torch.randn(200, 1))
 for x, y in DataLoader(data, 4, num_workers=1, multiprocessing_context="fork"):
     train(x, y)
-    labels.append(y)  # stored
+    labels.append(y.clone())
"""),
}
# fmt: on


@pytest.mark.parametrize("cause", FIXES)
def test_the_printed_fix_works(project, cause):
    words, diff = FIXES[cause]
    leaky, fixed = sides(diff)
    run = project.watch_fragmenting(leaky) if cause == "fragmentation" else project.watch(leaky)
    assert words in assert_found(run, leaky, cause)["fix"]
    assert_flat(project.watch(fixed))
