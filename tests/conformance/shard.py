"""A pytest plugin that runs one share of the tests: `pytest -p shard --shard 2/3` is the second."""


def pytest_addoption(parser):
    parser.addoption("--shard", default="1/1", metavar="INDEX/COUNT")


def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.getoption("shard").split("/"))
    if not 1 <= index <= count:
        raise ValueError(f"there is no shard {index} of {count}")
    items[:] = items[index - 1 :: count]
