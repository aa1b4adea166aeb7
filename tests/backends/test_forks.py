"""A child that is forked during another thread's call can make the same call."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def test_a_fork_at_each_import_and_cached_property_of_a_first_call(python):
    source = """
        import os, queue, signal, sys, threading, warnings
        import numpy as np, arrayops as ao
        warnings.simplefilter("ignore")

        class Subclass(np.ndarray):
            pass

        def call():
            x = np.ones((2, 2))
            ao.gelu(x.view(Subclass)), ao.matern(x, nu=0.7)

        # The thread pauses wherever it may hold a lock. Each fork begins during such a pause.
        pauses, has_forked, seen = queue.SimpleQueue(), threading.Event(), set()

        def pause(frame, event, arg):
            is_import = frame.f_code.co_name == "<module>"
            is_property = frame.f_back.f_code.co_name == "__get__"
            place = frame.f_globals["__name__"] if is_import else frame.f_code.co_name
            is_ours = is_property or place.startswith(("arrayops", "numpy"))
            if event == "call" and (is_import or is_property) and is_ours and place not in seen:
                seen.add(place)
                has_forked.clear()
                pauses.put(place)
                has_forked.wait(0.05)

        def first_call():
            sys.setprofile(pause)
            try:
                call()
            finally:
                pauses.put(None)

        threading.Thread(target=first_call).start()
        children = {}
        for place in iter(pauses.get, None):
            if not (child := os.fork()):
                signal.alarm(30)
                call()
                os._exit(0)
            has_forked.set()
            children[place] = child
        print([place for place, child in children.items() if os.waitpid(child, 0)[1]])
        print(*seen)
    """
    hung, places = python(source, ARRAYOPS_DISABLE="fused-cpu").splitlines()
    assert hung == "[]"
    assert {"arrayops_numpy", "memory_part"} <= {*places.split()}


@pytest.mark.parametrize("hook", ["adapter(array_type)", "implementation(request)"])
def test_a_fork_waits_for_a_hook_which_may_itself_fork(hook, python):
    source = f"""
        import os, signal, threading, time, warnings, arrayops as ao
        warnings.simplefilter("ignore")
        signal.alarm(30)
        lock, has_begun = threading.Lock(), threading.Event()

        @ao.hookimpl
        def arrayops_{hook}:
            with lock:
                if not has_begun.is_set():
                    os.waitpid(os.fork() or os._exit(0), 0)
                    has_begun.set()
                    time.sleep(0.2)

        ao.register_backend(__import__("__main__"), name="slow", priority=1)
        threading.Thread(target=ao.sigmoid, args=(0.0,)).start()
        has_begun.wait()
        if os.fork() == 0:
            signal.alarm(30)
            print(ao.sigmoid(0.0), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(source, ARRAYOPS_DISABLE="fused-cpu") == "0.5"
