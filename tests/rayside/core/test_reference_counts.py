import sys

import ray


def test_no_frame_keeps_a_reference_that_is_being_freed(fake_cluster):
    """Whoever held such a frame would later touch freed memory."""
    kept = []

    def look(frame, event, _):
        if event == "return":
            kept.append([x for x in frame.f_locals.values() if isinstance(x, ray.ObjectRef)] != [])

    ref = ray.put(1)
    sys.setprofile(look)
    del ref
    sys.setprofile(None)
    assert set(kept) == {False}
