import psutil
import pytest

from workbench.client.runner import Runner
from workbench.core.protocol import WARM_DEVICE_VARIABLE, CountCores


@pytest.mark.slow
def test_no_worker_stays_on_a_gpu_that_is_no_longer_chosen():
    others = set(psutil.Process().children())

    def warmed_on():
        return {child.environ()[WARM_DEVICE_VARIABLE] for child in set(psutil.Process().children()) - others}

    runner = Runner()
    try:
        runner.warm("auto")
        assert warmed_on() == {"cuda:0"}
        runner.warm("cuda:1")
        runner.ask(CountCores(), print, None, 300)
        assert warmed_on() == {"cuda:1"}
    finally:
        runner.close()
