"""A pytest plugin that runs the kit on a share of the ops: `-p shard --shard 2/3` is the second."""


def pytest_addoption(parser):
    parser.addoption("--shard", default="1/1", metavar="INDEX/COUNT")


def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.getoption("shard").split("/"))
    if not 1 <= index <= count:
        raise ValueError(f"there is no shard {index} of {count}")
    ops = [*dict.fromkeys(item.callspec.params["task"].op for item in items)][index - 1 :: count]
    items[:] = [item for item in items if item.callspec.params["task"].op in ops]
