"""Whether a loop can bring about its own end, as its bytecode tells."""

import dis

import pytest

from fakecluster.sim.patching.loop_shapes import Shape, shapes_around

LOOPS = {
    "while True: pass": Shape.EMPTY,
    "while True: n += 1": Shape.WAITING,
    "while self.word is None: pass": Shape.WAITING,
    "while self.running: self.turns += 1": Shape.WAITING,
    "while not stop.is_set(): n += 1": Shape.WAITING,
    "while not os.path.exists(path): pass": Shape.WAITING,
    "while True:\n  if flags['stop']: break": Shape.WAITING,
    "while not done: done = ask()": Shape.UNCLEAR,
    "while heap: heappop(heap)": Shape.UNCLEAR,
    "while not self.done: self.step()": Shape.UNCLEAR,
    "while len(found) < n: found.append(draw())": Shape.UNCLEAR,
    "while done < n: done += 1": Shape.COUNTING,
    "while self.turns < n: self.turns += 1": Shape.COUNTING,
    "while True:\n  n = n // 2\n  if n < 1: return": Shape.COUNTING,
    "while time.process_time() < n: pass": Shape.COUNTING,
    "while n < 9 and time.time() < done: n += 1": Shape.TIMED,
    "while True:\n  spent = monotonic() - n\n  if spent > 9: break": Shape.TIMED,
    "while n < 9:\n  n += 1\n  log(time.time())": Shape.COUNTING,
    "for each in heap: n += 1": Shape.FOR,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_has_the_shape(loop):
    namespace = {}
    exec(f"def function(self, n, done, heap):\n {loop}", namespace)
    code = namespace["function"].__code__
    around = (shapes_around(code, each.offset) for each in dis.get_instructions(code))
    assert {shape for shapes in around for shape in shapes} == {LOOPS[loop]}
